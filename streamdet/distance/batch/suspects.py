"""The rows that may yet be outliers, with the neighbours found for them so far."""

from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import Bools, Floats, Ints


class Outliers(NamedTuple):
    rows: Ints  # ascending
    neighbours: Ints


class Suspects(NamedTuple):
    """A row counts itself here, so an inlier needs M + 1."""

    rows: Ints
    points: Floats
    counts: Ints

    @classmethod
    def among(cls, rows: Ints, points: Floats) -> Suspects:
        return cls(rows, points, np.zeros(len(rows), np.int64))

    @classmethod
    def none(cls, dimensions: int) -> Suspects:
        return cls.among(np.empty(0, np.int64), np.empty((0, dimensions)))

    @classmethod
    def join(cls, parts: list[Suspects]) -> Suspects:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def only(self, chosen: Bools) -> Suspects:
        places = np.flatnonzero(chosen)
        return Suspects._make(column.take(places, axis=0) for column in self)

    def outliers(self) -> Outliers:
        """Return the suspects as outliers, once they have met every row."""
        return Outliers(self.rows, self.counts - 1)


def in_row_order(parts: list[Outliers]) -> Outliers:
    nothing = Outliers(*np.empty((2, 0), np.int64))
    rows, neighbours = map(np.concatenate, zip(nothing, *parts, strict=True))
    order = np.argsort(rows, kind="stable")
    return Outliers(rows[order], neighbours[order])


def suspect_bytes(dimensions: int) -> int:
    return 8 * dimensions + 24
