"""The sliding detector: owns the arrays, and decides when to sweep or recut the cells."""

from collections.abc import Callable

import numpy as np

from streamdet.core.arrays import Bools, Floats, Ints
from streamdet.core.cores import on_all_cores
from streamdet.distance.arrivals import join, judge_arrivals
from streamdet.distance.cells import WASTED_READS, empty_cells, sweep
from streamdet.distance.lattice import empty_lattice, rehome, screen_arrivals, slots_for, tally
from streamdet.distance.nearest import Evidence, gather_evidence
from streamdet.distance.partition import fit_partition, locate
from streamdet.distance.records import HOMELESS, UNJUDGED, record_ring, view_records
from streamdet.distance.threshold import Threshold
from streamdet.distance.verdicts import collect_due, judge_due, reopen

# Cells are recut once searches have wasted this many block reads per record of the window. That is
# about what a recut costs, so neither stale cells nor recutting can take most of the time.
_WASTE_PER_RECUT = 2
_MEASURED_AT_ONCE = 400  # records that are worth a thread
_NO_CELLS = empty_cells(0, 0, 1)


class SlidingGrid:
    """Exact distance outliers among a moving range of records. Input is taken as checked."""

    def __init__(
        self, radius: float, threshold: Threshold, dimensions: int, first: int = 0
    ) -> None:
        self.radius, self.dimensions = radius, dimensions
        self.limit = radius * radius
        self.threshold = threshold
        self.start = self.end = first
        self._ring = record_ring(dimensions, first)
        self._records = view_records(self._ring)
        self._lattice = empty_lattice(radius, dimensions, slots_for(0))
        self._located = self._joined = self._counted = self._cut_at = first
        self._proven_for = 0
        self._budget_factor = 1
        self._recut()

    @property
    def arrived(self) -> int:
        return self._ring.end

    def points(self, start: int, end: int) -> Floats:
        """A view of the records numbered [start, end), good until the next `append`."""
        return self._records.points[self._ring.rows(start, end)]

    def points_of(self, numbers: Ints) -> Floats:
        return self._records.points[numbers - self._ring.base]

    def append(self, points: Floats) -> None:
        """Store arrivals. They are nobody's neighbours until the window moves over them."""
        count, ring = len(points), self._ring
        if ring.fits(count):
            row = ring.grow(count, self.start)
        else:
            resizing = ring.must_resize(count, self.start)
            if resizing:
                self._drop_cells()
            row = ring.grow(count, self.start)
            self._records = view_records(ring)
            if resizing:
                self._recut()
        self._records.points[row : row + count] = points
        self._records.homes[row : row + count] = HOMELESS

    def move(self, start: int, end: int) -> None:
        """Make the window the records numbered [start, end). Neither may go back."""
        self.start, self.end = start, end

    def judge(
        self,
        first: int,
        ranges: Ints,
        on_flagged: Callable[[Ints, Ints], None] | None = None,
        *,
        measure_all: bool = False,
    ) -> Bools:
        """Move through `ranges`, judging one record against each, from record `first` on.

        `on_flagged(numbers, ranges)` is called while `evidence` can still explain those records.
        With `measure_all`, it is called for the others too.
        """
        flags = np.empty(len(ranges), np.bool_)
        if self._counted < self.end:
            self._tally()
        self._fit_lattice(int(ranges[-1, 1] - ranges[-1, 0]))
        screen_arrivals(
            self._lattice,
            self._tree,
            self._records,
            self._ring.base,
            self._counted,
            first,
            ranges,
            self.threshold,
            flags,
        )
        self._counted = int(ranges[-1, 1])
        if measure_all:
            flags[:] = True  # so that the cells keep up with each record's window
        done = 0
        while done < len(ranges):
            self._locate()
            count, self._joined = judge_arrivals(
                self._cells,
                self._records,
                self._ring.base,
                self._joined,
                first + done,
                ranges[done:],
                self.limit,
                self.threshold,
                self._budget,
                flags[done:],
            )
            if on_flagged:
                flagged = done + np.flatnonzero(flags[done : done + count] | measure_all)
                if len(flagged):
                    on_flagged(first + flagged, ranges[flagged])
            done += count
            self.move(*ranges[min(done, len(ranges) - 1)].tolist())
            if done < len(ranges):
                self._catch_up()
        return flags

    def outliers(self) -> Ints:
        """The window's outliers, as ascending record numbers."""
        needed = self.threshold.at(self.end - self.start) + 1
        if needed == 1:
            return np.empty(0, np.int64)
        self._tally()
        if needed > self._proven_for:
            rows = self._ring.rows(self.start, self.end)
            reopen(self._records, rows.start, rows.stop, needed)
        self._proven_for = needed
        # Where M follows N, spare neighbours let a proof survive the next few rises.
        wanted = needed + needed // 8 * (needed > self.threshold.least + 1)
        listed = np.empty(self.end - self.start, np.int64)
        base = self._ring.base
        count = collect_due(
            self._lattice, self._records, base, self.start, self.end, needed, listed
        )
        due, flags = listed[:count], np.empty(count, np.bool_)
        done = 0
        while done < count:
            self._catch_up()
            done += judge_due(
                self._cells,
                self._records,
                base,
                self.start,
                self.end,
                self.limit,
                needed,
                wanted,
                self._budget,
                due[done:],
                flags[done:],
            )
        return due[flags]

    def evidence(self, numbers: Ints, ranges: Ints, shown: int) -> Evidence:
        """Measure records against windows that the cells still hold, with `shown` nearest."""
        evidence = Evidence.blank(numbers, ranges, shown)
        most = self.threshold.at(int((ranges[:, 1] - ranges[:, 0]).max(initial=0)))

        def gather(rows: range) -> None:
            part = Evidence._make(column[rows.start : rows.stop] for column in evidence)
            cells = self._cells
            if len(rows) < len(numbers):  # or threads would race to count the waste
                cells = cells._replace(counters=cells.counters.copy())
            scratch = np.empty((max(most, shown), 2))
            gather_evidence(
                cells, self._records, self._ring.base, self.limit, self.threshold, scratch, part
            )

        on_all_cores(gather, range(len(numbers)), _MEASURED_AT_ONCE)
        return evidence

    def standing_evidence(self, numbers: Ints, shown: int) -> Evidence:
        """Measure records against the window as it stands."""
        self._catch_up()
        return self.evidence(numbers, np.tile([self.start, self.end], (len(numbers), 1)), shown)

    def _start_over(self) -> None:
        """Forget all counts, proofs and cells."""
        self._lattice = empty_lattice(self.radius, self.dimensions, len(self._lattice.slots))
        self._records.proof[self._ring.rows(self.start, self.end)] = UNJUDGED
        self._records.weakest[:] = UNJUDGED
        self._counted, self._proven_for = self.start, 0
        self._recut()

    def _fit_lattice(self, size: int) -> None:
        if not slots_for(size) <= len(self._lattice.slots) <= 4 * slots_for(size):
            self._lattice = empty_lattice(self.radius, self.dimensions, slots_for(size))
            self._counted = self.start

    def _tally(self) -> None:
        size = self.end - self.start
        self._fit_lattice(size)
        first = max(self._counted, self.start)
        lap = self.threshold.at(size) + 1
        tally(
            self._lattice,
            self._tree,
            self._records,
            self._ring.base,
            first,
            self.start,
            self.end,
            lap,
        )
        self._counted, self._proven_for = self.end, min(self._proven_for, lap)

    def _catch_up(self) -> None:
        """Bring the cells up to the window, with blocks and search budget to spare."""
        if self._cells.counters[WASTED_READS] > self._budget:
            # If so soon after a recut, the searches are costly whatever the cells.
            soon = self.end - self._cut_at < (self.end - self.start) // 4
            self._budget_factor = (
                self._budget_factor * 2 if soon else max(1, self._budget_factor // 2)
            )
            self._recut()
        while True:
            self._locate()
            joined = max(self._joined, self.start)
            self._joined = join(self._cells, self._records, self._ring.base, joined, self.end)
            if self._joined == self.end:
                return
            free, blocks = sweep(self._cells, self.start), len(self._cells.blocks)
            outgrown = self.end - self.start > 1.25 * self._cut_for + 256
            if outgrown or free < blocks // 10 or self.end - self.start < self._cut_for // 2:
                self._recut()

    def _locate(self) -> None:
        if self._located < self._ring.end:
            rows = self._ring.rows(max(self._located, self.start), self._ring.end)
            locate(self._tree, self._records.points, self._records.homes, rows.start, rows.stop)
            self._located = self._ring.end

    def _drop_cells(self) -> None:
        """Let the blocks go before more memory is taken, which keeps the peak low."""
        self._cells = _NO_CELLS

    def _recut(self) -> None:
        size = self.end - self.start
        self._tree, count = fit_partition(self.points(self.start, self.end), self.limit)
        self._drop_cells()
        self._cells = empty_cells(count, size, self.dimensions)
        rows = self._ring.rows(self.start, self._ring.end)
        rehome(self._lattice, self._tree, self._records, rows.start, rows.stop)
        self._located = self._joined = self.start
        self._cut_at, self._cut_for = self.end, size
        self._budget = _WASTE_PER_RECUT * self._budget_factor * max(size, 1024)
