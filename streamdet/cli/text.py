"""Users' text on a terminal."""

import sys
from contextlib import suppress

from streamdet.core.masking import mask_cards


def tell(message: str, *, masked: bool = False) -> None:
    """Write a line to stderr, unless that has been closed: a lost message must not end a run."""
    with suppress(OSError):
        # Whatever stderr is by now, so that a progress bar can move out of the way.
        print(printable(message if masked else mask_cards(message)), file=sys.stderr)


def printable(text: str) -> str:
    """The text with its control characters spelt out, so that it cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def aligned(rows: list[list[str]]) -> list[str]:
    """The lines of a table, with every column but the first set to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=False)]
        ).rstrip()
        for row in rows
    ]
