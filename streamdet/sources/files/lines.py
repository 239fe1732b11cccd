"""Feeds a parser whole lines from bytes that come in pieces of any size."""

import codecs
from collections.abc import Sequence

from streamdet.sources.raw import LineParser, RawRows, no_rows

MAX_LINE_BYTES = 16 << 20
TOO_LONG = f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MB"


def end_of_lines(data: bytes) -> int:
    """Where the last whole line ends. A carriage return at the very end may be half of a break."""
    return data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1


class LineFeeder:
    def __init__(self, parser: LineParser, names: Sequence[str]) -> None:
        self._parser, self._names = parser, names
        self._pending = b""
        self._skipping = False  # the rest of a line that is too long

    def feed(self, piece: bytes) -> RawRows:
        """The rows that `piece` completes. An empty piece is the end of the input."""
        final = not piece
        data = self._pending + (piece or b"\n")
        if self._parser.line == 1:
            data = data.removeprefix(codecs.BOM_UTF8)
        if self._skipping:
            _, found, data = data.partition(b"\n")
            self._skipping = not found
        whole = end_of_lines(data)
        if len(data) - whole > MAX_LINE_BYTES:
            rows, _ = self._parser.parse(data[:whole], final=True)
            fault = self._parser.line, TOO_LONG
            self._parser.line += 1
            self._pending, self._skipping = b"", True
            return rows._replace(unparsed=[*rows.unparsed, fault])
        rows, used = self._parser.parse(data[:whole], final) if whole else (no_rows(self._names), 0)
        self._pending = data[used:]
        return rows
