"""An entity's payments over time. Places are percentages of the width and height."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import Floats
from streamdet.web.rows import Row
from streamdet.web.ticks import Tick, round_ticks

_MARGIN = 3
_LARGEST = 1e150


class Dot(NamedTuple):
    across: float
    up: float
    row: Row
    is_current: bool


class Timeline(NamedTuple):
    dots: list[Dot]  # those that matter most come last, and so lie on top
    ticks: list[list[Tick]]
    first: str
    last: str


def timeline(rows: Sequence[Row], current: Row | None = None) -> Timeline | None:
    """`rows` are newest first. The axis is linear up to the usual amount, then logarithmic."""
    if current and all(row.address != current.address for row in rows):
        rows = [*rows, current]
    if len(rows := rows[::-1]) < 2:
        return None
    times: Floats = np.arange(len(rows), dtype=np.float64)
    if all(row.time for row in rows):
        times = np.array([str(row.time)[:-1] for row in rows], "M8[us]").astype(np.float64)
    amounts = np.clip([row.amount or 0.0 for row in rows], -_LARGEST, _LARGEST)
    unit = 2 * float(np.median(abs(amounts))) or 1.0
    low, high = min(amounts.min(), 0.0), max(amounts.max(), 0.0)

    def height(values: Floats) -> Floats:
        return _placed(np.arcsinh(values / unit), *np.arcsinh([low / unit, high / unit]))

    places = zip(
        _placed(times, times.min(), times.max()).tolist(), height(amounts).tolist(), strict=True
    )
    dots = [
        Dot(round(x, 2), round(y, 2), row, bool(current and row.address == current.address))
        for (x, y), row in zip(places, rows, strict=True)
    ]
    dots.sort(key=lambda dot: (dot.is_current, dot.row.verdict != "open", dot.row.is_alerted))
    ends = (
        (rows[int(n)].time or "")[:16].replace("T", " ") for n in (times.argmin(), times.argmax())
    )
    return Timeline(dots, [[], round_ticks(low, high, height)], *ends)


def _placed(values: Floats, low: float, high: float) -> Floats:
    shares = (values - low) / (high - low) if high > low else np.full(len(values), 0.5)
    return _MARGIN + shares * (100 - 2 * _MARGIN)
