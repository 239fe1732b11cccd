"""A point's k nearest records among the cells. Of records equally far, the newer comes first."""

from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import Bools, Floats, Ints
from streamdet.core.jit import inline, kernel
from streamdet.core.metric import squared_distances, squared_gaps
from streamdet.core.simd import (
    LANES,
    at_most,
    first_lane,
    keep,
    lane,
    load,
    smaller,
    smallest,
    splat,
)
from streamdet.distance.cells import HEAD, NO_BLOCK, Cells, note_waste, place, sized_cells
from streamdet.distance.records import Records, sized_records
from streamdet.distance.threshold import Threshold, threshold_at

SQUARE, NUMBER = range(2)


class Evidence(NamedTuple):
    """What stands behind the verdicts on n records."""

    numbers: Ints  # (n,)
    ranges: Ints  # (n, 2) the window that each was judged against
    needed: Ints  # (n,) M for that window
    similar: Ints  # (n,) neighbours, counted up to M
    reach: Floats  # (n, 2) the M-th nearest record's squared distance and number
    nearest: Floats  # (n, shown, 2) squared distances and numbers; (inf, -1) where there is none

    @classmethod
    def blank(cls, numbers: Ints, ranges: Ints, shown: int) -> Evidence:
        count = len(numbers)
        needed, similar = np.empty((2, count), np.int64)
        return cls(
            numbers, ranges, needed, similar, np.empty((count, 2)), np.empty((count, shown, 2))
        )

    def only(self, chosen: Bools) -> Evidence:
        return Evidence._make(column[chosen] for column in self)


@kernel
def gather_evidence(
    cells: Cells,
    records: Records,
    base: int,
    limit: float,
    threshold: Threshold,
    scratch: Floats,
    evidence: Evidence,
) -> None:
    """Fill in a blank `evidence`. `scratch` is (k, 2), for the largest M or number shown."""
    records = sized_records(records)
    cells = sized_cells(cells, records.points.shape[1])
    for index, number in enumerate(evidence.numbers):
        since, until = evidence.ranges[index, 0], evidence.ranges[index, 1]
        needed = threshold_at(threshold, until - since)
        ranked = evidence.nearest[index]
        heap = scratch[: max(needed, len(ranked))]
        row = number - base
        find_nearest(cells, records.homes[row], records.points[row], since, until, number, heap)
        _rank_nearest(heap, ranked)
        similar = 0
        for entry in range(len(heap)):
            similar += heap[entry, SQUARE] <= limit
        evidence.needed[index], evidence.similar[index] = needed, min(similar, needed)
        last = heap[0] if needed == len(heap) else ranked[needed - 1]
        evidence.reach[index, SQUARE], evidence.reach[index, NUMBER] = last[SQUARE], last[NUMBER]


@inline
def find_nearest(
    cells: Cells, home: int, point: Floats, since: int, until: int, itself: int, heap: Floats
) -> None:
    """Fill the (k, 2) `heap` with squared distances and record numbers, the farthest in row 0.

    It takes the records numbered [since, until). Rows left over stay at (inf, -1).
    """
    for row in range(len(heap)):
        heap[row, SQUARE], heap[row, NUMBER] = np.inf, -1.0
    home_district, _ = place(home)
    _search_district(cells, home_district, point, since, until, itself, heap)
    for region in range(len(cells.districts)):
        gaps = squared_gaps(cells.districts, region, point)
        left = at_most(splat(since), load(cells.districts, (region, 2 * len(point), 0)))
        while left & at_most(gaps, splat(heap[0, SQUARE])):
            seat = _closest(gaps, left)
            left &= ~(1 << seat)
            if region * LANES + seat != home_district:
                _search_district(cells, region * LANES + seat, point, since, until, itself, heap)


@inline
def _closest(gaps: Floats, among: int) -> int:
    least = smallest(smaller(keep(gaps, among), splat(np.inf)))
    closest: int = first_lane(among & at_most(gaps, splat(least)))
    return closest


@inline
def _search_district(
    cells: Cells, district: int, point: Floats, since: int, until: int, itself: int, heap: Floats
) -> None:
    blocks, numbers = cells.blocks, len(point)
    gaps = squared_gaps(cells.boxes, district, point)
    left = at_most(splat(since), load(cells.boxes, (district, 2 * numbers, 0)))
    while left & at_most(gaps, splat(heap[0, SQUARE])):
        seat = _closest(gaps, left)
        left &= ~(1 << seat)
        block, read = cells.chains[district * LANES + seat, HEAD], 0
        while block != NO_BLOCK:
            read += 1
            squares = squared_distances(blocks, block, point, heap[0, SQUARE])
            held = load(blocks, (block, numbers, 0))
            hits = at_most(splat(since), held) & at_most(held, splat(until - 1))
            hits &= at_most(squares, splat(heap[0, SQUARE]))
            while hits:
                slot = first_lane(hits)
                hits &= hits - 1
                if blocks[block, numbers, slot] != itself:
                    _offer(heap, lane(squares, slot), blocks[block, numbers, slot])
            # The rest of the chain is older and no nearer than the box, which ends a pile early.
            first = blocks[block, numbers, 0]
            if first <= since or not _precedes(lane(gaps, seat), first, heap, 0):
                break
            block = cells.older[block]
        note_waste(cells, read - len(heap) // 8)


@inline
def _precedes(square: float, number: float, heap: Floats, row: int) -> bool:
    tied = (square == heap[row, SQUARE]) & (number > heap[row, NUMBER])
    return bool((square < heap[row, SQUARE]) | tied)


@inline
def _offer(heap: Floats, square: float, number: float) -> None:
    """Replace the heap's farthest record, if this one is nearer."""
    if not _precedes(square, number, heap, 0):
        return
    row = 0
    while 2 * row + 1 < len(heap):
        child = 2 * row + 1
        if child + 1 < len(heap):
            child += _precedes(heap[child, SQUARE], heap[child, NUMBER], heap, child + 1)
        if not _precedes(square, number, heap, child):
            break
        heap[row, SQUARE], heap[row, NUMBER] = heap[child, SQUARE], heap[child, NUMBER]
        row = child
    heap[row, SQUARE], heap[row, NUMBER] = square, number


@inline
def _rank_nearest(heap: Floats, ranked: Floats) -> None:
    """Fill `ranked`, which may be shorter than the heap, with its nearest records in order."""
    for row in range(len(ranked)):
        ranked[row, SQUARE], ranked[row, NUMBER] = np.inf, -1.0
    for source in range(len(heap)):
        square, number = heap[source, SQUARE], heap[source, NUMBER]
        row = len(ranked)
        while row > 0 and _precedes(square, number, ranked, row - 1):
            row -= 1
            if row + 1 < len(ranked):
                ranked[row + 1, SQUARE] = ranked[row, SQUARE]
                ranked[row + 1, NUMBER] = ranked[row, NUMBER]
            ranked[row, SQUARE], ranked[row, NUMBER] = square, number
