"""Finds a CSV file's header and separator, below any title."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from streamdet.core.errors import StreamdetError
from streamdet.sources.columns import plain_name

MAX_TITLE_LINES = 1000
_MAX_LIST_TITLE = 20  # lines
_SEPARATORS = ",;\t|"
# A line, in which a short quoted heading may be wrapped. It always matches, so it never backtracks.
_LINE = re.compile(rb'((?:(?<![^,;\t|\r\n])"[^",;]{0,200}"|[^\r\n"]+|")*)(\r\n|\r|\n|\Z)')
_DATE_OR_CENTS = re.compile(rb"\d[-./]\d\d?[-./]\d|\d[.,]\d\d\b")
_SPLIT, _REPEAT = re.compile("[;\t|]"), re.compile(r"#\d+$")
_ID = re.compile(r"\S*\d\S*")
_VALUE = re.compile(r"(?:[A-Z]{0,3}\W+)?\d[^A-Za-z]*(?:[A-Za-z]{1,9}[^A-Za-z]*){0,2}")


class Header(NamedTuple):
    names: list[str]  # numbers from 1, where the file has no header
    separator: str
    end: int  # the bytes before the first row


def find_header(
    data: bytes, wanted: Sequence[str], final: bool, separator: str | None = None
) -> Header | None:
    """The first line that names every wanted field; with none wanted, the one that looks right.

    None while more data may yet bring it.
    """
    lines = [line for line in islice(_LINE.finditer(data), 2 * MAX_TITLE_LINES) if line[2]]
    final = final or len(lines) >= MAX_TITLE_LINES
    plain, separators = (
        {plain_name(_REPEAT.sub("", name)) for name in wanted},
        separator or _SEPARATORS,
    )
    numbered = all(name.isdecimal() for name in wanted)
    if numbered and (guessed := _guess(lines, final, separators)):
        if not guessed.end or plain <= set(map(plain_name, guessed.names)):
            return guessed
    elif not wanted:
        return None
    best, best_fit = Header([], ",", 0), (0, 0)
    for line in lines[:MAX_TITLE_LINES]:
        for each in separators:
            names = _cells(line, each)
            found = plain & {plain_name(_REPEAT.sub("", name)) for name in names}
            if (fit := (len(found), sum(map(bool, names)))) > best_fit:
                best, best_fit = Header(names, each, line.end()), fit
        if best_fit[0] == len(plain):
            return best
    if not best.names or not final:
        return None
    if any("\0" in name or "\ufffd" in name for name in best.names):
        raise StreamdetError("the header is not UTF-8 text; set --encoding or source.encoding")
    # It lacks a field, as `column_index` will say.
    return best if best_fit[0] else _guess(lines, final, separators) or best


def find_optional_header(data: bytes, heading: str) -> Header | None:
    """For a list whose header has a cell that matches `heading`, or that has no header at all."""
    lines = [line for line in islice(_LINE.finditer(data), _MAX_LIST_TITLE) if line[1].strip()]
    if not lines:
        return None
    options = [
        max((Header(_cells(line, each), each, line.end()) for each in _SEPARATORS), key=_width)
        for line in lines
    ]
    best, widest_row = None, 0
    for each in options:
        if not _is_heading(each.names, heading):
            widest_row = max(widest_row, _width(each) * bool(_ID.fullmatch(each.names[0])))
        elif _width(each) > max(widest_row, _width(best) if best else 0):  # so no row is above it
            best = each
    widest = max(options, key=lambda each: len(each.names))
    numbers = [str(place + 1) for place in range(len(widest.names))]
    return best or Header(numbers, widest.separator, 0)


def _width(header: Header) -> int:
    return sum(map(bool, header.names))


def _is_heading(cells: list[str], heading: str) -> bool:
    """A list without a header begins each row with an id, which as a rule has a digit."""
    if re.search(r"[0-9]", cells[0]):
        heading = r"(^|[_ ])id$"
    return any(re.search(heading, cell, re.IGNORECASE) for cell in cells)


def _guess(lines: Sequence[re.Match[bytes]], final: bool, separators: str) -> Header | None:
    options = [option for each in separators if (option := _guess_with(lines, each)) is not None]
    if options:
        return max(options, key=lambda option: option[0])[1]
    first = next((line for line in lines if line[1].strip()), None)
    if not first or not final:
        return None
    separator = max(separators, key=lambda each: len(_cells(first, each)))
    return Header(_cells(first, separator), separator, first.end())


def _guess_with(
    lines: Sequence[re.Match[bytes]], separator: str
) -> tuple[tuple[int, ...], Header] | None:
    """A header has words where the rows below it have values. Also says how likely it is."""
    rows = [(line, cells) for line in lines if any(cells := _cells(line, separator))]
    values = [
        frozenset(place for place, cell in enumerate(cells) if _VALUE.fullmatch(cell))
        for _, cells in rows
    ]
    data = [row for row, found in enumerate(values) if found]
    if not data:
        return None
    data = data[len(data) // 2 :]  # a title may have values too
    width = Counter(len(rows[row][1]) for row in data).most_common(1)[0][0]
    filled = Counter(sum(map(bool, rows[row][1])) for row in data).most_common(1)[0][0]
    tally = Counter(place for row in data for place in values[row])
    valued = {place for place, count in tally.items() if 2 * count > len(data)} or set(tally)
    # Commas may be decimal marks, so any other separator that splits the rows is likelier.
    other = separator != "," and width > 1 and 4 * len(data) >= len(rows)
    # The right one leaves whole values, with no other separator inside.
    whole = sum(
        not _SPLIT.search("".join(rows[data[-1]][1][place : place + 1])) for place in valued
    )
    for row, (line, cells) in enumerate(rows[: min(MAX_TITLE_LINES, len(rows) - 1)]):
        # A table's index is often saved under a blank heading.
        full = sum(map(bool, cells)) + (not cells[0] and len(cells) == width > 1) >= filled
        below = range(row + 1, min(row + 4, len(rows)))  # a row of units may lie between
        after = next((n for n in below if values[n] & valued or _is_wordy(rows[n][1], filled)), row)
        if full and not values[row] & valued and values[after] & valued:
            is_plain = not _DATE_OR_CENTS.search(line[1])  # or it may be a row that is badly split
            return (is_plain, whole, other, True, filled), Header(cells, separator, line.end())
        if all(valued <= found for found in values[row : row + 20]):
            break
    numbers = [str(place + 1) for place in range(width)]
    return (False, whole, other, False, filled), Header(numbers, separator, 0)


def _is_wordy(cells: list[str], filled: int) -> bool:
    return 3 * sum(any(map(str.isalpha, cell)) for cell in cells) > 2 * filled


def _cells(line: re.Match[bytes], separator: str) -> list[str]:
    text = " ".join(line[1][: csv.field_size_limit()].decode(errors="replace").splitlines())
    return [cell.strip() for cell in next(csv.reader([text], delimiter=separator))]
