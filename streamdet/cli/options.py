"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path

import click

lazy from streamdet.config.endpoints import check_encoding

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
    return click.option("--out", type=FILE, help=f"Write {what} here as JSON Lines, not to stdout.")


def label_options(command: Callable[..., None]) -> Callable[..., None]:
    column = click.option(
        "--label", metavar="COLUMN", help="Score the run by this column, in which fraud is 1."
    )
    ids = click.option("--labels", type=FILE, help="Score the run by this file of fraud ids.")
    return column(ids(command))


report_option = click.option("--report", type=FILE, help="Also write a report, as one HTML file.")
order_option = click.option(
    "--order",
    type=click.Choice(["time", "arrival"]),
    help="Sort by time, or keep the input's order. [default: time for files, else arrival]",
)
optional_config = click.option(
    "-c", "--config", "config_path", type=FILE, help="The TOML config file. [default: inferred]"
)
