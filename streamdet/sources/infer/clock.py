"""Finds the columns that hold a table's time, or asks where one may be there and cannot be read."""

from collections.abc import Sequence

import numpy as np

from streamdet.core.errors import ConfigError
from streamdet.sources.infer import vocabulary as words
from streamdet.sources.infer.profile import Choice, Column
from streamdet.sources.layouts import joined

_TIME_OF_DAY = r"(?i)^(?:[012]?\d[:h][0-5]\d|[012]?\d\.[0-5]\d\.[0-5]\d)\S{0,10} ?[.a-z]{0,5}$"
_HAS_A_CLOCK = r"[1-9]\d?:\d\d|0:(?:0[1-9]|[1-5]\d)"  # other than midnight
_YEAR = r"(?:19[789]|20[0-4])\d"
_FEW_NUMBERS = r"^\D{0,20}(?:\d{1,4}\D{1,12}){1,6}\d{1,4}\D{0,9}$"
_EPOCH = r"^1[2-9]\d{8}(?:\d{3}){0,3}(?:\.\d+)?$"  # the years 2008 to 2033, in any unit
_NOT_OF_A_PAYMENT = -5  # a weight of words, as in a date of birth


def find_time(columns: Sequence[Column], form: str | None) -> Choice | None:
    """`form` is the format, if the user has named one."""
    columns = [c for c in columns if c.filled and c.weight(words.TIME) > _NOT_OF_A_PAYMENT]
    fits = {column: _fit(column, form) for column in columns}
    best = [c for c in sorted(fits, key=fits.__getitem__, reverse=True)[:1] if fits[c] > 0]
    for date in [best] if best and best[0].is_dates else [*_in_parts(columns), best]:
        whole = [*date, *_time_of_day(date, columns)] if date else []
        for parts in filter(None, [whole, date] if form else [whole]):
            column = together(parts)
            if column.reads_as(form) if form else column.is_dates or column.numbers is not None:
                return Choice(tuple(each.name for each in parts), "its values are times")
        if whole:
            raise _unreadable(together(whole))
    if suspect := next(filter(_looks_like_a_time, columns), None):
        raise _unreadable(suspect)
    return None


def together(parts: Sequence[Column]) -> Column:
    name = " + ".join(each.name for each in parts)
    return Column(name, joined([each.texts for each in parts])) if parts[1:] else parts[0]


def _fit(column: Column, form: str | None) -> float:
    named, numbers = column.weight(words.TIME), column.numbers
    is_constant = column.distinct == 1 < len(column.values)
    if column.is_dates or (form and "%" in form and column.reads_as(form)):
        fit = 10 + named + 2 * bool(words.TRANSACTION & {*column.words})
        return (named > 0) if is_constant else (fit + column.mostly(_HAS_A_CLOCK)) * column.filled
    if numbers is None or column.distinct == 1:
        return 0
    # Small numbers under such a name are hours or days, unless the name is just that.
    is_plain = (column.weight(words.CLOCK) > 0 or "date" in column.words) and numbers.max() > 3600
    return named if is_plain or np.median(numbers) > 1e8 else 0


def _in_parts(columns: Sequence[Column]) -> list[list[Column]]:
    """A year, a month and a day: by their names, or else side by side."""
    options = [[c for part in words.DATE_PARTS for c in columns if c.words in part]]
    for place in (place for place, c in enumerate(columns) if c.mostly(f"^{_YEAR}$")):
        options += [[*columns[place : place + 3]], [*columns[max(place - 2, 0) : place + 1]]]
    return [parts for parts in options if len(parts) == 3 and together(parts).is_dates]


def _time_of_day(date: Sequence[Column], columns: Sequence[Column]) -> list[Column]:
    """The nearest column of times of day, and any of zones, for a date that lacks them."""
    if not together(date).is_dates or date[0].mostly(_HAS_A_CLOCK):
        return []
    place = columns.index(date[-1]) + 0.25
    others = (c for c in columns if c not in date and c.distinct > 1 and not c.is_dates)
    for other in sorted(others, key=lambda each: abs(columns.index(each) - place)):
        is_named = [w for w in other.words if w not in words.TRANSACTION] in words.TIMES_OF_DAY
        if other.mostly(_TIME_OF_DAY) or (is_named and other.mostly(r"^\d[\d\W]{3,11}$")):
            zones = (c for c in columns if c.weight(words.ZONE) > 0)
            return [other, *[c for c in zones if together([*date, other, c]).is_dates][:1]]
    return []


def _looks_like_a_time(column: Column) -> bool:
    named = column.weight(words.TIME)
    if column.distinct < 2 or column.filled < 0.5 or words.is_code(column.words):
        return False
    if column.numbers is not None:
        return column.mostly(_EPOCH) and column.uniqueness > 0.5 and not column.weight(words.ENTITY)
    if named > 0 and "data" not in column.words[:-1] and not column.mostly(_TIME_OF_DAY):
        return column.mostly(r"\d\D+\d|\d{4}")
    return column.mostly(rf"(?:^|\D){_YEAR}(?:\D|$)") and column.mostly(_FEW_NUMBERS)


def _unreadable(column: Column) -> ConfigError:
    return ConfigError(
        f"{column.sample}, which cannot be read as times; give --time-format a strptime pattern "
        "such as '%d.%m.%Y %H:%M', name another column with --time, or go without with --time ''"
    )
