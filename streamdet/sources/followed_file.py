"""One file that may still grow, read from a position that survives a restart."""

import codecs
import os
import time
import zlib
from collections.abc import Generator

import numpy as np
from msgspec import Struct

from streamdet.core.batch import Batch, Layout, Origin, Origins
from streamdet.core.errors import StreamdetError
from streamdet.sources.csv_framing import MAX_LINES_PER_ROW
from streamdet.sources.csv_parser import CsvParser
from streamdet.sources.decode import decode
from streamdet.sources.files import GZIP, PARQUET, WORKBOOKS, Files, parser_for, path_text
from streamdet.sources.lines import MAX_LINE_BYTES, TOO_LONG, end_of_lines
from streamdet.sources.raw import LineParser, no_rows
from streamdet.sources.spelling import Spelling

_PIECE_BYTES = 4 << 20
_PRINT_BYTES = 1024
_SETTLE_SECONDS = 1


class Place(Struct):
    """How far a file has been read, and what it held there."""

    path: str  # where it was first seen, which names it in events
    inode: int
    offset: int = 0
    line: int = 1  # the next one, or the next row of a whole file
    fingerprint: int = 0
    header: list[str] = []
    separator: str = ""  # "{" for JSON Lines
    whole: bool = False  # gzip, Parquet or a workbook: `offset` is its size when it was opened
    finished: bool = False
    gone_at: float = 0  # when the file was found to be missing


def fingerprint(descriptor: int, place: Place) -> int:
    """Of the first bytes, and of the last that were read."""
    size = min(place.offset, _PRINT_BYTES)
    return zlib.crc32(
        os.pread(descriptor, size, 0) + os.pread(descriptor, size, place.offset - size)
    )


def continues(path: str, place: Place) -> bool:
    """Whether the file at `path` holds what was read up to `place`."""
    try:
        with open(path, "rb") as file:
            return fingerprint(file.fileno(), place) == place.fingerprint
    except OSError:
        return False


class FollowedFile:
    def __init__(
        self, path: str, place: Place, layout: Layout, encoding: str, origins: Origins
    ) -> None:
        self.path, self.place = path, place
        self.seen = (-1, 0)  # the size and modification time at which nothing more could be read
        self._layout, self._encoding, self._origins = layout, encoding, origins
        self._parser: LineParser | None = None
        self._batches: Generator[Batch] | None = None

    def read(self, descriptor: int, last: bool) -> tuple[Batch | None, list[bytes]]:
        """The next rows, and the text of those rejected. If `last`, the file will not grow."""
        place, status = self.place, os.fstat(descriptor)
        if not place.offset:
            place.whole = os.pread(descriptor, 4, 0).startswith((GZIP, PARQUET, *WORKBOOKS))
        before = place.offset, place.line
        if place.whole:
            if time.time() - status.st_mtime < _SETTLE_SECONDS and status.st_mtime <= time.time():
                return None, []
            result = self._read_whole(status.st_size)
        else:
            result = self._read_lines(descriptor, last)
        place.fingerprint = fingerprint(descriptor, place)
        if (place.offset, place.line) == before and self._batches is None:
            self.seen = status.st_size, status.st_mtime_ns
        return result

    def close(self) -> None:
        if self._batches:
            self._batches.close()

    def _read_lines(self, descriptor: int, last: bool) -> tuple[Batch | None, list[bytes]]:
        place = self.place
        for size in (_PIECE_BYTES, MAX_LINE_BYTES):
            data = os.pread(descriptor, size, place.offset)
            if len(data) < size or data.count(b"\n", 0, size // 2) > MAX_LINES_PER_ROW:
                break
        if len(data) == size and b"\n" not in data and b"\r" not in data:
            return self._skip_line(descriptor), [data[:_PRINT_BYTES]]
        final = last and len(data) < size
        end = len(data) if final else end_of_lines(data)
        start = len(codecs.BOM_UTF8) * (not place.offset and data.startswith(codecs.BOM_UTF8))
        text = data[start:end]
        if not text.strip():
            place.offset, place.line = place.offset + end, place.line + len(text.splitlines())
            return None, []
        if codecs.lookup(self._encoding).name != "utf-8":
            text = text.decode(self._encoding, "surrogateescape").encode(errors="surrogateescape")
        if not text.endswith((b"\n", b"\r")):
            text += b"\n"
        parser = self._parser or self._start_parser(text)
        first_line = parser.line = place.line
        rows, used = parser.parse(text, final or len(data) == MAX_LINE_BYTES)
        if not used:
            if isinstance(parser, CsvParser) and not parser.header:
                parser.parse(text, final=True)  # says what is missing; the header may yet come
            return None, []
        if used < len(text):  # a quoted field is still open
            end = start + sum(map(len, data[start:].splitlines(True)[: parser.line - first_line]))
        self._parser, place.offset, place.line = parser, place.offset + end, parser.line
        place.header, place.separator = (
            (parser.header, parser.separator) if isinstance(parser, CsvParser) else ([], "{")
        )
        batch = decode(rows, self._layout, Spelling.of(self._layout), self._origins, self._origin())
        lines = data[start:].splitlines() if batch.rejected else []
        return batch, [lines[row.position - first_line] for row in batch.rejected]

    def _start_parser(self, text: bytes) -> LineParser:
        if self.place.header:
            return CsvParser(self._layout, self.place.header, self.place.separator)
        return parser_for(self.place.separator.encode() or text, self._layout)

    def _skip_line(self, descriptor: int) -> Batch | None:
        place, offset = self.place, self.place.offset + MAX_LINE_BYTES
        while b"\n" not in (data := os.pread(descriptor, _PIECE_BYTES, offset)):
            if not data:
                return None
            offset += len(data)
        rows = no_rows(self._layout.names, [(place.line, TOO_LONG)])
        place.offset, place.line = offset + data.index(b"\n") + 1, place.line + 1
        return decode(rows, self._layout, Spelling.of(self._layout), self._origins, self._origin())

    def _read_whole(self, size: int) -> tuple[Batch | None, list[bytes]]:
        """These cannot be entered in the middle, so after a restart the rows read are skipped."""
        place = self.place
        if place.finished and size == place.offset:
            return None, []
        place.offset, place.finished = size, False
        batches, self._batches = (
            self._batches or iter(Files([self.path], self._layout, self._encoding)),
            None,
        )
        for batch in batches:
            if batch.origins[0].path != path_text(self.path):
                raise StreamdetError(
                    "a workbook with several sheets can be replayed, but not followed"
                )
            positions = batch.columns["position"].to_numpy()
            last = max(positions[-1:].tolist() + [row.position for row in batch.rejected[-1:]])
            if last >= place.line:
                batch = batch.slice(int(np.searchsorted(positions, place.line)), len(batch))
                origin = Origin(place.path, batch.origins[0].unit)
                rejected = [row for row in batch.rejected if row.position >= place.line]
                batch = Batch(batch.columns, [origin], rejected).numbered_in(self._origins)
                self._batches, place.line = batches, last + 1
                return batch, [b""] * len(rejected)
        place.finished = True
        return None, []

    def _origin(self) -> int:
        return self._origins.number(Origin(self.place.path, "line"))
