"""The ways in which times and numbers may be written."""

from typing import Literal

TimeFormat = Literal[
    "iso8601",
    "day-first",
    "month-first",
    "epoch-s",
    "epoch-ms",
    "epoch-us",
    "epoch-ns",
    "spreadsheet",
]
Decimal = Literal[".", ",", "plain"]  # "plain" is a point, and no other marks
MIN_CARD_DIGITS = 12
