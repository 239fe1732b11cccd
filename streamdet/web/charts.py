"""Alerts over time, and tuning's curves. Places are percentages of the width and height."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdet.alerts.text import iso_time
from streamdet.core.arrays import Floats, Ints
from streamdet.core.batch import DAY, SECOND
from streamdet.offline.tuning import Trial
from streamdet.web.ticks import Tick, round_ticks

_MAX_BARS = 72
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
    text: str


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


def alert_rate(stream_times: Ints, now: int | None = None) -> Rate | None:
    """Up to `now`, or else the last alert. Alerts beyond a lull of a year are taken for strays."""
    if not len(stream_times):
        return None
    stream_times = np.sort(stream_times)
    stream_times = max(
        np.split(stream_times, np.flatnonzero(np.diff(stream_times) > _STRAY_LULL) + 1), key=len
    )
    end = now if now and 0 < now - stream_times[-1] < _STRAY_LULL else int(stream_times[-1])
    name, period = next(
        (each for each in _PERIODS.items() if (end - stream_times[0]) // each[1] < _MAX_BARS),
        ("century", _PERIODS["century"]),
    )
    first = min(int(stream_times[0]) // period, end // period - 11)
    counts = np.bincount(
        stream_times // period - first, minlength=end // period - first + 1
    ).tolist()
    width, length = 100 / len(counts), 10 if period >= DAY else 16 if period >= 60 * SECOND else 19
    times = [iso_time((first + n) * period)[:length].replace("T", " ") for n in range(len(counts))]
    bars = [
        Bar(
            round(n * width, 2),
            round(width * 0.8, 2),
            100 * count / max(counts),
            f"{time}: {count:,}",
        )
        for n, (time, count) in enumerate(zip(times, counts, strict=True))
        if count
    ]
    return Rate(name, bars, max(counts), times[0], times[-1])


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
