"""Times as people write them, to microseconds since the Unix epoch. Without an offset, UTC."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdet.core.arrays import Bools, Floats, Ints
from streamdet.core.batch import DAY, SECOND
from streamdet.core.formats import TimeFormat
from streamdet.core.texts import text_buffers
from streamdet.sources.numbers import is_numeric, read_numbers
from streamdet.sources.raw import as_text, read_apart
lazy from streamdet.sources.dates import EPOCH, MICROSECOND, read_date, read_zone

NO_TIME = np.iinfo(np.int64).min
CALENDARS = ("iso8601", "day-first", "month-first", "year-first")
_EARLIEST, _LATEST = np.array(["0001-01-01", "9999-12-31T23:59:59.999999"], "M8[us]").view(np.int64)
_EPOCH_UNITS = {"epoch-s": 1e6, "epoch-ms": 1e3, "epoch-us": 1, "epoch-ns": 1e-3, "epoch-d": DAY}
_SPREADSHEET_EPOCH = 25_569  # 1970-01-01, in the days that spreadsheets count
_DAYS_TO_1990 = 7305
_MUCH_LONGER = 5
_ZERO = ord("0")
# What follows the hour: a mark, or a digit with its worth in seconds.
_WITHIN_HOUR: list[str | float] = [":", 600, 60, ":", 10, 1, ".,", *(0.1**n for n in range(1, 10))]
_USUAL = (
    r"^\d{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d|3[01])[T ](?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d"
    r"(?:\.\d{1,6})?(?:Z|[-+]\d\d:\d\d)?$"
)
_COMPACT = r"^((?:19|20)\d\d)([01]\d)([0-3]\d)(?:[tT ]?(\d\d)(\d\d)(?:(\d\d)(\d{3})?)?)?(\D|$)"
# A date, then perhaps a time of day and its zone. C and Java put the year last of all.
_PARTS = (
    r"^(?P<date>.{0,50}?\d)(?:(?P<gap>\D{0,12}[^\d.])(?P<hour>\d\d?)[:.h](?P<minute>\d\d)"
    r"(?:[:.](?P<seconds>\d\d(?:[.,]\d+)?))?[\s\x{202f}]*(?P<half>[ap]\.? ?m\b\.?)?\s*"
    r"(?P<zone>[^\d\s].{0,70}?)??(?P<year> \d{4})?|(?P<rest>\D{0,12}))$"
)


def read_times(column: pa.Array, form: TimeFormat) -> Ints:
    """The column's times, with `NO_TIME` for each that is not one."""
    if _is_temporal(column):
        times = _microseconds(column.cast(pa.timestamp("us"), safe=False))
    elif form in CALENDARS:
        times = read_apart(as_text(column), _USUAL, _plain_iso, partial(_read_calendar, form=form))
    elif "%" in form:
        times = _each_distinct(as_text(column), partial(_read_by_pattern, pattern=form))
    else:
        numbers = read_numbers(column, ".")
        with np.errstate(over="ignore"):
            if form == "spreadsheet":
                counts = np.rint((numbers - _SPREADSHEET_EPOCH) * 86_400) * SECOND
            else:
                counts = np.rint(numbers * _EPOCH_UNITS[form])
        times = np.where(abs(counts) < 1e18, counts, NO_TIME).astype(np.int64)
    return np.where((times >= _EARLIEST) & (times <= _LATEST), times, NO_TIME)


def time_readings(column: pa.Array) -> dict[TimeFormat, Ints]:
    """The formats that read the most of a column, and what each makes of it."""
    if _is_temporal(column) or (not is_numeric(column) and _plain_iso(as_text(column)) is not None):
        return {"iso8601": read_times(column, "iso8601")} if column.null_count < len(column) else {}
    parts = _parts_of(as_text(column))
    readings = {form: _assemble(parts, form) for form in CALENDARS}
    numbers = (
        read_numbers(column, ".") if _count(readings["day-first"]) < len(column) else np.empty(0)
    )
    if len(numbers := abs(numbers[np.isfinite(numbers)])) > _count(readings["iso8601"]):
        # Each unit is taken up to the year 5000 or so, where the next begins in 1973.
        forms = [list(_EPOCH_UNITS)[np.searchsorted([1e11, 1e14, 1e17], np.median(numbers))]]
        if numbers.min() > _DAYS_TO_1990 and numbers.max() < 3 * _SPREADSHEET_EPOCH:
            forms.insert(0, "spreadsheet" if numbers.min() > _SPREADSHEET_EPOCH else "epoch-d")
        readings |= {form: read_times(column, form) for form in forms}
    readings = _without_the_unlikely(readings)
    most = max(map(_count, readings.values()))
    best = {form: times for form, times in readings.items() if _count(times) == most > 0}
    if "iso8601" in best:  # a form that only repeats it adds nothing
        return {f: t for f, t in best.items() if f == "iso8601" or (t != best["iso8601"]).any()}
    return best


