"""The one neighbour test: squared differences, added in column order, against radius squared.

Rounding never reverses an order, so a bound that repeats the same operations on a box's faces
holds for the rounded sum of every point in the box. No shortcut here needs a margin.

A block is (d + 1, 32): one row per column, then the record numbers. A block of boxes is
(2d + 1, 32): lower faces, upper faces, then the newest record number in each box.
"""

from streamdet.core.arrays import Floats
from streamdet.core.hints import natural
from streamdet.core.jit import inline
from streamdet.core.simd import Lanes, add, at_most, larger, load, multiply, splat, subtract

MAX_DIMENSIONS = 64
_COLUMNS_PER_CHECK = 12


@inline
def squared_distances(blocks: Floats, block: int, point: Floats, limit: float) -> Lanes:
    """From `point` to each record of a block. Sums above `limit` may be left unfinished."""
    total = splat(0.0)
    axis, checkpoint = 0, min(len(point), _COLUMNS_PER_CHECK)
    while True:
        gap = subtract(load(blocks, (block, axis, 0)), splat(point[natural(axis)]))
        total = add(total, multiply(gap, gap))
        axis += 1
        if axis == checkpoint:
            if axis == len(point) or not at_most(total, splat(limit)):
                return total
            checkpoint = min(len(point), axis + _COLUMNS_PER_CHECK)


@inline
def neighbours(blocks: Floats, block: int, point: Floats, limit: float) -> int:
    """The lanes of a block within `limit`, the squared radius, of `point`."""
    mask: int = at_most(squared_distances(blocks, block, point, limit), splat(limit))
    return mask


@inline
def squared_gaps(boxes: Floats, block: int, point: Floats) -> Lanes:
    """From `point` to the nearest spot of each box of a block."""
    dimensions = len(point)
    total = splat(0.0)
    for axis in range(dimensions):
        value = splat(point[axis])
        below = subtract(load(boxes, (block, axis, 0)), value)
        above = subtract(value, load(boxes, (block, dimensions + axis, 0)))
        gap = larger(larger(below, above), splat(0.0))
        total = add(total, multiply(gap, gap))
    return total


@inline
def covered(boxes: Floats, block: int, point: Floats, limit: float) -> int:
    """The boxes of a block in which everything is a neighbour of `point`."""
    dimensions = len(point)
    total = splat(0.0)
    for axis in range(dimensions):
        value = splat(point[axis])
        below = subtract(value, load(boxes, (block, axis, 0)))
        gap = larger(below, subtract(load(boxes, (block, dimensions + axis, 0)), value))
        total = add(total, multiply(gap, gap))
    mask: int = at_most(total, splat(limit))
    return mask


@inline
def squared_gaps_to_box(blocks: Floats, block: int, box: Floats) -> Lanes:
    """From each record of a block to the nearest spot of one box: d lower faces, then d upper."""
    dimensions = natural(len(box)) // 2
    total = splat(0.0)
    for axis in range(dimensions):
        values = load(blocks, (block, axis, 0))
        below = subtract(splat(box[axis]), values)
        above = subtract(values, splat(box[dimensions + axis]))
        gap = larger(larger(below, above), splat(0.0))
        total = add(total, multiply(gap, gap))
    return total


@inline
def squared_gap_between(box: Floats, other: Floats) -> float:
    dimensions, total = natural(len(box)) // 2, 0.0
    for axis in range(dimensions):
        gap = max(box[axis] - other[dimensions + axis], other[axis] - box[dimensions + axis], 0.0)
        total += gap * gap
    return total


@inline
def covers(boxes: Floats, block: int, lane: int, point: Floats, limit: float) -> bool:
    """Whether everything in one box is a neighbour of `point`."""
    dimensions = natural(len(point))
    total = 0.0
    for axis in range(dimensions):
        value = point[axis]
        gap = max(value - boxes[block, axis, lane], boxes[block, dimensions + axis, lane] - value)
        total += gap * gap
    return bool(total <= limit)
