"""Reads whole files, or standard input, in whichever format their first bytes show."""

import codecs
import gzip
import io
import logging
import os
import shutil
import tempfile
import zlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import IO
from zipfile import BadZipFile

import msgspec
import pyarrow as pa

from streamdet.core.batch import Batch, InputSchema, Origin
from streamdet.core.errors import ConfigError, StreamdetError
from streamdet.core.masking import mask_cards
from streamdet.sources.column_formats import ColumnFormats, infer_formats
from streamdet.sources.columns import MissingColumn
from streamdet.sources.decode import decode
from streamdet.sources.files.csv_parser import CsvParser
from streamdet.sources.files.kinds import (
    GZIP,
    PARQUET,
    WORKBOOKS,
    is_json_array,
    opening,
    refuse_unread_kinds,
)
from streamdet.sources.files.lines import LineFeeder
from streamdet.sources.files.pipes import STDIN, Opener
from streamdet.sources.json_parser import FieldCheck, JsonParser
from streamdet.sources.raw import LineParser, RawRows
lazy from streamdet.sources.files.parquet_parser import parse_parquet
lazy from streamdet.sources.files.workbook import sheets_of

_PIECE_BYTES = 4 << 20
_MAX_ARRAY_BYTES = 1 << 30

log = logging.getLogger(__name__)


