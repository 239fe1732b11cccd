"""Counts arrivals in small cubes, whose records are all each other's neighbours.

In few dimensions most records fall into a crowded cube, and cost one key and one counter. Each
cube counts in laps of M + 1 records; while the first record of its last full lap is in the window,
everything in the cube is an inlier. The table is only a shortcut, so it has a fixed size and a
busier cube may take another's slot.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import Bools, Floats, Ints
from streamdet.core.hints import natural, shaped
from streamdet.core.jit import inline, kernel
from streamdet.core.simd import LANES
from streamdet.distance.partition import Partition, home_of
from streamdet.distance.records import HOMELESS, UNJUDGED, Records, sized_records
from streamdet.distance.threshold import Threshold, threshold_at

MAX_GRID_DIMENSIONS = 4
MARGIN = 1 - 2.0**-20  # a cell's side is shortened by this, which outweighs all rounding...
MAX_INDEX = 2**28  # ...up to this cell index
MIN_RADIUS, MAX_RADIUS = 1e-100, 1e100  # and where squares neither underflow nor overflow

_KEY_LOW, _KEY_HIGH, _CREDIT, _COUNT, _LAP_START, _WITNESS, _FULL_LAP, _HOME = range(8)
_MAX_CREDIT = 8
_RECORDS_PER_SLOT = 16


class Lattice(NamedTuple):
    slots: Ints  # (a power of two, 8) the columns above
    cubes_per_unit: float  # 0 where the lattice is of no use


def slots_for(records: int) -> int:
    return max(1024, 1 << (records // _RECORDS_PER_SLOT).bit_length())


def empty_lattice(radius: float, dimensions: int, slots: int) -> Lattice:
    usable = dimensions <= MAX_GRID_DIMENSIONS and MIN_RADIUS <= radius <= MAX_RADIUS
    table = np.full((slots, 8), -1)
    return Lattice(table, math.sqrt(dimensions) / (radius * MARGIN) if usable else 0.0)


@inline
def _key(lattice: Lattice, point: Floats) -> tuple[int, int, int]:
    """A point's slot and the two words of its cube's key; the slot is -1 if it has no cube."""
    if lattice.cubes_per_unit == 0:
        return -1, 0, 0
    low, high, spread = 0, 0, 0
    for axis in range(len(point)):
        index = np.floor(point[axis] * lattice.cubes_per_unit)
        if not abs(index) < MAX_INDEX:
            return -1, 0, 0
        low, high = high, (low << 30) + int(index) + MAX_INDEX
        spread = spread * 0x9E37 + int(index)  # adjacent cubes get different slots
    return natural(spread & (len(lattice.slots) - 1)), low, high


@inline
def _crowded_slot(lattice: Lattice, point: Floats, since: int) -> int:
    """The slot of a point's cube, if it has had a full lap from record `since` on; else -1."""
    slot, low, high = _key(lattice, point)
    if slot < 0:
        return -1
    cube = shaped(lattice.slots, (8,))[slot]
    crowded = (cube[_KEY_LOW] == low) & (cube[_KEY_HIGH] == high) & (cube[_WITNESS] >= since)
    return slot if crowded else -1


@inline
def cube_witness(lattice: Lattice, point: Floats, since: int, wanted: int) -> int:
    """A record from which on a point's cube has `wanted`; -1 if that would be before `since`."""
    slot = _crowded_slot(lattice, point, since)
    if slot < 0:
        return -1
    cube = shaped(lattice.slots, (8,))[slot]
    witness: int = cube[_WITNESS] if cube[_FULL_LAP] + cube[_COUNT] >= wanted else -1
    return witness


@inline
def _count_record(
    lattice: Lattice, tree: Partition, records: Records, row: int, number: int, lap: int
) -> int:
    """Count a record that joins the window, and return its cube's witness or -1."""
    records.proof[row] = records.weakest[row // LANES] = UNJUDGED
    slot, low, high = _key(lattice, records.points[row])
    if slot < 0:
        return -1
    cube = shaped(lattice.slots, (8,))[slot]
    if (cube[_KEY_LOW] != low) | (cube[_KEY_HIGH] != high):
        cube[_CREDIT] -= 1
        if cube[_CREDIT] >= 0:
            return -1
        cube[_KEY_LOW], cube[_KEY_HIGH], cube[_CREDIT] = low, high, 0
        cube[_COUNT], cube[_LAP_START], cube[_WITNESS], cube[_HOME] = 0, number, -1, HOMELESS
    cube[_CREDIT] = min(cube[_CREDIT] + 1, _MAX_CREDIT)
    cube[_COUNT] += 1
    if cube[_COUNT] > lap:
        cube[_WITNESS], cube[_FULL_LAP] = cube[_LAP_START], cube[_COUNT] - 1
        cube[_LAP_START], cube[_COUNT] = number, 1
        if cube[_HOME] == HOMELESS:
            cube[_HOME] = home_of(tree, records.points[row])
    # A whole cube shares one cell, which spares its records the walk down the tree.
    records.homes[row] = records.homes[row] if cube[_HOME] == HOMELESS else cube[_HOME]
    records.support[row] = cube[_FULL_LAP] + cube[_COUNT]
    witness: int = cube[_WITNESS]
    return witness


@kernel
def rehome(lattice: Lattice, tree: Partition, records: Records, first: int, last: int) -> None:
    """The cells are new: move the crowded cubes and their records among rows [first, last)."""
    records = sized_records(records)
    for slot in range(len(lattice.slots)):
        lattice.slots[slot, _HOME] = HOMELESS
    for row in range(natural(first), last):
        records.homes[row] = HOMELESS
        slot = _crowded_slot(lattice, records.points[row], 0)
        if slot >= 0:
            if lattice.slots[slot, _HOME] == HOMELESS:
                lattice.slots[slot, _HOME] = home_of(tree, records.points[row])
            records.homes[row] = lattice.slots[slot, _HOME]


@kernel
def tally(
    lattice: Lattice,
    tree: Partition,
    records: Records,
    base: int,
    first: int,
    start: int,
    end: int,
    lap: int,
) -> None:
    """Count records [first, end) into the window [start, end), with a proof where there is one."""
    records = sized_records(records)
    for number in range(first, end):
        row = natural(number - base)
        witness = _count_record(lattice, tree, records, row, number, lap)
        if (witness >= start) & (records.support[row] >= lap):
            records.proof[row] = witness


@kernel
def screen_arrivals(
    lattice: Lattice,
    tree: Partition,
    records: Records,
    base: int,
    counted: int,
    first: int,
    ranges: Ints,
    threshold: Threshold,
    doubtful: Bools,
) -> None:
    """Count from record `counted` through `ranges`, and mark the arrivals that no cube settles."""
    records = sized_records(records)
    size, wanted = -1, 0
    for index in range(len(ranges)):
        start, end = ranges[index, 0], ranges[index, 1]
        if end - start != size:
            size, wanted = end - start, threshold_at(threshold, end - start) + 1
        for number in range(max(counted, start), end):
            _count_record(lattice, tree, records, natural(number - base), number, wanted)
        counted = end
        point = records.points[natural(first + index - base)]
        doubtful[index] = cube_witness(lattice, point, start, wanted) < 0
