"""One file that may still grow, read from a position that survives a restart."""

import codecs
import copy
import io
import logging
import math
import os
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import numpy as np

from streamdet.core.batch import Batch, InputSchema, Origin
from streamdet.core.errors import StreamdetError
from streamdet.sources.column_formats import ColumnFormats
from streamdet.sources.decode import decode
from streamdet.sources.files.csv_framing import MAX_LINES_PER_ROW
from streamdet.sources.files.csv_parser import CsvParser
from streamdet.sources.files.kinds import HEAD_BYTES, is_read_whole
from streamdet.sources.files.lines import MAX_LINE_BYTES, TOO_LONG, end_of_lines
from streamdet.sources.files.pipes import Opener
from streamdet.sources.files.position import FilePosition
from streamdet.sources.files.reader import Files, parser_for, path_text
from streamdet.sources.raw import LineParser, RawRows, no_rows

_PIECE_BYTES = 4 << 20
_UNCHANGED_SECONDS = 1
_LAST_LINE_SECONDS = 60

Identity = tuple[int, int]  # device and inode
_Read = tuple[Batch | None, list[bytes]]  # the rows, and the text of those rejected

log = logging.getLogger(__name__)


def identity_of(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino


class FollowedFile:
    """Owns a file's position, its parser and, while it is open, its descriptor."""

    def __init__(
        self, position: FilePosition, subfolder: str, schema: InputSchema, encoding: str
    ) -> None:
        self.position, self.path = position, position.path
        self.identity: Identity | None = None  # not stored: devices are numbered anew at each boot
        self._schema, self._encoding = schema, encoding
        self._origins = [Origin(position.path, "line", subfolder=subfolder)]
        self._descriptor = -1
        self._seen = (-1, 0)  # the size and modification time at which nothing more could be read
        self._look_again_at = math.inf
        self._grew_at = time.time()
        self._restarts = 0
        self._parser: LineParser | None = None
        self._batches: Generator[Batch] | None = None

    @property
    def is_open(self) -> bool:
        return self._descriptor >= 0

    def open(self) -> None:
        if not self.is_open:
            self._descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
            if identity_of(os.fstat(self._descriptor)) != self.identity:
                self.close()
                raise FileNotFoundError

    def close(self) -> None:
        self._end_batches()
        if self.is_open:
            os.close(self._descriptor)
        self._descriptor = -1

    def open_status(self) -> os.stat_result | None:
        try:
            return os.fstat(self._descriptor) if self.is_open else None
        except OSError:  # a network file system may have dropped it
            return None

    def continues(self) -> bool:
        """Whether the open file still holds what was read from it."""
        return self.position.is_continued_by(self._descriptor)

    def has_seen(self, status: os.stat_result) -> bool:
        """Whether reading a file in this state would bring nothing new."""
        unchanged = (status.st_size, status.st_mtime_ns) == self._seen
        return unchanged and time.time() < self._look_again_at

    def idle_for(self, seconds: float) -> bool:
        """Whether the open file has been neither written nor moved for so long."""
        status = os.fstat(self._descriptor)
        return time.time() - max(min(status.st_mtime, self._grew_at), status.st_ctime) > seconds

    def move_to(self, path: str, status: os.stat_result) -> None:
        if status.st_size != self.position.size:
            self._grew_at = time.time()
        self.path, self.identity = path, identity_of(status)
        self.position.inode, self.position.size = status.st_ino, status.st_size

    def take_restarts(self) -> int:
        """How often, since the last call, its rows showed it to be another file."""
        restarts, self._restarts = self._restarts, 0
        return restarts

    def read(self, last: bool) -> _Read:
        """Read the next rows of the open file. If `last`, it will not grow."""
        position, status = self.position, os.fstat(self._descriptor)
        if not position.whole and not self.continues():
            raise FileNotFoundError
        before, self._look_again_at = copy.replace(position), math.inf
        if not position.offset:
            position.whole = is_read_whole(
                os.pread(self._descriptor, HEAD_BYTES, 0), self._encoding
            )
        if position.whole and 0 <= time.time() - status.st_mtime < _UNCHANGED_SECONDS:
            return None, []
        try:
            result = self._read_whole(status) if position.whole else self._read_lines(status, last)
        except StreamdetError:
            self.position, self._seen = before, (status.st_size, status.st_mtime_ns)
            raise
        self.position.note_contents(self._descriptor)
        if self.position == before and self._batches is None:
            self._seen = status.st_size, status.st_mtime_ns
        return result

    def _read_lines(self, status: os.stat_result, last: bool) -> _Read:
        position = self.position
        offset = position.offset - position.unterminated
        for size in (_PIECE_BYTES, MAX_LINE_BYTES):
            data = os.pread(self._descriptor, size, offset)
            if len(data) < size or data.count(b"\n", 0, size // 2) > MAX_LINES_PER_ROW:
                break
        if len(data) == size and b"\n" not in data and b"\r" not in data:
            return self._skip_line(offset), [data]
        if judged := data[: position.unterminated].rstrip(b"\r"):
            rest = data[len(judged) :]
            if rest in (b"", b"\r"):
                position.offset, position.unterminated = offset + len(data), len(data)
                return None, []
            if rest.startswith((b"\n", b"\r")):  # only its line break has come
                position.offset = offset + len(judged) + 1 + rest.startswith(b"\r\n")
                position.line += len(judged.splitlines())
                position.unterminated = 0
                return None, []
        final = last and len(data) < size
        result = self._parse(data, offset, len(data) if final else end_of_lines(data), final)
        if result is None and data and len(data) < size:
            due_at = min(status.st_mtime, self._grew_at) + _LAST_LINE_SECONDS
            if time.time() < due_at:
                self._look_again_at = due_at
            elif self._has_every_field(data, offset):
                result = self._parse(data, offset, len(data), final=True)
        return result or (None, [])

    def _parse(self, data: bytes, offset: int, end: int, final: bool) -> _Read | None:
        """Read the rows of `data[:end]`, which starts at `offset`. None if no row is whole yet."""
        position, text = self.position, self._text(data[:end], offset)
        first_line = position.line
        if not text.strip():
            position.offset = max(position.offset, offset + end)
            position.line += len(data[:end].splitlines())
            return (None, []) if end else None
        parser = self._parser or self._start_parser(text)
        parser.line = first_line
        rows, used = parser.parse(text, final or len(data) == MAX_LINE_BYTES)
        if not used:
            if isinstance(parser, CsvParser) and not parser.header:
                parser.parse(text, final=True)  # says what is missing; the header may yet come
            return None
        if used < len(text):  # a quoted field is still open
            end = sum(map(len, data.splitlines(True)[: parser.line - first_line]))
        batch = replace(self._decode(rows), starts_with_reread=position.unterminated > 0)
        if position.unterminated:
            log.error(
                "%s line %d has grown since it was judged, so it is judged again",
                *(path_text(self.path), first_line),
            )
        self._parser, position.offset, position.line = parser, offset + end, parser.line
        position.unterminated = 0
        if final and not data.endswith(b"\n") and len(batch):  # its last row may yet grow
            position.line = max(rows.positions[-1].item(), *(-1, *(n for n, _ in rows.unparsed)))
            position.unterminated = sum(
                map(len, data.splitlines(True)[position.line - first_line :])
            )
        position.has_rows |= bool(len(batch) or batch.rejected)
        position.header, position.separator = (
            (parser.header, parser.separator) if isinstance(parser, CsvParser) else ([], "{")
        )
        lines = data.splitlines() if batch.rejected else []
        return batch, [lines[row.position - first_line] for row in batch.rejected]

    def _has_every_field(self, data: bytes, offset: int) -> bool:
        text = self._text(data, offset)
        try:
            batch = self._decode(self._start_parser(text).parse(text, final=False)[0])
        except StreamdetError:
            return False
        return len(batch) > 0 and not batch.rejected

    def _text(self, data: bytes, offset: int) -> bytes:
        """As UTF-8, ending with a line break."""
        text = data if offset else data.removeprefix(codecs.BOM_UTF8)
        if codecs.lookup(self._encoding).name != "utf-8":
            text = text.decode(self._encoding, "surrogateescape").encode(errors="surrogateescape")
        return text if text.endswith((b"\n", b"\r")) else text + b"\n"

    def _start_parser(self, text: bytes) -> LineParser:
        if self.position.header:
            return CsvParser(self._schema, self.position.header, self.position.separator)
        return parser_for(self.position.separator.encode() or text, self._schema)

    def _decode(self, rows: RawRows) -> Batch:
        return decode(
            rows, self._schema, ColumnFormats.of(rows.schema or self._schema), self._origins, 0
        )

    def _skip_line(self, start: int) -> Batch | None:
        position, offset = self.position, start + MAX_LINE_BYTES
        while b"\n" not in (data := os.pread(self._descriptor, _PIECE_BYTES, offset)):
            if not data:
                return None
            offset += len(data)
        rows = no_rows(self._schema.names, [(position.line, TOO_LONG)])
        position.offset, position.line = offset + data.index(b"\n") + 1, position.line + 1
        position.unterminated = 0
        return self._decode(rows)

    def _read_whole(self, status: os.stat_result) -> _Read:
        """These cannot be entered in the middle, so after a restart the rows read are skipped."""
        if not self.continues():
            self._end_batches()
            if not self._begins_with_the_rows_read():
                log.warning("%s was replaced; reading it from its start", path_text(self.path))
                self.position = FilePosition(self.position.path, status.st_ino, size=status.st_size)
                self._restarts += 1
                return None, []
        elif self.position.finished and status.st_size == self.position.offset:
            return None, []
        position = self.position
        position.offset, position.finished = status.st_size, False
        batches, self._batches = self._batches or self._open_whole(), None
        for batch in batches:
            if batch.origins[0].path != path_text(self.path):
                raise StreamdetError(
                    "a workbook with several sheets can be replayed, but not followed"
                )
            rows = batch.columns["position"].to_numpy()
            last = max(rows[-1:].tolist() + [row.position for row in batch.rejected[-1:]])
            if last >= position.line:
                batch = batch.slice(int(np.searchsorted(rows, position.line)), len(batch))
                origin = self._origins[0]._replace(unit=batch.origins[0].unit)
                rejected = [row for row in batch.rejected if row.position >= position.line]
                if position.line == 1 or position.rows_checksum is not None:
                    position.rows_checksum = _add_checksum(position.rows_checksum or 0, batch)
                self._batches, position.line, position.has_rows = batches, last + 1, True
                return Batch(batch.columns, [origin], rejected), [b""] * len(rejected)
        position.finished = True
        return None, []

    def _begins_with_the_rows_read(self) -> bool:
        """A longer copy of a packed file need share no bytes with it."""
        checksum = 0
        with closing(self._open_whole()) as batches:
            for batch in batches:
                read = int(np.searchsorted(batch.columns["position"], self.position.line))
                checksum = _add_checksum(checksum, batch.slice(0, read))
                if read < len(batch):
                    break
        return checksum == self.position.rows_checksum

    def _open_whole(self) -> Generator[Batch]:
        opener = _SameFile(self._descriptor)
        return iter(Files([self.path], self._schema, self._encoding, opener=opener))

    def _end_batches(self) -> None:
        batches, self._batches = self._batches, None
        if batches:
            batches.close()


class _SameFile(Opener):
    """Opens a file that is open already, and may no longer have a path."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def open(self, path: str) -> io.BufferedReader:
        os.lseek(self._descriptor, 0, os.SEEK_SET)
        return open(os.dup(self._descriptor), "rb")


def _add_checksum(checksum: int, batch: Batch) -> int:
    """Of the times and numbers, under any cut into batches. Text could give a card away."""
    weights = 2 * batch.columns["position"].to_numpy().view(np.uint64) + 1
    for name in batch.columns.schema.names:
        if name == "time" or name.startswith("number:"):
            words = batch.columns[name].to_numpy().view(np.uint64)
            checksum += int((words.byteswap() * weights).sum())
    return checksum % 2**63
