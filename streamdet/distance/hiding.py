"""A sliding grid in which some records are nobody's neighbours, though they count in its size."""

from collections.abc import Callable

import numpy as np

from streamdet.core.arrays import LARGEST, Bools, Floats, Ints
from streamdet.distance.grid import SlidingGrid
from streamdet.distance.nearest import NUMBER, SQUARE, Evidence
from streamdet.distance.records import HOMELESS
from streamdet.distance.threshold import Threshold


class HidingGrid(SlidingGrid):
    """A hidden record's point is moved far away, and is put back only to measure that record."""

    def __init__(
        self, radius: float, threshold: Threshold, dimensions: int, first: int = 0
    ) -> None:
        super().__init__(radius, threshold, dimensions, first)
        self._true_points: dict[int, Floats] = {}
        self._is_stale = False

    def set_hidden(self, number: int, *, is_hidden: bool) -> None:
        if not self.start <= number < self.arrived or is_hidden == (number in self._true_points):
            return
        row, points = number - self._ring.base, self._records.points
        if is_hidden:
            self._true_points[number], points[row] = points[row].copy(), -LARGEST
        else:
            points[row] = self._true_points.pop(number)
        self._records.homes[row], self._located = HOMELESS, min(self._located, number)
        self._is_stale |= number < self.end

    def hidden(self) -> Ints:
        """The window's hidden records, as ascending numbers."""
        self._true_points = {n: point for n, point in self._true_points.items() if n >= self.start}
        return np.array(sorted(n for n in self._true_points if n < self.end), np.int64)

    def visible_points(self) -> Floats:
        return np.delete(self.points(self.start, self.end), self.hidden() - self.start, axis=0)

    def points_of(self, numbers: Ints) -> Floats:
        points = super().points_of(numbers)
        for row in self._hidden_among(numbers):
            points[row] = self._true_points[numbers[row]]
        return points

    def judge(
        self,
        first: int,
        ranges: Ints,
        on_flagged: Callable[[Ints, Ints], None] | None = None,
        *,
        measure_all: bool = False,
    ) -> Bools:
        self._refresh()
        return super().judge(first, ranges, on_flagged, measure_all=measure_all)

    def outliers(self) -> Ints:
        self._refresh()
        if not self._true_points or not len(hidden := self.hidden()):
            return super().outliers()
        evidence = self.standing_evidence(hidden, 1)
        own = hidden[evidence.similar < evidence.needed]
        return np.union1d(np.setdiff1d(super().outliers(), hidden), own)

    def standing_evidence(self, numbers: Ints, shown: int) -> Evidence:
        self._refresh()
        return super().standing_evidence(numbers, shown)

    def evidence(self, numbers: Ints, ranges: Ints, shown: int) -> Evidence:
        if not self._true_points:
            return super().evidence(numbers, ranges, shown)
        own = numbers[self._hidden_among(numbers)]
        # The cells hold copies of the points, so no other record sees these.
        self._records.points[own - self._ring.base] = self.points_of(own)
        evidence = super().evidence(numbers, ranges, shown)
        self._records.points[own - self._ring.base] = -LARGEST
        if np.isinf(evidence.reach[:, SQUARE]).any() or np.isinf(evidence.nearest).any():
            self._strike_hidden(evidence)
        return evidence

    def _strike_hidden(self, evidence: Evidence) -> None:
        """Where too few others are left, hidden records have been found in their place."""
        hidden = np.array(sorted(self._true_points))
        nearest, (starts, ends) = evidence.nearest[:, :, NUMBER], evidence.ranges.T
        nearest[np.isin(nearest, hidden)] = -1
        counts_itself = (evidence.numbers < ends) & ~np.isin(evidence.numbers, hidden)
        others = ends - starts - hidden.searchsorted(ends) + hidden.searchsorted(starts)
        evidence.reach[others - counts_itself < evidence.needed, NUMBER] = -1

    def _hidden_among(self, numbers: Ints) -> list[int]:
        if not self._true_points:
            return []
        return [row for row, number in enumerate(numbers.tolist()) if number in self._true_points]

    def _refresh(self) -> None:
        """Every proof may rest on a point that has moved."""
        if self._is_stale:
            self._is_stale = False
            self.hidden()
            self._start_over()
