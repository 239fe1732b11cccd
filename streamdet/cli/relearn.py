"""`streamdet relearn`."""

from contextlib import closing
from pathlib import Path

import click

from streamdet.cli.options import config_option
from streamdet.cli.text import printable
lazy from streamdet.config.load import load_config
lazy from streamdet.state.folders import open_folder, state_folders
lazy from streamdet.state.relearn import relearn as learn_again


@click.command()
@config_option
@click.option("--fresh", is_flag=True, help="Drop the stored records, and warm up again.")
def relearn(config_path: Path, fresh: bool) -> None:
    """Learn the scales and radius again from the stored window. Stop the daemon first."""
    config = load_config(config_path)
    for folder in state_folders(config):
        with closing(open_folder(folder)) as database, database.transaction():
            outcomes = list(learn_again(database, config, fresh))
        for outcome in outcomes:
            click.echo(printable(outcome))
