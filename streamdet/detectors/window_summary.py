"""Evaluates the whole window at a slide, for a `window` event."""

import numpy as np
from msgspec.structs import replace

from streamdet.alerts.text import iso_time
from streamdet.core.events import Window
from streamdet.core.records import RecentRecords
from streamdet.distance.grid import SlidingGrid
from streamdet.distance.lattice import MAX_GRID_DIMENSIONS
from streamdet.distance.sliding_colours import ColouredGrid


class Survey:
    def __init__(self, grid: SlidingGrid | None, recent: RecentRecords, digest: str) -> None:
        self._grid, self._recent, self._digest = grid, recent, digest
        self._colours: ColouredGrid | None = None
        self.standing = np.empty(0, np.int64)
        self.ids: dict[int, str] = {}  # of the standing outliers, which outlive their records
        self.last: Window | None = None

    def resume(self, ids: dict[int, str]) -> None:
        self.ids, self.standing = ids, np.array(sorted(ids), np.int64)

    def follow(self, grid: SlidingGrid) -> None:
        """The grid has been rebuilt, and so are the colours."""
        self._grid, self._colours = grid, None

    def slide(self, arrivals: int, start: int, end: int, now: int | None) -> Window:
        grid, size = self._grid, end - start
        needed = grid.threshold.at(size) if grid else 0
        standing = grid.outliers() if grid and size > needed else np.empty(0, np.int64)
        entered = np.setdiff1d(standing, self.standing, assume_unique=True)
        left = np.setdiff1d(self.standing, standing, assume_unique=True)
        entered_ids = self._recent.ids(entered)
        self.ids.update(zip(entered.tolist(), entered_ids, strict=True))
        self.standing = standing
        if grid and grid.dimensions <= MAX_GRID_DIMENSIONS:
            if self._colours is None:
                self._colours = ColouredGrid(grid.radius, grid.dimensions, start)
            self._colours.update(start, grid.points(start, end), needed)
        event = Window(
            time=None if now is None else iso_time(now),
            records=arrivals,
            size=size,
            waiting=arrivals - end,
            needed=needed or None,
            cells=None if self._colours is None else self._colours.totals(),
            outliers=len(standing),
            entered=entered_ids,
            left=[self.ids.pop(number) for number in left.tolist()],
            top=[],
            config=self._digest,
        )
        self.last = replace(event, entered=[], left=[])
        return event
