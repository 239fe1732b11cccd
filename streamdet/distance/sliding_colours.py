"""The coloured grid, kept up over a sliding window."""

import numpy as np

from streamdet.core.arrays import Floats
from streamdet.core.ring import Ring
from streamdet.distance.cell_grid import CellGrid


class ColouredGrid(CellGrid):
    def __init__(self, radius: float, dimensions: int, first: int = 0) -> None:
        super().__init__(radius, dimensions)
        self._cell_of = Ring(np.empty(0, np.int32), first=first)
        self._start = first

    def update(self, start: int, window: Floats, needed: int) -> None:
        """Follow the window, which is now the records from number `start` on, for M = `needed`."""
        ring, end = self._cell_of, start + len(window)
        self.remove(ring.columns[0][ring.rows(self._start, min(start, ring.end))])
        first = max(start, ring.end)
        ring.grow(end - ring.end, start)
        ring.columns[0][ring.rows(first, end)] = self.add(window[first - start :])
        self.colour(needed)
        self._start = start
