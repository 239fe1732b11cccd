"""Local outlier factors, as Python programs see them."""

import math
from datetime import timedelta
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from streamdet.core.arrays import Floats, Ints
from streamdet.core.points import as_points, as_times, whole_number, window_limits
from streamdet.core.window_range import MAX_WINDOW, WindowRange
from streamdet.density.sliding import SlidingLof

Duplicates = Literal["distinct", "textbook"]
MAX_NEIGHBORS = 10_000


def lof_scores(
    points: ArrayLike, neighbors: int = 10, duplicates: Duplicates = "distinct"
) -> Floats:
    """The local outlier factor of each of (n, d) `points`; none if there are too few.

    >>> lof_scores([[0], [10], [10.1], [10.2]], neighbors=2).round(3).tolist()
    [58.625, 0.875, 1.333, 0.875]
    """
    return _over_table(points, neighbors, duplicates).scores()


def top_lof(
    points: ArrayLike, top: int = 30, neighbors: int = 10, duplicates: Duplicates = "distinct"
) -> tuple[Ints, Floats]:
    """The `top` rows by falling score and then by row number, and their scores."""
    count = whole_number("top", top, 1, MAX_WINDOW)
    return _over_table(points, neighbors, duplicates).top(count)


class LofWindow:
    """The records of a sliding window with the highest local outlier factors.

    The window is the last `size` records, or those of the last `duration` seconds, but at least
    `min_records` and at most `max_records`.
    """

    def __init__(
        self,
        neighbors: int = 20,
        top: int = 30,
        size: int | None = None,
        *,
        duration: float | timedelta | None = None,
        duplicates: Duplicates = "distinct",
        min_records: int = 1000,
        max_records: int = 10_000_000,
    ) -> None:
        self._settings = _settings(neighbors, duplicates)
        self._top = whole_number("top", top, 1, MAX_WINDOW)
        self._range = WindowRange(window_limits(size, duration, 0, min_records, max_records))
        if self._range.limits.max_records <= neighbors:
            raise ValueError(f"the window can never hold a record and its {neighbors} neighbours")
        self._lof: SlidingLof | None = None
        self._dimensions: int | None = None
        self._latest = -math.inf
        self._arrivals: list[Floats] = []  # since the last query

    def __len__(self) -> int:
        return self._range.end - self._range.start

    @property
    def pruned(self) -> float:
        """The share of micro-clusters that the last `top` ruled out by their bounds."""
        return self._lof.pruned if self._lof else 0.0

    def extend(self, points: ArrayLike, times: ArrayLike | None = None) -> None:
        """Append (n, d) `points` and expire the oldest. `times` are seconds that never fall."""
        array = as_points(points, self._dimensions)
        seconds = as_times(times, len(array), self._latest) if self._range.timed else None
        if not len(array):
            return
        self._dimensions = array.shape[1]
        self._lof = self._lof or SlidingLof(*self._settings, self._dimensions)
        self._latest = self._latest if seconds is None else seconds[-1]
        self._range.skip(len(array), seconds)
        self._arrivals.append(array.copy())
        if self._range.end - self._lof.locations.end > 2 * len(self) + 10_000:
            self._catch_up(self._lof)

    def top(self) -> tuple[Ints, Floats]:
        """Record numbers, counted from 0 since the start, and their scores, as in `top_lof`."""
        if not self._lof:
            return np.empty(0, np.int64), np.empty(0)
        return self._catch_up(self._lof).top(self._top)

    def scores(self) -> Floats:
        """Of every record in the window, oldest first."""
        return self._catch_up(self._lof).scores() if self._lof else np.empty(0)

    def _catch_up(self, lof: SlidingLof) -> SlidingLof:
        if self._arrivals:
            lof.slide(self._range.start, np.concatenate(self._arrivals))
            self._arrivals = []
        return lof


def lof_bytes(dimensions: int, neighbors: int) -> int:
    """At most what `top_lof` takes per point, the point included."""
    return 64 * dimensions + 24 * neighbors + 320


def _settings(neighbors: int, duplicates: str) -> tuple[int, bool]:
    if duplicates not in ("distinct", "textbook"):
        raise ValueError(f'duplicates must be "distinct" or "textbook", not {duplicates!r}')
    return whole_number("neighbors", neighbors, 1, MAX_NEIGHBORS), duplicates == "textbook"


def _over_table(points: ArrayLike, neighbors: int, duplicates: str) -> SlidingLof:
    settings, array = _settings(neighbors, duplicates), as_points(points)
    lof = SlidingLof(*settings, array.shape[1], sliding=False)
    lof.slide(0, array)
    return lof
