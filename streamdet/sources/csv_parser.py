"""CSV: finds the header and the separator from the fields that are wanted, then parses rows."""

import csv
import re
from collections.abc import Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streamdet.core.arrays import Bytes
from streamdet.core.errors import ConfigError, StreamdetError, suggest
from streamdet.sources.raw import RawRows, no_rows

MAX_TITLE_LINES = 1000
_SEPARATORS = ",;\t|"
# A line, in which a short quoted heading may be wrapped.
_LINE = re.compile(rb'((?:(?<![^,;\t|\r\n])"[^",;]{0,200}"|[^\r\n])*+)(?:\r\n|\r|\n)')


class CsvParser:
    def __init__(
        self, names: Sequence[str], header: Sequence[str] = (), separator: str = ","
    ) -> None:
        """Given a header, it starts in the middle of a file."""
        self.line = 1
        self._names = names
        self.separator, self.header = separator, list(header)
        self._places = {name: str(column_index(name, header)) for name in names} if header else {}

    def parse(self, data: bytes, final: bool) -> tuple[RawRows, int]:
        skipped = 0 if self.header else self._read_header(data, final)
        data = data[skipped:]
        if not self.header or not data:
            return no_rows(self._names), skipped
        faults: list[tuple[int, str]] = []
        if (table := self._parse_plain(data)) is not None:
            lines, used = np.arange(self.line, self.line + len(table)), len(data)
            self.line += len(table)
        else:
            from streamdet.sources.csv_framing import frame_rows  # plain files need no numba

            named = max(place for place, name in enumerate(self.header, 1) if name)
            clean, lines, faults, used, self.line = frame_rows(
                data, self.separator, named, len(self.header) - named, self.line, final
            )
            if not len(lines):
                return no_rows(self._names, faults), skipped + used
            table = self._read(clean, named, block_bytes=len(clean) + 1)
        columns = {name: table[place].combine_chunks() for name, place in self._places.items()}
        return RawRows(columns, lines, faults, self.separator == ";"), skipped + used

    def _parse_plain(self, data: bytes) -> pa.Table | None:
        """The table, if each line is one full row."""
        if b'"' in data:
            return None
        try:
            table = self._read(data, len(self.header), block_bytes=1 << 20)
        except pa.ArrowInvalid:
            return None
        return None if table[0].null_count else table

    def _read(self, data: bytes | Bytes, fields: int, block_bytes: int) -> pa.Table:
        places = list(dict.fromkeys(self._places.values()))
        return pa.csv.read_csv(
            pa.py_buffer(data),
            pa.csv.ReadOptions(
                column_names=[str(place) for place in range(fields)],
                block_size=block_bytes,
            ),
            pa.csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(places, pa.binary()),
                include_columns=places,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    def _read_header(self, data: bytes, final: bool) -> int:
        """Take the first line that names every field, and return the bytes up to its end."""
        wanted = {_plain(name) for name in self._names}
        best: list[str] = []
        best_fit = (0, 0)
        lines = list(islice(_LINE.finditer(data), MAX_TITLE_LINES))
        for line in lines:
            text = line[1][: csv.field_size_limit()].decode(errors="replace")
            text = " ".join(text.splitlines())
            for separator in _SEPARATORS:
                header = [name.strip() for name in next(csv.reader([text], delimiter=separator))]
                fit = len(wanted & set(map(_plain, header))), sum(map(bool, header))
                if fit > best_fit:
                    best, best_fit, self.separator = header, fit, separator
            if best_fit[0] == len(wanted):
                self._places = {name: str(column_index(name, best)) for name in self._names}
                self.header, self.line = best, len(data[: line.end()].splitlines()) + 1
                return line.end()
        if best and (final or len(lines) == MAX_TITLE_LINES):
            if any("\0" in name or "\ufffd" in name for name in best):
                raise StreamdetError(
                    "the header is not UTF-8 text; set --encoding or source.encoding"
                )
            for name in self._names:
                column_index(name, best)
        return 0


def column_index(name: str, header: Sequence[str]) -> int:
    """Where a field is: the column of that very name, or else of that name in another case."""
    places = [place for place, column in enumerate(header) if column == name] or [
        place for place, column in enumerate(header) if _plain(column) == _plain(name)
    ]
    if not places:
        raise ConfigError(f"there is no column {name!r}; {suggest(name, header)}")
    if len(places) > 1:
        raise StreamdetError(f"{len(places)} columns are named {name!r}; rename all but one")
    return places[0]


def _plain(name: str) -> str:
    return " ".join(name.casefold().split())
