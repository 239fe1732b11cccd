"""Checks the live grid against a batch algorithm, on a copy of the window that is spilled to pages.

Like the LOF detector, it takes its work from an inbox, so the daemon can run it on another thread.
"""

import logging
from collections import deque
from contextlib import closing
from typing import NamedTuple

import numpy as np

from streamdet.alerts.text import iso_time
from streamdet.config.schema import AuditSettings, Config
from streamdet.core.arrays import Floats, Ints
from streamdet.core.errors import StreamdetError
from streamdet.core.events import Audit, Emitted
from streamdet.core.records import RecentRecords
from streamdet.core.ring import Ring
from streamdet.distance.batch.choice import find_on_disk
from streamdet.distance.cell_grid import CellGrid
from streamdet.distance.grid import SlidingGrid
from streamdet.storage.paged_table import SpilledTable, page_rows_for
from streamdet.storage.record_log import PAGE_ROWS

_MAX_LISTED = 100

log = logging.getLogger(__name__)


class Claim(NamedTuple):
    """What the live grid said of the window at one slide."""

    cause: int  # the record
    stream_time: int
    arrivals: int
    start: int
    outliers: Ints
    cells: dict[str, int] | None


class _Case(NamedTuple):
    claim: Claim
    points: Floats
    recent: RecentRecords
    radius: float
    needed: int


class Auditor:
    def __init__(self, config: Config, settings: AuditSettings, first: int) -> None:
        self._every, self._memory = settings.span(config.window), settings.memory_bytes
        self._timed = bool(config.fields.time)
        # Its own copy, so that it also catches points that the grid has spoilt.
        self._points = Ring(np.empty((0, len(config.features))), first=first)
        self._period: int | None = None
        self._inbox: deque[_Case] = deque()
        self._under_way = False
        self.distrusted = False  # the grid must be rebuilt before it judges again
        self.folder: str | None = None  # for the pages; by default the system's

    @property
    def busy(self) -> bool:
        return bool(self._inbox)

    def add(self, points: Floats, keep_from: int) -> None:
        self._points.append(points, keep_from)

    def points(self, start: int, end: int) -> Floats:
        return self._points.columns[0][self._points.rows(start, end)]

    def is_due(self, arrivals: int, stream_time: int) -> bool:
        """At the first slide of each period, or the first after the last audit has ended."""
        return not self._under_way and self._period_of(arrivals, stream_time) != self._period

    def request(self, claim: Claim, end: int, grid: SlidingGrid, recent: RecentRecords) -> None:
        self._period, self._under_way = self._period_of(claim.arrivals, claim.stream_time), True
        points, needed = self.points(claim.start, end).copy(), grid.threshold.at(end - claim.start)
        self._inbox.append(_Case(claim, points, recent.copy(), grid.radius, needed))

    def step(self) -> list[Emitted]:
        case = self._inbox.popleft()
        try:
            return [Emitted(case.claim.cause, case.claim.stream_time, self._check(case))]
        except (StreamdetError, OSError) as error:  # detection matters more than its audit
            log.error("the window could not be audited: %s", error)
            return []

    def accept(self, emitted: list[Emitted]) -> list[Emitted]:
        self._under_way = False
        for _, _, event, *_ in emitted:
            if isinstance(event, Audit) and event.disagreements:
                self.distrusted = True
                log.error("%s. Recent alerts may be wrong; please report this", event.summary)
        return emitted

    def _period_of(self, arrivals: int, stream_time: int) -> int:
        every = self._every
        return arrivals // every.records if every.records else stream_time // every.microseconds

    def _check(self, case: _Case) -> Audit:
        claim, dimensions = case.claim, case.points.shape[1]
        page_rows = min(page_rows_for(self._memory, dimensions), PAGE_ROWS)
        with closing(SpilledTable(dimensions, page_rows, self.folder)) as table:
            table.append(case.points)
            table.seal()
            scanned = find_on_disk(table, case.radius, case.needed, self._memory)
        true = claim.start + scanned.outliers.rows
        missed, spurious = np.setdiff1d(true, claim.outliers), np.setdiff1d(claim.outliers, true)
        miscoloured = _miscoloured(case)
        disagreements = len(missed) + len(spurious) + miscoloured
        verdict = "the live grid agrees"
        if disagreements:
            verdict = (
                f"the live grid missed {len(missed):,}, had {len(spurious):,} too many and was "
                f"off by {miscoloured:,} in its colours, so it is rebuilt"
            )
        return Audit(
            time=iso_time(claim.stream_time) if self._timed else None,
            records=claim.arrivals,
            size=table.rows,
            algorithm=scanned.algorithm,
            pages=table.pages,
            passes=round(table.passes, 3),
            outliers=len(true),
            disagreements=disagreements,
            missed=case.recent.ids(missed[:_MAX_LISTED]),
            spurious=case.recent.ids(spurious[:_MAX_LISTED]),
            summary=f"an audit by {scanned.algorithm} found {len(true):,} outliers among "
            f"{table.rows:,} records; {verdict}",
        )


def _miscoloured(case: _Case) -> int:
    if case.claim.cells is None:
        return 0
    grid = CellGrid(case.radius, case.points.shape[1])
    grid.add(case.points)
    grid.colour(case.needed)
    return sum(abs(count - case.claim.cells[colour]) for colour, count in grid.totals().items())
