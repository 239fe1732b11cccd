"""CSV that a spreadsheet opens without running anything."""

import base64
import csv
import io
from collections.abc import Iterable, Sequence

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def csv_link(rows: Iterable[Sequence[object]]) -> str:
    """A data: address. Text that would be taken for a formula gets an apostrophe in front."""
    text = io.StringIO()
    # All text is quoted, so that a spreadsheet that splits on semicolons finds no cell inside it.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_inert, row) for row in rows)
    data = base64.b64encode(text.getvalue().encode("utf-8-sig", errors="replace")).decode()
    return f"data:text/csv;charset=utf-8;base64,{data}"


def _inert(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
