"""Brings records into the cells, and judges each against the window that it arrives to."""

from streamdet.core.arrays import Bools, Ints
from streamdet.core.hints import natural
from streamdet.core.jit import inline, kernel
from streamdet.distance.cells import WASTED_READS, Cells, insert, sized_cells
from streamdet.distance.counting import count_neighbours, crowd_witness
from streamdet.distance.records import Records, sized_records
from streamdet.distance.threshold import Threshold, threshold_at


@inline
def _join(cells: Cells, records: Records, base: int, joined: int, end: int) -> int:
    records = sized_records(records)
    cells = sized_cells(cells, records.points.shape[1])
    while joined < end:
        row = natural(joined - base)
        if not insert(cells, records.homes[row], records.points[row], joined):
            break
        joined += 1
    return joined


@kernel
def join(cells: Cells, records: Records, base: int, joined: int, end: int) -> int:
    """Add records [joined, end) to their cells. Returns how far it got before blocks ran out."""
    return _join(cells, records, base, joined, end)


@kernel
def judge_arrivals(
    cells: Cells,
    records: Records,
    base: int,
    joined: int,
    first: int,
    ranges: Ints,
    limit: float,
    threshold: Threshold,
    budget: int,
    flags: Bools,
) -> tuple[int, int]:
    """Clear the `flags` of inliers among the records from `first` on, whose windows are `ranges`.

    Stops early when blocks or the search `budget` run out. Returns how many records were judged,
    and the end of those that have joined.
    """
    records = sized_records(records)
    cells = sized_cells(cells, records.points.shape[1])
    size, needed = -1, 0
    for index in range(len(ranges)):
        if not flags[index]:
            continue
        start, end = ranges[index, 0], ranges[index, 1]
        joined = _join(cells, records, base, max(joined, start), end)
        if joined < end or cells.counters[WASTED_READS] > budget:
            return index, joined
        if end - start != size:
            size, needed = end - start, threshold_at(threshold, end - start)
        row = natural(first + index - base)
        point, home = records.points[row], records.homes[row]
        wanted = needed + (first + index < end)  # once it has joined, it finds itself too
        flags[index] = (
            needed > 0
            and crowd_witness(cells, home, point, limit, start, wanted) < 0
            and count_neighbours(cells, home, point, limit, start, end, wanted)[0] < wanted
        )
    return len(ranges), joined
