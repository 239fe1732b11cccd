"""The ways in which times, numbers and rows may be written."""

from typing import Literal

TIME_FORMATS = (
    "iso8601",
    "day-first",
    "month-first",
    "year-first",
    "epoch-d",
    "epoch-s",
    "epoch-ms",
    "epoch-us",
    "epoch-ns",
    "spreadsheet",
)
TimeFormat = str  # one of those, or a strptime pattern
Decimal = Literal[".", ",", "plain"]  # "plain" is a point, and no other marks
MIN_CARD_DIGITS = 12
