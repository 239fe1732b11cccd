"""Alerts over time, and tuning's curves. Places are percentages of the width and height."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamdet.alerts.text import iso_times
from streamdet.core.arrays import Floats
from streamdet.core.batch import DAY, SECOND
from streamdet.offline.tuning import Trial
from streamdet.web.ticks import Tick, round_ticks

_MAX_BARS = 72
_FIRST_MONDAY = 4 * DAY
_STRAY_LULL = 366 * DAY
_PERIODS = {
    "second": SECOND,
    "10 seconds": 10 * SECOND,
    "minute": 60 * SECOND,
    "10 minutes": 600 * SECOND,
    "hour": 3600 * SECOND,
    "6 hours": DAY // 4,
    "day": DAY,
    "week": 7 * DAY,
    "30 days": 30 * DAY,
    "year": 365 * DAY,
    "century": 36_500 * DAY,
}


class Bar(NamedTuple):
    left: float
    width: float
    height: float
    records: int
    start: str
    end: str


class Rate(NamedTuple):
    period: str
    bars: list[Bar]
    most: int
    first: str
    last: str


class Curves(NamedTuple):
    lines: dict[str, str]  # SVG points, by name
    ticks: list[list[Tick]]
    marks: dict[str, float]


def alert_rate(counts: Mapping[int, int], least: int = 0, now: int | None = None) -> Rate | None:
    """`counts` are by time, which is rounded to the period `least`.

    It runs up to `now`, or else the last alert. Those beyond a lull of a year are taken for strays.
    """
    if not counts:
        return None
    times = np.sort(np.fromiter(counts, np.int64))
    runs = np.split(times, np.flatnonzero(np.diff(times) > _STRAY_LULL) + 1)
    times = max(runs, key=lambda run: sum(map(counts.__getitem__, run.tolist())))
    end = now if now and 0 < now - times[-1] < _STRAY_LULL else int(times[-1])
    fitting = (
        p for p in _PERIODS.items() if p[1] >= least and (end - times[0]) // p[1] < _MAX_BARS
    )
    name, period = next(fitting, ("century", _PERIODS["century"]))
    weights = list(map(counts.__getitem__, times.tolist()))
    origin = _FIRST_MONDAY if name == "week" else 0
    times, end = times - origin, end - origin
    first = min(int(times[0]) // period, end // period - 11)
    heights = np.bincount(times // period - first, weights, end // period - first + 1)
    width, most = 100 / len(heights), int(heights.max())
    length = 10 if period >= DAY else 16 if period >= 60 * SECOND else 19
    starts = [
        time[:length] for time in iso_times((first + np.arange(len(heights) + 1)) * period + origin)
    ]
    bars = [
        Bar(
            round(n * width, 2),
            round(width * 0.8, 2),
            100 * count / most,
            count,
            *starts[n : n + 2],
        )
        for n, count in enumerate(heights.astype(int).tolist())
        if count
    ]
    return Rate(name, bars, most, starts[0], starts[-2])


def trade_off(trials: Sequence[Trial]) -> Curves | None:
    """Precision and recall by radius; without labels, the alerts as a share of the most."""
    radii = np.array([trial.radius for trial in trials])
    if len(radii) < 2:
        return None
    low, high = radii.min(), radii.max()

    def place(values: Floats) -> Floats:
        places: Floats = 100 * np.log(values / low) / np.log(high / low)
        return places

    most = max(trial.alerts for trial in trials) or 1
    series = {"precision": [t.precision for t in trials], "recall": [t.recall for t in trials]}
    if not any(series["recall"]):
        series = {"alerts": [trial.alerts / most for trial in trials]}
    top = most if "alerts" in series else 1
    across = place(radii).round(2).tolist()
    return Curves(
        {
            name: " ".join(
                f"{x},{100 - 100 * y:.2f}" for x, y in zip(across, ys, strict=True) if y is not None
            )
            for name, ys in series.items()
        },
        [round_ticks(low, high, place), round_ticks(0, top, lambda values: 100 * values / top)],
        {
            "chosen" if t.chosen else "now": x
            for x, t in zip(across, trials, strict=True)
            if t.chosen or t.current
        },
    )