def _without_the_unlikely(readings: dict[TimeFormat, Ints]) -> dict[TimeFormat, Ints]:
    """Of 26/04/13, either end may be the year; but the wrong one spreads weeks over decades."""
    most = max(map(_count, readings.values()))
    if not most or _count(readings["year-first"]) < 0.9 * most:
        return readings
    spans = {
        form: np.ptp(np.quantile(times[times != NO_TIME], [0.05, 0.95], method="nearest"))
        for form, times in readings.items()
        if _count(times) >= 0.9 * most
    }
    own = spans["year-first"]
    is_named = "iso8601" in spans and (readings["iso8601"] == readings["day-first"]).all()
    if is_named or min(spans.values()) * _MUCH_LONGER < own:
        return {form: times for form, times in readings.items() if form != "year-first"}
    return {form: readings[form] for form, span in spans.items() if span <= own * _MUCH_LONGER}


def _count(times: Ints) -> int:
    return int(np.count_nonzero(times != NO_TIME))


def _is_temporal(column: pa.Array) -> bool:
    return bool(pa.types.is_timestamp(column.type) or pa.types.is_date(column.type))


def _microseconds(column: pa.Array) -> Ints:
    times: Ints = column.to_numpy(zero_copy_only=False).view(np.int64)
    return times


def _plain_iso(text: pa.StringArray) -> Ints | None:
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            text[:16].cast(kind)  # Arrow is slow to give up on a whole column
            return _microseconds(text.cast(kind))
        except pa.ArrowInvalid:
            continue
    return None


def _each_distinct(texts: pa.StringArray, read: Callable[[str], int | None]) -> Ints:
    coded = texts.fill_null("").dictionary_encode()
    values = [NO_TIME if each is None else each for each in map(read, coded.dictionary.to_pylist())]
    return np.array(values, np.int64).take(np.asarray(coded.indices))


def _read_by_pattern(text: str, pattern: str) -> int | None:
    try:
        moment = datetime.strptime(text.strip(), pattern)
    except ValueError:
        return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH.replace(tzinfo=UTC)) // MICROSECOND


class _Parts(NamedTuple):
    """A column's distinct values, taken apart."""

    dates: pa.StringArray
    clocks: Ints  # microseconds to add to the date; NO_TIME if the rest cannot be read
    zones: dict[str, Bools]  # the values in each zone whose offset varies
    places: Ints  # of each row's value among them
    within_hour: Ints  # by row, the microseconds that were taken out first


def _read_calendar(text: pa.StringArray, form: TimeFormat) -> Ints:
    return _assemble(_parts_of(text), form)


def _on_the_hour(text: pa.StringArray) -> tuple[pa.StringArray, Ints]:
    """Zero each value's minutes and seconds, which leaves few different ones; and return those."""
    data, bounds = text_buffers(text)
    data, taken = (
        np.append(data[: bounds[-1]], np.zeros(9, np.uint8)),
        np.zeros(len(text), np.int64),
    )
    colons = np.asarray(pc.find_substring_regex(text, r":[0-5]\d(?::[0-5]\d)?(?:[^:\d]|$)"))
    at = bounds[:-1] + colons
    is_offset = np.isin(data[at - 2], list(b"+-")) | np.isin(data[at - 3], list(b"+-"))
    rows = np.flatnonzero((colons >= 0) & ~is_offset)
    at = at[rows]
    for step in _WITHIN_HOUR:
        expected = step.encode() if isinstance(step, str) else b"0123456789"
        goes_on = (at < bounds[rows + 1]) & np.isin(data[at], list(expected), kind="table")
        rows, at = rows[goes_on], at[goes_on]
        if not isinstance(step, str):
            taken[rows] += (data[at].astype(np.int64) - _ZERO) * round(step * SECOND)
            data[at] = _ZERO
        at += 1
    return pa.StringArray.from_buffers(len(text), *map(pa.py_buffer, (bounds, data))), taken


