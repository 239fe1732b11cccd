"""Times as people write them, to microseconds since the Unix epoch. Without an offset, UTC."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdet.core.arrays import Bools, Ints
from streamdet.core.batch import DAY, SECOND
from streamdet.core.formats import TimeFormat
from streamdet.sources.numbers import is_numeric, read_numbers
from streamdet.sources.raw import as_text, read_apart

NO_TIME = np.iinfo(np.int64).min
_EARLIEST, _LATEST = np.array(["0001-01-01", "9999-12-31T23:59:59.999999"], "M8[us]").view(np.int64)
_EPOCH_UNITS: dict[TimeFormat, float] = {
    "epoch-s": 1e6,
    "epoch-ms": 1e3,
    "epoch-us": 1,
    "epoch-ns": 1e-3,
}
_SPREADSHEET_EPOCH = 25_569  # 1970-01-01, in the days that spreadsheets count
_CALENDARS: tuple[TimeFormat, ...] = ("iso8601", "day-first", "month-first")
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_USUAL = (
    r"^\d{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d|3[01])[T ](?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d"
    r"(?:\.\d{1,6})?(?:Z|[-+]\d\d:\d\d)?$"
)
_COMPACT = r"^((?:19|20)\d\d)([01]\d)([0-3]\d)(?:t?(\d\d)(\d\d)(?:(\d\d)(\d{3})?)?z?)?$"
_PARTS = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<dash>[-/. ]) *"
    r"(?P<second>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+(?P<third>\d{4}|\d{1,2})"
    r"(?:[t, ]+(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<seconds>\d\d(?:[.,]\d+)?))?"
    r" *(?P<half>[ap]m)? *(?:z|utc|gmt)?"
    r"(?:(?P<sign>[-+])(?P<zone_hour>\d\d)(?::?(?P<zone_minute>\d\d))?)?)?$"
)


def read_times(column: pa.Array, form: TimeFormat) -> Ints:
    """The column's times, with `NO_TIME` for each that is not one."""
    if _is_temporal(column):
        times = _microseconds(column.cast(pa.timestamp("us"), safe=False))
    elif form not in _CALENDARS:
        numbers = read_numbers(column, ".")
        with np.errstate(over="ignore"):
            if form == "spreadsheet":
                counts = np.rint((numbers - _SPREADSHEET_EPOCH) * 86_400) * SECOND
            else:
                counts = np.rint(numbers * _EPOCH_UNITS[form])
        times = np.where(abs(counts) < 1e18, counts, NO_TIME).astype(np.int64)
    else:
        times = read_apart(as_text(column), _USUAL, _plain_iso, partial(_read_calendar, form=form))
    return np.where((times >= _EARLIEST) & (times <= _LATEST), times, NO_TIME)


def time_formats(column: pa.Array) -> list[TimeFormat]:
    """The formats that read the most of a column, less those that read it just as another does."""
    if _is_temporal(column) or (not is_numeric(column) and _plain_iso(as_text(column)) is not None):
        return ["iso8601"] if column.null_count < len(column) else []
    forms = list(_CALENDARS)
    numbers = read_numbers(column, ".")
    numbers = abs(numbers[np.isfinite(numbers)])
    readings = {form: read_times(column, form) for form in forms}
    if len(numbers) > np.count_nonzero(readings["iso8601"] != NO_TIME):
        # Each unit is taken up to the year 5000 or so, where the next begins in 1973.
        epoch = list(_EPOCH_UNITS)[np.searchsorted([1e11, 1e14, 1e17], np.median(numbers))]
        readings[epoch] = read_times(column, epoch)
        if numbers.min() > _SPREADSHEET_EPOCH and numbers.max() < 3 * _SPREADSHEET_EPOCH:
            readings["spreadsheet"] = read_times(column, "spreadsheet")
    counts = {form: np.count_nonzero(times != NO_TIME) for form, times in readings.items()}
    best = {
        readings[form].tobytes(): form
        for form in reversed(counts)
        if counts[form] == max(counts.values()) > 0
    }
    return list(reversed(best.values()))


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


def _read_calendar(text: pa.StringArray, form: TimeFormat) -> Ints:
    distinct = text.fill_null("").dictionary_encode()
    text = pc.ascii_lower(pc.utf8_trim_whitespace(distinct.dictionary))
    text = pc.replace_substring_regex(text, _COMPACT, r"\1-\2-\3 \4:\5:\6.\7")
    found = pc.extract_regex(pc.utf8_rtrim(text, ":. "), _PARTS)
    parts = {
        field.name: part.fill_null("")
        for field, part in zip(found.type, found.flatten(), strict=True)
    }
    days, is_day = _days(parts, form)
    offset, is_time = _time_of_day(parts)
    times: Ints = np.where(is_day & is_time, days * DAY + offset, NO_TIME)
    return times.take(np.asarray(distinct.indices))


def _days(parts: dict[str, pa.StringArray], form: TimeFormat) -> tuple[Ints, Bools]:
    """A long year in front, or a month's name, settles the order; else the format does."""
    first, second, third = (_number(parts[name]) for name in ("first", "second", "third"))
    first_name, second_name = _month(parts["first"]), _month(parts["second"])
    first_width, third_width = (pc.utf8_length(parts[end]).to_numpy() for end in ("first", "third"))
    unnamed = (first_name == 0) & (second_name == 0)
    short_iso = _equals(parts["dash"], "-") & (first_width == 2) & (third_width == 2) & unnamed
    year_first = (first_width == 4) & (first_name == 0) | short_iso & (form == "iso8601")
    month_first = (first_name > 0) | unnamed & ~year_first & (form == "month-first")
    year = np.where(year_first, first, third)
    year_width = np.where(year_first, first_width, third_width)
    year = np.where(year_width == 2, year + np.where(year < 69, 2000, 1900), year)
    month = np.where(month_first, first + first_name, second + second_name)
    day = np.select([year_first, month_first], [third, second], first)
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1)
    valid = (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months) & (year_width > 1)
    return days.view(np.int64), valid & (year_first | ~unnamed | (form != "iso8601"))


def _time_of_day(parts: dict[str, pa.StringArray]) -> tuple[Ints, Bools]:
    hour, minute = _number(parts["hour"]), _number(parts["minute"])
    seconds = np.nan_to_num(read_numbers(pc.replace_substring(parts["seconds"], ",", "."), "."))
    twelve_hour = ~_equals(parts["half"], "")
    valid = (hour < np.where(twelve_hour, 13, 24)) & (minute < 60) & (seconds < 61)
    hour = np.where(twelve_hour, hour % 12 + 12 * _equals(parts["half"], "pm"), hour)
    zone = _number(parts["zone_hour"]) * 60 + _number(parts["zone_minute"])
    minutes = hour * 60 + minute - np.where(_equals(parts["sign"], "-"), -zone, zone)
    return minutes * 60 * SECOND + np.rint(seconds * SECOND).astype(np.int64), valid


def _number(part: pa.StringArray) -> Ints:
    numbers: Ints = pc.if_else(pc.ascii_is_decimal(part), part, "0").cast(pa.int64()).to_numpy()
    return numbers


def _month(part: pa.StringArray) -> Ints:
    """1 to 12 for a month's name, else 0."""
    index = pc.index_in(pc.utf8_slice_codeunits(part, 0, 3), pa.array(_MONTHS))
    months: Ints = index.fill_null(-1).to_numpy() + 1
    return months


def _equals(part: pa.StringArray, text: str) -> Bools:
    equal: Bools = pc.equal(part, text).to_numpy(zero_copy_only=False)
    return equal
