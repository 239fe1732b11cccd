"""`streamdet relearn`."""

from contextlib import closing
from pathlib import Path

import click

from streamdet.cli.options import config_option
from streamdet.cli.text import printable


@click.command()
@config_option
@click.option("--fresh", is_flag=True, help="Drop the stored records instead, and warm up again.")
def relearn(config_path: Path, fresh: bool) -> None:
    """Learn the scales and radius again from the stored window. Stop the daemon first."""
    from streamdet.pipeline.checkpoint import Checkpoint
    from streamdet.pipeline.config_file import load_config
    from streamdet.pipeline.relearn import relearn as learn_again
    from streamdet.storage.database import Database

    config = load_config(config_path)
    with closing(Database(Path(config.state.dir))) as database, database.transaction():
        checkpoint = Checkpoint(database)
        group, outcome = learn_again(checkpoint, config, fresh)
        checkpoint.save(group, config.state.retain_records)
    click.echo(printable(outcome))
