"""Options that several commands share."""

from collections.abc import Callable, Sequence
from functools import reduce, wraps
from pathlib import Path
from typing import Any

import click

lazy from streamdet.config.endpoints import check_encoding
lazy from streamdet.offline.evaluation.known_fraud import LabelOptions

FILE = click.Path(dir_okay=False, path_type=Path)
USUAL_CONFIG = "streamdet.toml"

config_option = click.option(
    "-c", "--config", "config_path", required=True, type=FILE, help="The TOML config file."
)
summary_option = click.option(
    "--summary", "summary_path", type=FILE, help="Also write the summary to this JSON file."
)


encoding_option = click.option(
    "--encoding",
    type=lambda name: check_encoding("--encoding", name),
    metavar="NAME",
    help="The text files' encoding, such as cp1252. [default: utf-8]",
)


def out_option(what: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    about = f"Write {what} to this file: a table if it is .csv, .xlsx or .parquet, else JSON Lines."
    return click.option("--out", type=FILE, help=about)


def label_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options for labels, as one argument, `labels`."""

    @wraps(command)
    def gather(*arguments: Any, **options: Any) -> None:
        given = [options.pop(name) for name in ("label", "labels", "label_delay", "label_time")]
        labels = LabelOptions(*given)
        command(*arguments, labels=labels, **options)

    decorators = [
        click.option(
            "--label", metavar="COLUMN", help="Score the run by this column, in which fraud is 1."
        ),
        click.option(
            "--labels",
            type=click.Path(True, dir_okay=False, path_type=Path),
            help="Score the run by this file of ids, with or without verdicts.",
        ),
        click.option(
            "--label-delay",
            metavar="DURATION",
            help="Also learn from each fraud, this long after it; such as 7d.",
        ),
        click.option(
            "--label-time",
            metavar="COLUMN",
            help="Also learn from --labels, each at the time in this column.",
        ),
    ]
    return decorated(gather, decorators)


def decorated(command: Callable[..., None], decorators: Sequence[Any]) -> Callable[..., None]:
    """As if they were written above it, in this order."""
    return reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


report_option = click.option("--report", type=FILE, help="Also write a report, as one HTML file.")
order_option = click.option(
    "--order",
    type=click.Choice(["time", "arrival"]),
    help="Sort by time, or keep the input's order. [default: time for files, else arrival]",
)
optional_config = click.option(
    "-c", "--config", "config_path", type=FILE, help="The TOML config file. [default: inferred]"
)
