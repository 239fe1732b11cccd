"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path

import click

lazy from streamdet.config.endpoints import check_encoding

FILE = click.Path(dir_okay=False, path_type=Path)
USUAL_CONFIG = "streamdet.toml"

config_option = click.option(
    "-c", "--config", "config_path", required=True, type=FILE, help="The TOML config."
)
summary_option = click.option(
    "--summary", "summary_path", type=FILE, help="Write the summary as JSON too."
)


def _checked_encoding(
    context: click.Context, option: click.Parameter, name: str | None
) -> str | None:
    if name:
        check_encoding("--encoding", name)
    return name


encoding_option = click.option(
    "--encoding", callback=_checked_encoding, help="The text files' encoding, such as cp1252."
)


def label_options(command: Callable[..., None]) -> Callable[..., None]:
    column = click.option("--label", metavar="COLUMN", help="Score by this column: 1 is fraud.")
    ids = click.option("--labels", type=FILE, help="Score by this file of confirmed fraud ids.")
    return column(ids(command))


report_option = click.option("--report", type=FILE, help="Also write a report, as one HTML file.")
order_option = click.option(
    "--order",
    type=click.Choice(["time", "arrival"]),
    help="Sort by time (the default for files), or keep the input's order (for stdin).",
)