class Files:
    """The records of some files, one file after another."""

    def __init__(
        self,
        paths: Sequence[str],
        schema: InputSchema,
        encoding: str = "utf-8",
        memory: int | None = None,
        opener: Opener | None = None,
        piece_bytes: int | None = None,
    ) -> None:
        # Parsing holds a few dozen times a piece's size.
        self._piece_bytes = (
            min(_PIECE_BYTES, memory // 64) if memory else piece_bytes or _PIECE_BYTES
        )
        self._paths, self._schema, self._encoding = paths, schema, encoding
        self._memory = memory
        self._opener = opener or Opener()
        self.formats = ColumnFormats.of(schema)  # of the table that is being read
        self.origins: list[Origin] = []
        self._bytes_read = 0
        regular = all(path != STDIN and Path(path).is_file() for path in paths)
        self._size = sum(Path(path).stat().st_size for path in paths) if regular else None

    @property
    def share_read(self) -> float | None:
        return self._bytes_read / self._size if self._size else None

    def __iter__(self) -> Generator[Batch]:
        root = common_folder(os.path.dirname(path) for path in self._paths if path != STDIN)
        for path in self._paths:
            name = "stdin" if path == STDIN else path_text(path)
            try:
                yield from self._read(path, name, "" if path == STDIN else subfolder(path, root))
            except StreamdetError as error:
                error.args = (f"{name}: {error}",)
                raise
            except UnicodeError as error:
                raise StreamdetError(
                    f"{name}: {error}; set another --encoding or source.encoding"
                ) from None
            except (EOFError, zlib.error, gzip.BadGzipFile, BadZipFile, pa.ArrowException) as error:
                raise StreamdetError(f"{name} is damaged or cut short: {error}") from None

    def _read(self, path: str, name: str, folder: str) -> Iterator[Batch]:
        with ExitStack() as stack:
            file = stack.enter_context(self._opener.open(path))
            before, read_any, refusal = self._bytes_read, False, None
            for origin, chunks in (tables := self._tables(file, name, stack)):
                self.origins.append(origin._replace(subfolder=folder))
                self.formats = formats = ColumnFormats.of(self._schema)
                try:
                    for rows in infer_formats(chunks, self._schema, formats):
                        if file.seekable():
                            self._bytes_read = before + file.tell()
                        if len(rows.positions) or rows.unparsed:
                            read_any = True
                            yield decode(
                                rows, self._schema, formats, self.origins, len(self.origins) - 1
                            )
                except MissingColumn as error:
                    time, refusal = self._schema.time, refusal or error
                    if (
                        len(tables) > 1
                        and time
                        and not error.lacks_any(
                            [*self._schema.made_of.get(time, [time]), *self._schema.number_columns]
                        )
                    ):
                        raise ConfigError(
                            f"{origin.path.removeprefix(name + '#')}: {error}"
                        ) from None
                    if len(tables) > 1:
                        log.warning("%s is left out: %s", origin.path, error)
            if refusal and not read_any:
                raise refusal

    def _tables(
        self, file: io.BufferedReader, name: str, stack: ExitStack
    ) -> list[tuple[Origin, Iterator[RawRows]]]:
        """Return the file's tables: one, or a workbook's sheets."""
        stream: io.BufferedReader | gzip.GzipFile = file
        if file.peek(2).startswith(GZIP):
            stream = stack.enter_context(gzip.GzipFile(fileobj=file))
        if not (magic := stream.peek(4)).startswith((PARQUET, *WORKBOOKS)):
            # A pipe's records are passed on as they come.
            read = stream.read if file.seekable() else stream.read1
            pieces = iter(partial(read, self._piece_bytes), b"")
            if codecs.lookup(self._encoding).name != "utf-8":
                pieces = (text.encode() for text in codecs.iterdecode(pieces, self._encoding))
            head = _head_of(pieces)
            if is_json_array(head):
                return [(Origin(name, "row"), self._parse_text(_as_lines(chain([head], pieces))))]
            return [(Origin(name, "line"), self._parse_text(chain([head], pieces)))]
        seekable: IO[bytes] = file
        if stream is not file or not file.seekable():
            seekable = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(stream, seekable)
        if magic.startswith(PARQUET):
            return [(Origin(name, "row"), parse_parquet(seekable, self._schema, self._memory))]
        sheets = sheets_of(
            seekable, "." if self._schema.decimal == "plain" else self._schema.decimal
        )
        return [
            (
                Origin(f"{name}#{mask_cards(sheet)}" if len(sheets) > 1 else name, "row"),
                self._parse_text(text),
            )
            for sheet, text in sheets
        ]

    def _parse_text(self, pieces: Iterator[bytes]) -> Iterator[RawRows]:
        parser = parser_for(head := _head_of(pieces), self._schema)
        chunks = map(LineFeeder(parser, self._schema.names).feed, chain([head], pieces, [b""]))
        if isinstance(parser, JsonParser):
            yield from map((check := FieldCheck(self._schema)).note, chunks)
            check.conclude()
        else:
            yield from chunks


def _head_of(pieces: Iterator[bytes]) -> bytes:
    head = b""
    for piece in pieces:
        head += piece
        if head.removeprefix(codecs.BOM_UTF8).strip(b"[ \t\r\n"):
            break
    return head


def _as_lines(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """A JSON array's items, a line each."""
    data = bytearray()
    for piece in pieces:
        data += piece
        if len(data) > _MAX_ARRAY_BYTES:
            limit = f"{_MAX_ARRAY_BYTES >> 30} GB for a JSON array"
            raise StreamdetError(f"it is past the limit of {limit}; write a record per line")
    try:
        items = msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8), type=list[msgspec.Raw])
    except (ValueError, RecursionError) as error:
        raise StreamdetError(f"this JSON array cannot be read: {error}") from None
    for part in batched(items, 10_000, strict=False):
        yield b"".join(bytes(item).translate(None, b"\r\n") + b"\n" for item in part)


def path_text(path: str) -> str:
    """A path as events show it. Its bytes need not be UTF-8, and may hold a card number."""
    return mask_cards(os.fsencode(path).decode(errors="backslashreplace"))


def common_folder(folders: Iterable[str]) -> str:
    return os.path.commonpath([os.path.abspath(folder) for folder in folders] or ["/"])


def subfolder(path: str, root: str) -> str:
    """The folder of a file below `root`, as events show it; empty for `root` itself."""
    folder = os.path.relpath(os.path.dirname(os.path.abspath(path)), root)
    return "" if folder == os.curdir else path_text(folder)


def parser_for(head: bytes, schema: InputSchema) -> LineParser:
    """The parser for a text file that begins with `head`."""
    refuse_unread_kinds(head)
    is_json = opening(head).startswith(b"{") or b'\n{"' in opening(
        head
    )  # the first line may be bad
    return JsonParser(schema) if is_json else CsvParser(schema)
