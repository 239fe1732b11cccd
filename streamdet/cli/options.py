"""Options that several commands share."""

from pathlib import Path

import click

FILE = click.Path(dir_okay=False, path_type=Path)

config_option = click.option(
    "-c", "--config", "config_path", required=True, type=FILE, help="The TOML config."
)