def _parts_of(text: pa.StringArray) -> _Parts:
    distinct = text.fill_null("").dictionary_encode()
    text = pc.utf8_trim(distinct.dictionary, " \t\r\n\xa0'\"=")
    if pc.match_substring_regex(text, r"^\d{8}").true_count:
        text = pc.replace_substring_regex(text, _COMPACT, r"\1-\2-\3 \4:\5:\6.\7\8")
        text = pc.replace_substring_regex(text, r" ::\.|:?\.(\D|$)", r"\1")  # the parts it lacks
    text, within_hour = _on_the_hour(text)
    hours, rows = text.dictionary_encode(), np.asarray(distinct.indices)
    text = pc.utf8_lower(hours.dictionary)
    found = pc.extract_regex(text, _PARTS)
    parts = {
        field.name: part.fill_null("")
        for field, part in zip(found.type, found.flatten(), strict=True)
    }
    dates = pc.binary_join_element_wise(*(parts[n] for n in ("date", "rest", "year")), "")
    clocks, is_valid = _time_of_day(parts)
    coded, zones = parts["zone"].dictionary_encode(), dict[str, Bools]()
    meanings, codes = list(map(read_zone, coded.dictionary.to_pylist())), np.asarray(coded.indices)
    for code, meaning in enumerate(meanings):
        if isinstance(meaning, str):
            zones[meaning] = zones.get(meaning, False) | (codes == code)
    minutes = np.array([each if isinstance(each, int) else 0 for each in meanings], np.int64)
    is_valid &= np.array([each is not None for each in meanings], np.bool_)[codes]
    clocks = np.where(is_valid, clocks - minutes[codes] * 60 * SECOND, NO_TIME)
    return _Parts(dates, clocks, zones, np.asarray(hours.indices)[rows], within_hour[rows])


def _assemble(parts: _Parts, form: TimeFormat) -> Ints:
    days = _each_distinct(parts.dates, partial(read_date, form=form))
    is_valid = (days != NO_TIME) & (parts.clocks != NO_TIME)
    times = np.where(is_valid, days + parts.clocks, NO_TIME)
    for zone, rows in parts.zones.items():
        local = pa.array(times[rows & is_valid], pa.timestamp("us"))
        zoned = pc.assume_timezone(local, zone, ambiguous="earliest", nonexistent="latest")
        times[rows & is_valid] = _microseconds(zoned)
    times = times.take(parts.places)
    return np.where(times == NO_TIME, NO_TIME, times + parts.within_hour)


def _time_of_day(parts: dict[str, pa.StringArray]) -> tuple[Ints, Bools]:
    hour, minute, seconds = (_number(parts[name]) for name in ("hour", "minute", "seconds"))
    # East Asia puts the half of the day in front.
    halves = pc.binary_join_element_wise(parts["half"], parts["gap"], " ")
    half = _each_distinct(halves, _half_of_day)
    is_valid = (hour < np.where(half == NO_TIME, 24, 13)) & (minute < 60) & (seconds < 61)
    hour = np.where(half == NO_TIME, hour, hour % 12 + np.maximum(half, 0))
    return np.rint(((hour * 60 + minute) * 60 + seconds) * SECOND).astype(np.int64), is_valid


def _half_of_day(text: str) -> int | None:
    """The hours to add on a twelve-hour clock, or None if the text speaks of none."""
    if re.search(r"\bp\.? ?m|下午|午後|오후", text):
        return 12
    return 0 if re.search(r"\ba\.? ?m|上午|午前|오전", text) else None


def _number(part: pa.StringArray) -> Floats:
    digits = pc.if_else(pc.equal(part, ""), "0", pc.replace_substring(part, ",", "."))
    numbers: Floats = digits.cast(pa.float64()).to_numpy()
    return numbers
