"""Quantities in a config: a number of records, a duration such as "1h30m", a size or a rate."""

import math
import re
from fractions import Fraction
from typing import NamedTuple

from streamdet.core.batch import DAY, SECOND
from streamdet.core.errors import ConfigError, quote
from streamdet.sinks.spec import SinkConfig
from streamdet.sinks.storm import Rate

MAX_RECORDS = 1_000_000_000
MIN_MEMORY = 1 << 20
_MAX_DAYS = 36_500
_UNITS = {"ms": 1000, "s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND, "d": DAY, "w": 7 * DAY}
_TERM = re.compile(r" *([0-9]{1,12}(?:\.[0-9]{1,9})?) *(ms|[smhdw]) *")


class Span(NamedTuple):
    """A length in records or in microseconds."""

    records: int = 0
    microseconds: int = 0


def parse_span(key: str, value: int | str, *, zero: bool = False) -> Span:
    if isinstance(value, int):
        if not (0 if zero else 1) <= value <= MAX_RECORDS:
            raise ConfigError(f"{key} must be {0 if zero else 1} to {MAX_RECORDS:,} records")
        return Span(records=value)
    if not value or _TERM.sub("", value):
        raise ConfigError(
            f'{key} = {quote(value)} is not a duration; write one such as "90s", "5m", "24h" or '
            '"7d", or a number of records without quotes'
        )
    total = round(sum(Fraction(count) * _UNITS[unit] for count, unit in _TERM.findall(value)))
    if not (0 if zero else 1) <= total <= _MAX_DAYS * DAY:
        raise ConfigError(f"{key} must be above 0 and at most {_MAX_DAYS:,} days")
    return Span(microseconds=total)


def parse_memory(key: str, text: str) -> int:
    """A budget in bytes. MB and MiB both mean 2^20."""
    parts = re.fullmatch(r" *([0-9]{1,15}(?:\.[0-9]{1,9})?) *(?:([kmgt])i?)?b? *", text.lower())
    if not parts:
        raise ConfigError(f"{key} cannot be {quote(text)}; write a size such as 64MB or 2GB")
    size = int(Fraction(parts[1]) * 1024 ** " kmgt".index(parts[2] or " "))
    if size < MIN_MEMORY:
        raise ConfigError(f"{key} {text} is too small; give at least {size_text(MIN_MEMORY)}")
    return size


def size_text(size: float) -> str:
    """Spell a number of bytes, rounded up to whole MB or GB."""
    return f"{math.ceil(size / 2**20)}MB" if size < 2**33 else f"{math.ceil(size / 2**30)}GB"


def rate_of(sink: SinkConfig) -> Rate | None:
    """Webhooks often page people, so theirs is limited unless the config says otherwise."""
    return parse_rate(
        "sink.max_rate", sink.max_rate or ("60/m" if sink.type == "webhook" else "none")
    )


def parse_rate(key: str, text: str) -> Rate | None:
    if text == "none":
        return None
    if not (parts := re.fullmatch(r"([0-9]{1,9})/([0-9]*)(ms|[smhdw])", text)):
        raise ConfigError(
            f'{key} cannot be {quote(text)}; write "60/m", "50/d", "500/2h" or "none"'
        )
    return Rate(int(parts[1]), parse_span(key, f"{parts[2] or 1}{parts[3]}").microseconds)
