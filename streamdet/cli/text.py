"""Users' text on a terminal."""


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
