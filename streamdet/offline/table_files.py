"""Writes a table as the file that its suffix names. Text stays text in each of them."""

import codecs
import io
import math
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.csv
lazy import pyarrow.parquet
lazy import xlsxwriter

from streamdet.core.errors import ConfigError, StreamdetError
from streamdet.core.texts import as_cells

SUFFIXES = (".csv", ".xlsx", ".parquet")
_NOT_WRITTEN = (".xls", ".ods", ".tsv", ".html", ".pdf")
_MAX_SHEET_ROWS = 1_048_575
_FIRST_SHEET_YEAR = 1901
_MAX_COLUMN_WIDTH = 60


def table_suffix(path: Path | None) -> str | None:
    """The suffix of a file that is to hold a table; None for one of JSON Lines."""
    suffix = path.suffix.lower() if path else ""
    if suffix in _NOT_WRITTEN:
        raise ConfigError(
            f"{suffix} cannot be written; end the name in .csv, .xlsx, .parquet or .jsonl"
        )
    return suffix if suffix in SUFFIXES else None


def encode_table(table: pa.Table, suffix: str) -> bytes:
    if suffix == ".xlsx":
        return _workbook(table)
    sink = pa.BufferOutputStream()
    if suffix == ".parquet":
        pyarrow.parquet.write_table(table, sink)
        return bytes(sink.getvalue())
    names = as_cells(pa.array(table.column_names, pa.string())).to_pylist()
    # All text is quoted, so that a spreadsheet that splits on semicolons finds no cell inside it.
    pyarrow.csv.write_csv(pa.table(list(map(_as_csv, table.columns)), names), sink)
    data = bytes(sink.getvalue())
    return data if data.isascii() else codecs.BOM_UTF8 + data  # or Excel takes it for cp1252


def _as_csv(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_timestamp(column.type):
        texts = pc.replace_substring(column.cast(pa.timestamp("us")).cast(pa.string()), " ", "T")
        return pc.binary_join_element_wise(pc.replace_substring(texts, ".000000", ""), "Z", "")
    return as_cells(column) if column.type == pa.string() else column


def _workbook(table: pa.Table) -> bytes:
    if len(table) > _MAX_SHEET_ROWS:
        raise StreamdetError(
            f"a sheet holds {_MAX_SHEET_ROWS:,} rows, and there are {len(table):,}; write .parquet"
        )
    with xlsxwriter.Workbook(file := io.BytesIO(), {"in_memory": True}) as book:
        sheet, bold = book.add_worksheet(), book.add_format({"bold": True})
        as_text, as_time = (
            book.add_format({"num_format": f}) for f in ("@", "yyyy-mm-dd hh:mm:ss")
        )
        for place, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
            is_time = pa.types.is_timestamp(column.type)
            values = (column.cast(pa.timestamp("us")) if is_time else column).to_pylist()
            sheet.write_string(0, place, name, bold)
            for row, value in enumerate(values, 1):
                if isinstance(value, datetime) and value.year >= _FIRST_SHEET_YEAR:
                    sheet.write_datetime(row, place, value, as_time)
                elif isinstance(value, bool):
                    sheet.write_boolean(row, place, value)
                elif isinstance(value, int | float) and math.isfinite(value):
                    sheet.write_number(row, place, value)
                elif value is not None:  # never `write`, which takes text for formulas and links
                    sheet.write_string(row, place, str(value), as_text)
            width = np.max([len(name), *(len(str(value)) for value in values[:100])])
            sheet.set_column(place, place, min(int(width) + 3, _MAX_COLUMN_WIDTH))
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, len(table), table.num_columns - 1)
    return file.getvalue()


def distinct_columns(*groups: tuple[str, dict[str, pa.Array]]) -> pa.Table:
    """Join groups of columns. A name that an earlier one has taken gets its group's prefix."""
    columns: dict[str, pa.Array] = {}
    for prefix, group in groups:
        for name, column in group.items():
            while name in columns:
                name = prefix + name
            columns[name] = column
    return pa.table(columns)
