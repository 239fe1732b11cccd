"""The window's records, stored by cell.

Each cell is a chain of 32-record blocks from newest to oldest, and has a bounding box. Each 32
cells form a district with a box of its own. Searches name the record numbers that they want, so
an expiry costs nothing until `sweep` frees whole blocks.
"""

from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import Floats, Ints
from streamdet.core.hints import natural, shaped
from streamdet.core.jit import inline, kernel
from streamdet.core.simd import (
    LANES,
    at_most,
    keep,
    lane_blocks,
    larger,
    largest,
    load,
    smaller,
    smallest,
    splat,
)

NO_BLOCK = -1
SPARE_BLOCKS = 64
HEAD, FILL, WITNESS, WITNESS_RANK = range(4)
FREE_BLOCK, WASTED_READS = range(2)
_USUAL_CHAIN = 12  # blocks in a cell that fits the data


class Cells(NamedTuple):
    blocks: Floats  # (blocks, d + 1, 32), laid out as `core.metric` describes
    older: Ints  # (blocks,) the next block of a cell's chain, or of the free list
    chains: Ints  # (cells, 4) newest block, records in it, a recent record and its rank by age
    boxes: Floats  # (districts, 2d + 1, 32) one box per cell
    districts: Floats  # (districts / 32, 2d + 1, 32) one box per district
    counters: Ints  # first free block; blocks that searches read in overgrown cells


def empty_cells(count: int, records: int, dimensions: int) -> Cells:
    """`count` cells with room for `records`, however they are spread, and a quarter more."""
    blocks = lane_blocks((records + records // 4) // LANES + count + SPARE_BLOCKS, dimensions + 1)
    blocks[:, dimensions] = -1
    older = np.arange(-1, len(blocks) - 1)
    chains = np.tile(np.array([NO_BLOCK, LANES, -1, 0]), (count, 1))
    boxes = _empty_boxes(count, dimensions)
    districts = _empty_boxes(len(boxes), dimensions)
    return Cells(blocks, older, chains, boxes, districts, np.array([len(blocks) - 1, 0]))


def _empty_boxes(count: int, dimensions: int) -> Floats:
    boxes = lane_blocks(-(-count // LANES), 2 * dimensions + 1)
    boxes[:, :dimensions] = np.inf
    boxes[:, dimensions:] = -np.inf
    return boxes


@inline
def sized_cells(cells: Cells, dimensions: int) -> Cells:
    """The same cells, with their inner sizes known to the compiler."""
    faces = (2 * dimensions + 1, LANES)
    return Cells(
        shaped(cells.blocks, (dimensions + 1, LANES)),
        cells.older,
        shaped(cells.chains, (4,)),
        shaped(cells.boxes, faces),
        shaped(cells.districts, faces),
        cells.counters,
    )


@inline
def insert(cells: Cells, cell: int, point: Floats, number: int) -> bool:
    """Add the newest record to its cell, unless that takes a block and none is free."""
    blocks, chains, boxes = cells.blocks, cells.chains, cells.boxes
    home = natural(cell)
    if chains[home, FILL] == LANES:
        fresh = cells.counters[FREE_BLOCK]
        if fresh == NO_BLOCK:
            return False
        # What a reused block still holds has expired, so no search matches it.
        cells.counters[FREE_BLOCK] = cells.older[fresh]
        cells.older[fresh] = chains[home, HEAD]
        chains[home, HEAD], chains[home, FILL] = fresh, 0
    block, slot = natural(chains[home, HEAD]), natural(chains[home, FILL])
    chains[home, FILL] += 1
    dimensions = natural(len(point))
    district, lane = place(cell)
    region, seat = place(district)
    for axis in range(dimensions):
        value, upper = point[axis], dimensions + axis
        blocks[block, axis, slot] = value
        if value < boxes[district, axis, lane]:
            boxes[district, axis, lane] = value
            cells.districts[region, axis, seat] = min(cells.districts[region, axis, seat], value)
        if value > boxes[district, upper, lane]:
            boxes[district, upper, lane] = value
            cells.districts[region, upper, seat] = max(cells.districts[region, upper, seat], value)
    blocks[block, dimensions, slot] = number
    boxes[district, 2 * dimensions, lane] = number
    cells.districts[region, 2 * dimensions, seat] = number
    return True


@inline
def note_waste(cells: Cells, blocks_read: int) -> None:
    cells.counters[WASTED_READS] += max(0, blocks_read - _USUAL_CHAIN)


@inline
def place(box: int) -> tuple[int, int]:
    """The block and lane of a box."""
    return natural(box) // LANES, box & (LANES - 1)


@kernel
def sweep(cells: Cells, start: int) -> int:
    """Free the blocks with no record from `start` on, shrink the boxes, and count free blocks."""
    dimensions = cells.blocks.shape[1] - 1
    used = 0
    for cell in range(len(cells.chains)):
        used += _trim(cells, cell, start)
        district, lane = place(cell)
        for axis in range(dimensions):
            lows, highs = splat(np.inf), splat(-np.inf)
            block = cells.chains[cell, HEAD]
            while block != NO_BLOCK:
                live = at_most(splat(start), load(cells.blocks, (block, dimensions, 0)))
                values = keep(load(cells.blocks, (block, axis, 0)), live)
                lows, highs = smaller(values, lows), larger(values, highs)
                block = cells.older[block]
            cells.boxes[district, axis, lane] = smallest(lows)
            cells.boxes[district, dimensions + axis, lane] = largest(highs)
    for district in range(len(cells.boxes)):
        region, seat = place(district)
        for face in range(2 * dimensions):
            faces = load(cells.boxes, (district, face, 0))
            outermost = smallest(faces) if face < dimensions else largest(faces)
            cells.districts[region, face, seat] = outermost
    return len(cells.blocks) - used


@inline
def _trim(cells: Cells, cell: int, start: int) -> int:
    """Free the expired end of a chain, and return how many blocks remain."""
    numbers = cells.blocks.shape[1] - 1
    block, newer, kept = cells.chains[cell, HEAD], NO_BLOCK, 0
    while block != NO_BLOCK and at_most(splat(start), load(cells.blocks, (block, numbers, 0))):
        block, newer, kept = cells.older[block], block, kept + 1
    if kept:
        cells.older[newer] = NO_BLOCK
    else:
        cells.chains[cell, HEAD], cells.chains[cell, FILL] = NO_BLOCK, LANES
    while block != NO_BLOCK:
        following = cells.older[block]
        cells.older[block] = cells.counters[FREE_BLOCK]
        cells.counters[FREE_BLOCK] = block
        block = following
    return kept
