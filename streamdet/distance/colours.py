"""Knorr and Ng's coloured grid.

Cells have the side D / (2 sqrt(d)). Any record of a cell's first layer L1 is within D of all its
records, and none beyond its second layer L2 is. A non-empty cell is

- red if it holds more than M records, so none is an outlier;
- pink if it and L1 do, so none is an outlier;
- yellow if it, L1 and L2 hold at most M, so all are outliers;
- white otherwise: only distances can tell.

Cells are grouped in tiles as wide as L2 reaches, and only those in or next to a tile with a
changed count are coloured again.
"""

from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import Floats, Int32s, Ints
from streamdet.core.jit import inline, kernel
from streamdet.core.table import ABSENT, ISSUED, Table, claim, find, release
from streamdet.distance.lattice import MAX_INDEX
from streamdet.distance.layers import Layers

COLOURS = ("red", "pink", "yellow", "white")
RED, PINK, YELLOW, WHITE = range(4)

COUNT, _COLOURED_COUNT, _TILE, COLOUR = range(4)  # a cell's columns
_CHANGED, STALE = 1, 2  # a tile's, after its count


class Grid(NamedTuple):
    cell_keys: Table
    cells: Int32s
    tile_keys: Table
    tiles: Int32s
    layers: Layers
    key: Ints  # (d,) room to put a key together


@kernel
def expire(cells: Int32s, cell_of: Int32s) -> None:
    for cell in cell_of:
        cells[cell, COUNT] -= 1


@kernel
def arrive(grid: Grid, points: Floats, side: float, cell_of: Int32s) -> None:
    key = grid.key
    for row in range(len(points)):
        _set_key(key, points[row], side)
        cell, is_new = claim(grid.cell_keys, key)
        if is_new:
            for axis in range(len(key)):
                key[axis] //= grid.layers.reach
            grid.cells[cell, _TILE] = claim(grid.tile_keys, key)[0]
        grid.cells[cell, COUNT] += 1
        cell_of[row] = cell


@kernel
def look_up_cells(
    cell_keys: Table, key: Ints, points: Floats, side: float, cell_of: Int32s
) -> None:
    for row in range(len(points)):
        _set_key(key, points[row], side)
        cell_of[row] = find(cell_keys, key)


@inline
def _set_key(key: Ints, point: Floats, side: float) -> None:
    for axis in range(len(key)):
        index = min(max(np.floor(point[axis] / side), -MAX_INDEX), MAX_INDEX) if side else MAX_INDEX
        key[axis] = index


@kernel
def mark_changes(grid: Grid) -> None:
    """Pass net changes on to the tiles, and free the cells and tiles that are empty."""
    cells, tiles = grid.cells, grid.tiles
    for cell in range(grid.cell_keys.counters[ISSUED]):
        change = cells[cell, COUNT] - cells[cell, _COLOURED_COUNT]
        if change:
            cells[cell, _COLOURED_COUNT] += change
            tiles[cells[cell, _TILE], COUNT] += change
            tiles[cells[cell, _TILE], _CHANGED] = True
            if not cells[cell, COUNT]:
                release(grid.cell_keys, cell)
    for tile in range(grid.tile_keys.counters[ISSUED]):
        if tiles[tile, _CHANGED]:
            tiles[tile, _CHANGED] = False
            for offset in grid.layers.adjacent:
                beside = _find_beside(grid.tile_keys, tile, offset, grid.key)
                if beside != ABSENT:
                    tiles[beside, STALE] = True
            if not tiles[tile, COUNT]:
                release(grid.tile_keys, tile)


@kernel
def recolour(grid: Grid, first: int, last: int, needed: int, everywhere: bool) -> None:
    cells = grid.cells
    for cell in range(first, last):
        if cells[cell, COUNT] and (everywhere or grid.tiles[cells[cell, _TILE], STALE]):
            cells[cell, COLOUR] = _colour(grid, cell, needed)


@inline
def _colour(grid: Grid, cell: int, needed: int) -> int:
    layers, bounded = grid.layers, _is_bounded(grid.cell_keys.keys[cell])
    if bounded and grid.cells[cell, COUNT] > needed:
        return RED
    certain = possible = 0
    for step, offset in enumerate(layers.offsets):
        if step == layers.in_l1 and _count_around(grid, grid.cells[cell, _TILE]) <= needed:
            return YELLOW  # the tiles around hold too few, which spares the walk over L2
        if step == layers.in_l1 and grid.cell_keys.counters[ISSUED] < 4 * len(layers.offsets):
            return _colour_by_all_cells(grid, cell, needed)
        if step >= layers.in_l1 and possible > needed:
            break
        other = _find_beside(grid.cell_keys, cell, offset, grid.key)
        if other != ABSENT:
            possible += grid.cells[other, COUNT]
            if step < layers.in_l1 and bounded and _is_bounded(grid.key):
                certain += grid.cells[other, COUNT]
                if certain > needed:
                    return PINK
    return YELLOW if layers.complete and possible <= needed else WHITE


@inline
def _colour_by_all_cells(grid: Grid, cell: int, needed: int) -> int:
    """Yellow or white. Where cells are few, trying each is quicker than looking up all of L2."""
    keys, possible, reach = grid.cell_keys.keys, 0, grid.layers.reach
    for other in range(grid.cell_keys.counters[ISSUED]):
        nearest = 0
        for axis in range(keys.shape[1]):
            gap = min(max(abs(keys[other, axis] - keys[cell, axis]) - 1, 0), reach)
            nearest += gap * gap
        possible += grid.cells[other, COUNT] * (nearest <= 4 * keys.shape[1])
        if possible > needed:
            return WHITE
    return YELLOW


@inline
def _is_bounded(key: Ints) -> bool:
    """The outermost cells hold everything beyond them, so their records may be far apart."""
    farthest = 0
    for index in key:
        farthest = max(farthest, abs(index))
    return farthest < MAX_INDEX


@inline
def _count_around(grid: Grid, tile: int) -> int:
    count = 0
    for offset in grid.layers.adjacent:
        beside = _find_beside(grid.tile_keys, tile, offset, grid.key)
        if beside != ABSENT:
            count += grid.tiles[beside, COUNT]
    return count


@inline
def _find_beside(table: Table, entry: int, offset: Ints, key: Ints) -> int:
    for axis in range(len(key)):
        key[axis] = table.keys[entry, axis] + offset[axis]
    return find(table, key)
