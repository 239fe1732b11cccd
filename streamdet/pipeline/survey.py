"""Evaluates the whole window at a slide, for a `window` event."""

import numpy as np

from streamdet.core.events import Window
from streamdet.distance.colours import ColouredGrid
from streamdet.distance.grid import SlidingGrid
from streamdet.distance.lattice import MAX_GRID_DIMENSIONS
from streamdet.pipeline.recent import RecentRecords
from streamdet.pipeline.wording import iso_time


class Survey:
    def __init__(self, grid: SlidingGrid, recent: RecentRecords, digest: str) -> None:
        self._grid, self._recent, self._digest = grid, recent, digest
        coloured = grid.dimensions <= MAX_GRID_DIMENSIONS
        self._colours = ColouredGrid(grid.radius, grid.dimensions) if coloured else None
        self.standing = np.empty(0, np.int64)
        self._ids: dict[int, str] = {}  # of the standing outliers, which outlive their records

    def slide(self, arrivals: int, now: int | None) -> Window:
        grid = self._grid
        size = grid.end - grid.start
        needed = grid.threshold.at(size)
        standing = grid.outliers() if size > needed else np.empty(0, np.int64)
        entered = np.setdiff1d(standing, self.standing, assume_unique=True)
        left = np.setdiff1d(self.standing, standing, assume_unique=True)
        entered_ids = self._recent.ids(entered)
        self._ids.update(zip(entered.tolist(), entered_ids, strict=True))
        self.standing = standing
        if self._colours is not None:
            self._colours.update(grid.start, grid.points(grid.start, grid.end), needed)
        return Window(
            time=None if now is None else iso_time(now),
            records=arrivals,
            size=size,
            waiting=arrivals - grid.end,
            needed=needed,
            cells=None if self._colours is None else self._colours.totals(),
            outliers=len(standing),
            entered=entered_ids,
            left=[self._ids.pop(number) for number in left.tolist()],
            config=self._digest,
        )
