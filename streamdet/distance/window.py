"""`DistanceWindow`, the sliding detector as Python programs see it."""

import math
from collections.abc import Iterator
from datetime import timedelta

import numpy as np
from numpy.typing import ArrayLike

from streamdet.core.arrays import Bools, Floats, Ints
from streamdet.core.points import as_points, as_times, positive_number, window_limits
from streamdet.core.window_range import WindowRange
from streamdet.distance.grid import SlidingGrid
from streamdet.distance.threshold import checked_threshold

_STEP = 8192  # a larger call is taken in steps, so that memory follows the window and not the call


class DistanceWindow:
    """The records of a sliding window that have fewer than M others within `radius`.

    M is `min_neighbors`, or floor(N * (1 - fraction)) for a window of N records; given both, the
    larger. The window is the last `size` records, or those of the last `duration` seconds, but at
    least `min_records` and at most `max_records`. A record joins it after `delay`: records with
    `size`, seconds with `duration`, or a `timedelta` with either.

    >>> window = DistanceWindow(radius=1.0, min_neighbors=2, size=4)
    >>> window.judge([[0.0], [0.5], [0.9], [7.0]]).tolist()
    [True, True, False, True]
    >>> window.outliers().tolist()
    [3]
    """

    def __init__(
        self,
        radius: float,
        min_neighbors: int | None = None,
        size: int | None = None,
        *,
        fraction: float | None = None,
        duration: float | timedelta | None = None,
        delay: float | timedelta = 0,
        min_records: int = 1000,
        max_records: int = 10_000_000,
    ) -> None:
        self._radius = positive_number("radius", radius)
        self._range = WindowRange(window_limits(size, duration, delay, min_records, max_records))
        self._threshold = checked_threshold(min_neighbors, fraction, self._range.limits.max_records)
        self._grid: SlidingGrid | None = None
        self._dimensions: int | None = None
        self._latest = -math.inf

    def __len__(self) -> int:
        """N, the number of records that have joined and not expired."""
        return self._range.end - self._range.start

    def extend(self, points: ArrayLike, times: ArrayLike | None = None) -> None:
        """Append (n, d) `points` and expire the oldest. `times` are seconds that never fall."""
        for grid, count, seconds in self._arrive(points, times):
            self._range.skip(count, seconds)
            grid.move(self._range.start, self._range.end)

    def judge(self, points: ArrayLike, times: ArrayLike | None = None) -> Bools:
        """As `extend`, and say of each record whether it was an outlier on arrival."""
        flags = [
            grid.judge(grid.arrived - count, self._range.advance(count, seconds))
            for grid, count, seconds in self._arrive(points, times)
        ]
        return flags[0] if len(flags) == 1 else np.concatenate([np.empty(0, np.bool_), *flags])

    def outliers(self) -> Ints:
        """The window's outliers as ascending record numbers, counted from 0 since the start."""
        return self._grid.outliers() if self._grid else np.empty(0, np.int64)

    def _arrive(
        self, points: ArrayLike, times: ArrayLike | None
    ) -> Iterator[tuple[SlidingGrid, int, Floats | None]]:
        """Check everything, and only then store the records, a step at a time."""
        array = as_points(points, self._dimensions)
        seconds = as_times(times, len(array), self._latest) if self._range.timed else None
        for first in range(0, len(array), _STEP):
            if self._grid is None:
                self._dimensions = array.shape[1]
                self._grid = SlidingGrid(self._radius, self._threshold, array.shape[1])
            step = array[first : first + _STEP]
            self._grid.append(step)
            if seconds is None:
                yield self._grid, len(step), None
            else:
                self._latest = seconds[first + len(step) - 1]
                yield self._grid, len(step), seconds[first : first + _STEP]
