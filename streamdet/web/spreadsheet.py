"""CSV that a spreadsheet opens without running anything."""

import base64
import csv
import io
import re
from collections.abc import Iterable, Sequence

from streamdet.core.texts import FORMULA


def csv_link(rows: Iterable[Sequence[object]]) -> str:
    """A data: address. Text that would be taken for a formula gets an apostrophe in front."""
    text = io.StringIO()
    # All text is quoted, so that a spreadsheet that splits on semicolons finds no cell inside it.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_inert, row) for row in rows)
    data = base64.b64encode(text.getvalue().encode("utf-8-sig", errors="replace")).decode()
    return f"data:text/csv;charset=utf-8;base64,{data}"


def _inert(cell: object) -> object:
    is_formula = isinstance(cell, str) and re.match(FORMULA, cell)
    return f"'{cell}" if is_formula else cell
