"""Spreadsheets: each sheet is turned into CSV, so that it is read as a CSV file would be."""

import csv
import io
import logging
import re
import zipfile
from collections.abc import Iterator
from datetime import date
from functools import partial
from itertools import chain, islice
from typing import IO

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from streamdet.core.errors import StreamdetError, quote

MAX_UNPACKED_BYTES = 2 << 30
MAX_CELLS = 100_000_000
_STATED_CORNER = re.compile(rb'<dimension ref="[A-Z0-9]+:([A-Z]{1,3})([0-9]{1,7})"')
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})([0-9]{1,7})"[^>/]*>')
_ROWS_AT_ONCE = 20_000
_TYPED_AMOUNT = re.compile(r"\W*[\d.,\s]*\d([.,])\d\d\W*")

log = logging.getLogger(__name__)


def sheets_of(file: IO[bytes], decimal: str | None) -> list[tuple[str, Iterator[bytes]]]:
    """The names and text of the sheets that are not empty. Numbers get the mark `decimal`."""
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            _check_size(archive)
    file.seek(0)
    try:
        book = CalamineWorkbook.from_filelike(file)
        sheets = []
        for each in book.sheets_metadata:
            if each.visible == SheetVisibleEnum.Visible:
                sheets.append(book.get_sheet_by_name(each.name))
            else:
                log.warning("the hidden sheet %s is left out", quote(each.name))
    except CalamineError as error:
        raise StreamdetError(
            f"this is no workbook that can be read ({error}); unpack it, or save it as CSV"
        ) from None
    return [
        (sheet.name, _as_csv(sheet, decimal or _typed_mark(sheet)))
        for sheet in sheets
        if sheet.height
    ]


def _check_size(archive: zipfile.ZipFile) -> None:
    """A sheet is held as a full rectangle, so one stray cell far out could take all memory."""
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        limit = f"{MAX_UNPACKED_BYTES >> 30} GB"
        raise StreamdetError(f"it unpacks to more than the limit of {limit}; save it as CSV")
    for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/sheet")):
        with archive.open(name) as sheet:
            pieces = iter(partial(sheet.read, 1 << 20), b"")
            head = next(pieces, b"")
            # The size that a sheet states also counts cells that have nothing but a format.
            if (stated := _STATED_CORNER.findall(head)) and _cells_up_to(stated) <= MAX_CELLS:
                continue
            filled = (_FILLED_CELL.findall(piece) for piece in chain([head], pieces))
            corners = [_corner(cells) for cells in filled if cells]
            if corners and _cells_up_to(corners) > MAX_CELLS:
                raise StreamdetError(
                    f"a sheet spans more than the limit of {MAX_CELLS // 10**6} million cells; "
                    "delete any stray cell far from the table, or save it as CSV"
                )


def _corner(cells: list[tuple[bytes, bytes]]) -> tuple[bytes, bytes]:
    """The last column's letters and the last row's digits."""
    column, row = (
        max(set(each), key=lambda text: (len(text), text)) for each in zip(*cells, strict=True)
    )
    return column, row


def _cells_up_to(cells: list[tuple[bytes, bytes]]) -> int:
    letters, row = _corner(cells)
    return int(row) * sum((letter - 64) * 26**place for place, letter in enumerate(letters[::-1]))


def _typed_mark(sheet: CalamineSheet) -> str:
    """The decimal mark of the amounts that were typed in as text, which true numbers must share."""
    cells = (cell for row in islice(sheet.iter_rows(), _ROWS_AT_ONCE // 10) for cell in row)
    typed = (_TYPED_AMOUNT.fullmatch(cell[:40]) for cell in cells if isinstance(cell, str))
    marks = [found[1] for found in typed if found]
    return max(".,", key=marks.count)


def _as_csv(sheet: CalamineSheet, decimal: str) -> Iterator[bytes]:
    def cell_text(cell: object) -> str:
        if isinstance(cell, float):
            return f"{cell:.0f}" if cell.is_integer() else repr(cell).replace(".", decimal)
        if isinstance(cell, date):
            return cell.isoformat()
        return " ".join(str(cell).splitlines())  # so that lines are the sheet's rows

    rows = sheet.iter_rows()
    while part := list(islice(rows, _ROWS_AT_ONCE)):
        text = io.StringIO()
        csv.writer(text).writerows(map(cell_text, row) for row in part)
        yield text.getvalue().encode()
