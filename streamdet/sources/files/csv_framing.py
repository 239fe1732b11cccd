"""Finds the rows of a CSV file and their line numbers, so that one bad row spoils no other.

Arrow's reader gives no line numbers, and after a stray quote it swallows the rows that follow.
"""

import numpy as np

from streamdet.core.arrays import Bytes, Ints
from streamdet.core.jit import inline, kernel

MAX_LINES_PER_ROW = 100
_QUOTE, _CR, _LF, _SPACE = b'"\r\n '
_BAD_QUOTE, _UNFINISHED, _EMPTY = -1, -2, -3


def frame_rows(
    data: bytes, separator: str, widths: tuple[int, int, int], line: int, final: bool
) -> tuple[Bytes, Ints, list[tuple[int, str]], int, int]:
    """Split `data`, which starts on `line` and ends with a line break, into rows of one width.

    `widths` are the fewest fields that a row may have, those that it is given, and the most.
    Returns the valid rows' bytes and lines, the other rows' lines and faults, the number of bytes
    used and the next line.
    """
    source = np.frombuffer(data, np.uint8)
    fewest, fields, _ = widths
    clean = np.empty(len(source) * -(-fields // fewest), np.uint8)
    rows = np.empty((np.count_nonzero(source <= _CR), 2), np.int64)
    size, count, used, line = _frame(source, ord(separator), widths, line, final, clean, rows)
    valid = rows[:count, 1] == fields
    faults = [
        (
            number,
            "a quote is opened and not closed"
            if found == _BAD_QUOTE
            else f"the row has {found} field{'s' * (found != 1)} and the header has {fields}",
        )
        for number, found in rows[:count][~valid].tolist()
    ]
    return clean[:size], rows[:count, 0][valid], faults, used, line


@kernel
def _frame(
    data: Bytes,
    separator: int,
    widths: tuple[int, int, int],
    line: int,
    final: bool,
    clean: Bytes,
    rows: Ints,
) -> tuple[int, int, int, int]:
    size = count = start = 0
    fewest, fields, most = widths
    while start < len(data):
        found, end, following, lines = _scan_row(data, start, separator, fields)
        lacking = max(fields - found, 0)
        found = fields if fewest <= found <= most else found
        if (found == _UNFINISHED or lines > 1) and _are_two_rows(data, start, separator, fields):
            found, lines = _BAD_QUOTE, 2
        if found == _UNFINISHED and not final:
            break
        if found == _UNFINISHED or (lines > 1 and found != fields):
            # The quote was a stray one: only its own line is lost.
            found, following, lines = _BAD_QUOTE, start, 1
            while data[following] != _LF and data[following] != _CR:
                following += 1
            following = _after_break(data, following)
        if found != _EMPTY:
            rows[count, 0], rows[count, 1] = line, found
            count += 1
        if found == fields:
            source, target = data[start:end], clean[size:]
            for offset in range(len(source)):
                target[offset] = source[offset]
            for offset in range(lacking):
                target[len(source) + offset] = separator
            target[len(source) + lacking] = _LF
            size += len(source) + lacking + 1
        start, line = following, line + lines
    return size, count, start, line


@inline
def _scan_row(data: Bytes, start: int, separator: int, fields: int) -> tuple[int, int, int, int]:
    """A row's fields, less spare empty ones at its end; where they end; the next row; its lines."""
    at, found, filled, end, lines = start, 0, 0, start, 1
    while True:
        found += 1
        if data[at] == _QUOTE:
            opened, lines_before = at, lines
            while True:
                at += 1
                if at == len(data):
                    return _UNFINISHED, 0, 0, 0
                if data[at] == _QUOTE:
                    at += 1
                    if data[at] != _QUOTE:
                        break
                elif data[at] == _LF or data[at] == _CR:
                    at, lines = _after_break(data, at) - 1, lines + 1
                    if lines > MAX_LINES_PER_ROW:
                        return _BAD_QUOTE, 0, 0, lines
            if lines > lines_before and not _ends_field(data[at], separator):
                return _BAD_QUOTE, 0, 0, lines
            filled = found if at > opened + 2 else filled
        while not _ends_field(data[at], separator):
            filled = found if data[at] > _SPACE else filled
            at += 1
        end = at if found <= fields else end
        if data[at] != separator:
            found = max(filled, min(found, fields)) if filled else _EMPTY
            return found, end, _after_break(data, at), lines
        at += 1


@inline
def _are_two_rows(data: Bytes, at: int, separator: int, fields: int) -> bool:
    """Whether the next two lines would each be a full row if quotes meant nothing."""
    for _ in range(2):
        found = 1
        while at < len(data) and data[at] != _LF and data[at] != _CR:
            found, at = found + (data[at] == separator), at + 1
        if at == len(data) or found < max(fields, 2):
            return False
        at = _after_break(data, at)
    return True


@inline
def _ends_field(byte: int, separator: int) -> bool:
    return (byte == separator) | (byte == _LF) | (byte == _CR)


@inline
def _after_break(data: Bytes, at: int) -> int:
    return at + 2 if data[at] == _CR and at + 1 < len(data) and data[at + 1] == _LF else at + 1
