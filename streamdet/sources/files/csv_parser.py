"""CSV: parses the rows below the header."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streamdet.core.arrays import Bytes
from streamdet.core.batch import InputSchema
from streamdet.core.errors import StreamdetError
from streamdet.core.masking import mask_cards
from streamdet.sources.columns import column_places, has_columns, variant_for
from streamdet.sources.files.csv_header import Header, find_header, find_optional_header
from streamdet.sources.layouts import with_fields
from streamdet.sources.raw import RawRows, no_rows
lazy from streamdet.sources.files.csv_framing import frame_rows

_MAX_PADDING = 4  # a short row has at least one in so many of the fields

# Or Arrow would take over SIGTERM and SIGINT while it parses, and lose some.
pa.enable_signal_handlers(False)


class CsvParser:
    def __init__(
        self, schema: InputSchema, header: Sequence[str] = (), separator: str = ","
    ) -> None:
        """Given a header, it starts in the middle of a file."""
        self.line = 1
        self._usual, self._names = schema, schema.names
        self._take_header(header, separator)

    def _take_header(self, header: Sequence[str], separator: str) -> None:
        self._schema = variant_for(self._usual, header)
        places = column_places(self._schema, header) if header else {}
        self.header, self.separator = list(header), separator
        self._places = {name: str(place) for name, place in places.items()}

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
            named = max(place for place, name in enumerate(self.header, 1) if name)
            fewest = -(-named // _MAX_PADDING) if self._schema.short_rows else named
            widths = max(fewest, min(named, 2)), named, len(self.header)
            clean, lines, faults, used, self.line = frame_rows(
                data, self.separator, widths, self.line, final
            )
            if not len(lines):
                return no_rows(self._names, faults), skipped + used
            table = self._read(clean, named, block_bytes=len(clean) + 1)
        columns = {name: table[place].combine_chunks() for name, place in self._places.items()}
        rows = RawRows(
            columns, lines, faults, self.separator, self.header[-1] == str(len(self.header))
        )
        return with_fields(rows, self._schema, self._usual), skipped + used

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
        # A copy: were Arrow's threads to free a Python object at exit, the process would hang.
        copy = pa.BufferOutputStream()
        copy.write(data)
        return pa.csv.read_csv(
            copy.getvalue(),
            pa.csv.ReadOptions(
                column_names=[str(place) for place in range(fields)], block_size=block_bytes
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
        """Find the header, and return how many bytes lie before the first row."""
        usual = self._usual
        if usual.heading and not usual.needed:
            header = find_optional_header(data, usual.heading)
        else:
            header = _header_of_a_layout(data, usual)
            header = header or find_header(data, usual.needed, final, usual.separator)
        if not header:
            return 0
        # A row that is taken for the header may hold a card number.
        self._take_header(list(map(mask_cards, header.names)), header.separator)
        self.line = len(data[: header.end].splitlines()) + 1
        return header.end


def _header_of_a_layout(data: bytes, schema: InputSchema) -> Header | None:
    for each in schema.variants if schema.layouts else ():
        header = None
        with suppress(StreamdetError):  # which the usual layout will report
            header = find_header(data, each.needed, False, each.separator)
        if header and has_columns(each, header.names):
            return header
    return None
