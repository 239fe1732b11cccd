"""Reads one date, or one zone's name. A column has few different ones, so this may be slow."""

import email.utils
import re
import unicodedata
from collections import defaultdict
from datetime import datetime, timedelta
from functools import cache, lru_cache
lazy import zoneinfo

lazy from babel import Locale

from streamdet.core.formats import TimeFormat

EPOCH, MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_MONTHS = "january february march april may june july august september october november december"
# Not Croatian, which gives other months the names that Czech and Polish use.
_LANGUAGES = "bg ca cs da de el en es et fi fr hu id is it lt lv nb nl pl pt ro ru sk sl sv tr uk"
_LONGEST_FILLER = 3  # letters, as in "3rd" or "3 de marzo"
_OFFSET = re.compile(r"(?:utc|gmt)?([-+])(\d\d?):?([0-5]\d)?(?!\d).*")


@lru_cache(1 << 14)
def read_date(text: str, form: TimeFormat) -> int | None:
    """Microseconds since 1970. A long year in front or a month's name overrules `form`."""
    numbers, words = re.findall(r"[0-9]+", text), re.findall(r"[^\W\d_]+", text)
    if not 2 <= len(numbers) <= 6 or max(map(len, numbers)) > 4:
        return None
    is_long = len(numbers[0]) == 4
    if len(numbers) == 2:
        # The last, since a day of the week may be spelt like a month.
        months = ((word, _month(word, _english())) for word in reversed(words))
        others = ((word, _month(word, _month_names())) for word in reversed(words))
        name, month = next((p for each in (months, others) for p in each if p[1]), ("", 0))
        words = [word for word in words if word != name]
        year, day = (
            numbers if is_long or (form == "year-first" and len(numbers[1]) < 4) else numbers[::-1]
        )
        parts = [str(month), day]
    elif (
        is_long
        or form == "year-first"
        or (form == "iso8601" and re.fullmatch(r"(\d\d-){2}\d\d", text))
    ):
        year, *parts = numbers
    elif form == "iso8601" or len(numbers) > 3:
        return None
    else:
        year, parts = numbers[2], numbers[1::-1] if form == "day-first" else numbers[:2]
    if len(year) not in (2, 4) or not all(map(_says_nothing, words)):
        return None
    if len(numbers) > 2 and re.search(
        rf"\d\W*(?:{'|'.join(m[:3] for m in _MONTHS.split())})", text
    ):
        return None
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
    try:
        return (datetime(century + int(year), *map(int, parts)) - EPOCH) // MICROSECOND  # type: ignore[arg-type]
    except ValueError:
        return None


@lru_cache(1 << 10)
def read_zone(text: str) -> int | str | None:
    """A lower-case zone's minutes east of UTC; or if they vary, its name in the tz database."""
    if offset := _OFFSET.fullmatch(text):
        minutes = int(offset[2]) * 60 + int(offset[3] or 0)
        return None if minutes >= 24 * 60 else minutes * int(f"{offset[1]}1")
    name = re.sub(r"^z\[.*", "z", text).strip("[]() .")
    if name in ("", "uhr", "h", "hrs"):
        return 0
    if not re.fullmatch(r"[a-z][-+\w/]{0,40}", name, re.ASCII):
        return None
    # Email's names first: they settle CST and PST, which are also used in Asia.
    if (mailed := email.utils.parsedate_tz(f"1 Jan 2000 00:00 {name}")) and (
        mailed[9] or name in ("z", "ut", "utc", "gmt")
    ):
        return (mailed[9] or 0) // 60
    meanings = _zones().get(name, ())
    return next(iter(meanings)) if len(meanings) == 1 else None


def _says_nothing(word: str) -> bool:
    is_weekday = re.fullmatch("(mon|tues?|wednes|thurs?|fri|satur|sun)(day)?", word)
    return len(word) <= _LONGEST_FILLER or bool(is_weekday) or _unaccented(word) in _weekdays()


def _month(word: str, names: dict[str, set[int]]) -> int:
    """The one month that a word is the name of, or else is short for; or 0."""
    if len(word := _unaccented(word)) < 3:
        return 0
    starting = {month for name in names if name.startswith(word) for month in names[name]}
    shortened = (name for name in names if len(word) == 3 and re.match(".*".join(word), name))
    if names is not _english():  # as Mrz is for März
        starting = starting or {month for name in shortened for month in names[name]}
    months = names.get(word) or starting
    return min(months) if len(months) == 1 else 0


def _unaccented(word: str) -> str:
    letters = unicodedata.normalize("NFKD", word.casefold().replace("\u0131", "i"))
    return "".join(filter(str.isalpha, letters))


@cache
def _english() -> dict[str, set[int]]:
    return {name: {month} for month, name in enumerate(_MONTHS.split(), 1)}


@cache
def _month_names() -> dict[str, set[int]]:
    names = defaultdict[str, set[int]](set)
    for locale in map(Locale, _LANGUAGES.split()):
        for use in ("format", "stand-alone"):
            for width in ("wide", "abbreviated"):
                for month, name in locale.months[use][width].items():
                    names[_unaccented(name)].add(month)
    return dict(names)


@cache
def _weekdays() -> set[str]:
    days = (Locale(each).days["format"]["wide"].values() for each in _LANGUAGES.split())
    return {_unaccented(word) for names in days for name in names for word in name.split("-")}


@cache
def _zones() -> dict[str, set[int | str]]:
    """What each name and abbreviation may stand for."""
    zones = defaultdict[str, set[int | str]](set)
    for name in (name for name in zoneinfo.available_timezones() if "/" in name):
        zones[name.lower()].add(name)
        for month in (1, 7):
            moment = datetime(2024, month, 1, tzinfo=zoneinfo.ZoneInfo(name))
            minutes = (moment.utcoffset() or timedelta()) // timedelta(minutes=1)
            zones[str(moment.tzname()).lower()].add(minutes)
    return zones
