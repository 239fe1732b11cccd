"""The arguments that name history, and the options for reading it."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from streamdet.cli.options import decorated, encoding_option
from streamdet.offline.inputs import FORMATS, ROLES, Input

_ABOUT = {
    "time": "The time column; repeat it for a date and a time that are apart.",
    "debit": "The column of payments, with --credit in place of --amount.",
    "credit": "The column of money that came in, with --debit.",
}


def input_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command FILE... and the options for reading them, as one argument, `given`."""

    @wraps(command)
    def gather(**options: Any) -> None:
        named = {key: options.pop(key) for key in (*ROLES, *FORMATS)}
        paths, encoding = options.pop("paths"), options.pop("encoding")
        command(Input(paths, named, encoding, options.pop("config_path", None)), **options)

    guessed, files = "[default: from the data]", click.Path(True, dir_okay=False, allow_dash=True)
    decorators = [
        click.argument("paths", metavar="[FILE]...", nargs=-1, type=files),
        *(
            click.option(
                f"--{role}", metavar="COLUMN", multiple=role == "time", help=f"{about} {guessed}"
            )
            for role in ROLES
            for about in [_ABOUT.get(role, f"The {role} column.")]
        ),
        click.option(
            "--time-format",
            metavar="FORMAT",
            help=f"How times are written, such as day-first, epoch-s or %d.%m.%y. {guessed}",
        ),
        click.option("--separator", metavar="SIGN", help=f"CSV's, such as ; or tab. {guessed}"),
        click.option("--decimal", type=click.Choice(".,"), help=f"The decimal mark. {guessed}"),
        encoding_option,
    ]
    return decorated(gather, decorators)
