"""The arguments that name history, and the options for reading it."""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any, get_args

import click

from streamdet.cli.options import decorated, encoding_option
from streamdet.core.formats import TimeFormat
from streamdet.offline.inputs import ROLES, Input


def input_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command FILE... and the options for reading them, as one argument, `given`."""

    @wraps(command)
    def gather(**options: Any) -> None:
        options["given"] = {role: options.pop(role) for role in ROLES}
        command(
            Input(**{each.name: options.pop(each.name, None) for each in fields(Input)}), **options
        )

    guessed, files = "[default: from the data]", click.Path(True, dir_okay=False, allow_dash=True)
    decorators = [
        click.argument("paths", metavar="[FILE]...", nargs=-1, type=files),
        *(
            click.option(f"--{r}", metavar="COLUMN", help=f"The {r} column. {guessed}")
            for r in ROLES
        ),
        click.option(
            "--time-format",
            type=click.Choice(get_args(TimeFormat)),
            metavar="FORMAT",
            help=f"How times are written, such as day-first or epoch-s. {guessed}",
        ),
        click.option("--decimal", type=click.Choice(".,"), help=f"The decimal mark. {guessed}"),
        encoding_option,
    ]
    return decorated(gather, decorators)
