"""Counts a point's neighbours among the cells, stopping as soon as there are enough."""

from streamdet.core.arrays import Floats
from streamdet.core.hints import natural
from streamdet.core.jit import inline
from streamdet.core.metric import covers, neighbours, squared_gaps
from streamdet.core.simd import LANES, at_most, count_lanes, first_lane, load, splat
from streamdet.distance.cells import FILL, HEAD, WITNESS, WITNESS_RANK, Cells, note_waste, place


@inline
def crowd_witness(
    cells: Cells, cell: int, point: Floats, limit: float, since: int, wanted: int
) -> int:
    """Settle a point by its cell's count alone, if the whole cell lies within its radius.

    Returns a record number, `since` or later, from which on the cell has `wanted` records; or -1.
    """
    district, lane = place(cell)
    if not covers(cells.boxes, district, lane, point, limit):
        return -1
    chain = cells.chains[natural(cell)]
    if chain[WITNESS] < since or chain[WITNESS_RANK] != wanted:
        block, slot = chain[HEAD], chain[FILL] - wanted
        while slot < 0 and block >= 0:
            block, slot = cells.older[block], slot + LANES
        chain[WITNESS] = -1 if block < 0 else cells.blocks[block, len(point), slot]
        chain[WITNESS_RANK] = wanted
    witness: int = chain[WITNESS]
    return witness if witness >= since else -1


@inline
def count_neighbours(
    cells: Cells, home: int, point: Floats, limit: float, since: int, until: int, wanted: int
) -> tuple[int, int]:
    """Count the neighbours numbered [since, until), from the point's own cell outwards.

    Returns the count, which is complete if it is below `wanted`, and the oldest one counted.
    """
    home_district, home_lane = place(home)
    found, oldest = 0, until
    if cells.boxes[home_district, 2 * natural(len(point)), home_lane] >= since:
        found, oldest = _count_in_cell(cells, home, point, limit, since, until, wanted)
        if found >= wanted:
            return found, oldest
    district, region, districts = home_district, -1, 0
    while True:
        near = _within_reach(cells.boxes, district, point, limit, since)
        if district == home_district:
            near &= ~(1 << home_lane)
        while near:
            cell = district * LANES + first_lane(near)
            near &= near - 1
            more, older = _count_in_cell(cells, cell, point, limit, since, until, wanted - found)
            found, oldest = found + more, min(oldest, older)
            if found >= wanted:
                return found, oldest
        while not districts:
            region += 1
            if region == len(cells.districts):
                return found, oldest
            districts = _within_reach(cells.districts, region, point, limit, since)
            if region == home_district // LANES:
                districts &= ~(1 << home_district % LANES)
        district = region * LANES + first_lane(districts)
        districts &= districts - 1


@inline
def _within_reach(boxes: Floats, block: int, point: Floats, limit: float, since: int) -> int:
    """The boxes of a block that may hold a neighbour numbered `since` or later."""
    recent: int = at_most(splat(since), load(boxes, (block, 2 * len(point), 0)))
    if recent:
        recent &= at_most(squared_gaps(boxes, block, point), splat(limit))
    return recent


@inline
def _count_in_cell(
    cells: Cells, cell: int, point: Floats, limit: float, since: int, until: int, wanted: int
) -> tuple[int, int]:
    blocks, numbers = cells.blocks, natural(len(point))
    found, oldest, read = 0, float(until), 0
    block = cells.chains[natural(cell), HEAD]
    while block >= 0:
        first = blocks[block, numbers, 0]
        read += 1
        if first < until:
            held = load(blocks, (block, numbers, 0))
            hits = at_most(splat(since), held) & at_most(held, splat(until - 1))
            hits &= neighbours(blocks, block, point, limit)
            found += count_lanes(hits)
            earliest = blocks[block, numbers, first_lane(hits) & (LANES - 1)]
            oldest = earliest if hits else oldest
            if found >= wanted or first <= since:
                break
        block = cells.older[block]
    note_waste(cells, read - found // 8)
    return found, int(oldest)
