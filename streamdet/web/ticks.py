"""Round values to mark on an axis."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import Floats

_MIN_GAP = 13  # percent of the axis


class Tick(NamedTuple):
    place: float
    text: str


def round_ticks(low: float, high: float, place: Callable[[Floats], Floats]) -> list[Tick]:
    """The roundest values from `low` to `high` that keep clear of each other."""
    if not low < high:
        return []
    top = math.floor(math.log10(max(abs(low), abs(high))))
    powers = 10.0 ** np.arange(top, max(top - 40, -300), -1)
    step = 10.0 ** math.floor(math.log10(high - low))
    candidates = [0.0, *(sign * m * p for m in (1, 5, 2) for p in powers for sign in (1, -1))]
    for fraction in (1, 2, 10):
        first = math.ceil(low / step * fraction)
        candidates += [(first + count) * step / fraction for count in range(10 * fraction)]
    # Next to zero, ever smaller powers would all fall on one spot.
    values = np.array([value for value in candidates if low <= value <= high])
    ticks: list[Tick] = []
    for value, at in zip(values.tolist(), place(values).tolist(), strict=True):
        if all(abs(at - tick.place) >= _MIN_GAP for tick in ticks):
            ticks.append(Tick(round(at, 2), short(value)))
    return ticks


def short(value: float) -> str:
    for size, unit in ((1e15, ""), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.6g}{unit}" if unit else f"{value:.3g}"
    return f"{value:.6g}"
