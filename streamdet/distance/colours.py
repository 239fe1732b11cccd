"""Knorr and Ng's coloured grid, kept up over a sliding window.

Cells have the side D / (2 sqrt(d)). Any record of a cell's first layer L1 is within D of all its
records, and none beyond its second layer L2 is. A non-empty cell is

- red if it holds more than M records, so none is an outlier;
- pink if it and L1 do, so none is an outlier;
- yellow if it, L1 and L2 hold at most M, so all are outliers;
- white otherwise: only distances can tell.

Cells are grouped in tiles as wide as L2 reaches, and only those in or next to a tile with a
changed count are coloured again.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import Floats, Int32s, Ints
from streamdet.core.jit import inline, kernel
from streamdet.core.ring import Ring
from streamdet.core.table import (
    ABSENT,
    HELD,
    ISSUED,
    Table,
    claim,
    empty_table,
    find,
    per_entry,
    release,
    with_room,
)
from streamdet.distance.lattice import MARGIN, MAX_INDEX

COLOURS = ("red", "pink", "yellow", "white")
RED, PINK, YELLOW, WHITE = range(4)

_COUNT, _COLOURED_COUNT, _TILE, _COLOUR = range(4)  # a cell's columns
_CHANGED, _STALE = 1, 2  # a tile's, after its count


class Layers(NamedTuple):
    """Offsets from a cell, the closest first. Each layer includes the cell itself."""

    offsets: Ints  # (n, d) all of L1, then the rest of L2
    in_l1: int
    reach: int  # the largest offset
    adjacent: Ints  # (3^d, d)


def layers_for(dimensions: int) -> Layers:
    """The paper's layers, cut to the cells that are certain and those that are possible."""

    def cube(reach: int) -> Ints:
        offsets = np.indices((2 * reach + 1,) * dimensions).reshape(dimensions, -1).T - reach
        return np.ascontiguousarray(offsets)

    reach = math.isqrt(4 * dimensions) + 1
    offsets = cube(reach)
    farthest = ((abs(offsets) + 1) ** 2).sum(axis=1)
    nearest = (np.maximum(abs(offsets) - 1, 0) ** 2).sum(axis=1)
    order = np.argsort(farthest, kind="stable")
    possible = order[nearest[order] <= 4 * dimensions]
    return Layers(offsets[possible], int((farthest <= 4 * dimensions).sum()), reach, cube(1))


class _Grid(NamedTuple):
    cell_keys: Table
    cells: Ints
    tile_keys: Table
    tiles: Ints
    layers: Layers
    key: Ints  # (d,) room to put a key together


class ColouredGrid:
    """The counts and colours of the non-empty cells, in one to four dimensions."""

    def __init__(self, radius: float, dimensions: int, first: int = 0) -> None:
        self.side = radius / (2 * math.sqrt(dimensions)) * MARGIN
        self._grid = _Grid(
            empty_table(dimensions),
            np.zeros((0, 4), np.int64),
            empty_table(dimensions),
            np.zeros((0, 3), np.int64),
            layers_for(dimensions),
            np.empty(dimensions, np.int64),
        )
        self._cell_of = Ring(np.empty(0, np.int32), first=first)
        self._totals = np.zeros(len(COLOURS), np.int64)
        self._start, self._needed = first, 0

    def update(self, start: int, window: Floats, needed: int) -> None:
        """Follow the window, which is now the records from number `start` on, for M = `needed`."""
        ring, end = self._cell_of, start + len(window)
        _expire(self._grid.cells, ring.columns[0][ring.rows(self._start, min(start, ring.end))])
        first = max(start, ring.end)
        ring.grow(end - ring.end, start)
        for step in range(first, end, 8192):
            stop = min(step + 8192, end)
            self._make_room(stop - step)
            arrivals = window[step - start : stop - start]
            _arrive(self._grid, arrivals, self.side, ring.columns[0][ring.rows(step, stop)])
        _mark_changes(self._grid)
        _recolour(self._grid, needed, needed != self._needed, self._totals)
        self._start, self._needed = start, needed

    def totals(self) -> dict[str, int]:
        """How many cells have each colour."""
        return dict(zip(COLOURS, self._totals.tolist(), strict=True))

    def cells(self) -> tuple[Ints, Ints, Ints]:
        """Each non-empty cell's (d,) index, its count and its colour."""
        held = np.flatnonzero(self._grid.cells[:, _COUNT])
        cells = self._grid.cells[held]
        return self._grid.cell_keys.keys[held], cells[:, _COUNT], cells[:, _COLOUR]

    def __len__(self) -> int:
        return int(self._grid.cell_keys.counters[HELD])

    def _make_room(self, more: int) -> None:
        grid = self._grid
        cell_keys, tile_keys = with_room(grid.cell_keys, more), with_room(grid.tile_keys, more)
        cells, tiles = per_entry(grid.cells, cell_keys), per_entry(grid.tiles, tile_keys)
        self._grid = _Grid(cell_keys, cells, tile_keys, tiles, grid.layers, grid.key)


@kernel
def _expire(cells: Ints, cell_of: Int32s) -> None:
    for cell in cell_of:
        cells[cell, _COUNT] -= 1


@kernel
def _arrive(grid: _Grid, points: Floats, side: float, cell_of: Int32s) -> None:
    key = grid.key
    for row in range(len(points)):
        for axis in range(len(key)):
            key[axis] = min(max(np.floor(points[row, axis] / side), -MAX_INDEX), MAX_INDEX)
        cell, is_new = claim(grid.cell_keys, key)
        if is_new:
            for axis in range(len(key)):
                key[axis] //= grid.layers.reach
            grid.cells[cell, _TILE] = claim(grid.tile_keys, key)[0]
        grid.cells[cell, _COUNT] += 1
        cell_of[row] = cell


@kernel
def _mark_changes(grid: _Grid) -> None:
    """Pass net changes on to the tiles, and free the cells and tiles that are empty."""
    cells, tiles = grid.cells, grid.tiles
    for cell in range(grid.cell_keys.counters[ISSUED]):
        change = cells[cell, _COUNT] - cells[cell, _COLOURED_COUNT]
        if change:
            cells[cell, _COLOURED_COUNT] += change
            tiles[cells[cell, _TILE], _COUNT] += change
            tiles[cells[cell, _TILE], _CHANGED] = True
            if not cells[cell, _COUNT]:
                release(grid.cell_keys, cell)
    for tile in range(grid.tile_keys.counters[ISSUED]):
        if tiles[tile, _CHANGED]:
            tiles[tile, _CHANGED] = False
            for offset in grid.layers.adjacent:
                beside = _find_beside(grid.tile_keys, tile, offset, grid.key)
                if beside != ABSENT:
                    tiles[beside, _STALE] = True
            if not tiles[tile, _COUNT]:
                release(grid.tile_keys, tile)


@kernel
def _recolour(grid: _Grid, needed: int, everywhere: bool, totals: Ints) -> None:
    cells = grid.cells
    for colour in range(len(totals)):
        totals[colour] = 0
    for cell in range(grid.cell_keys.counters[ISSUED]):
        if cells[cell, _COUNT]:
            if everywhere or grid.tiles[cells[cell, _TILE], _STALE]:
                cells[cell, _COLOUR] = _colour(grid, cell, needed)
            totals[cells[cell, _COLOUR]] += 1
    for tile in range(grid.tile_keys.counters[ISSUED]):
        grid.tiles[tile, _STALE] = False


@inline
def _colour(grid: _Grid, cell: int, needed: int) -> int:
    layers, bounded = grid.layers, _is_bounded(grid.cell_keys.keys[cell])
    if bounded and grid.cells[cell, _COUNT] > needed:
        return RED
    certain = possible = 0
    for step, offset in enumerate(layers.offsets):
        if step == layers.in_l1 and _count_around(grid, grid.cells[cell, _TILE]) <= needed:
            return YELLOW  # the tiles around hold too few, which spares the walk over L2
        if step >= layers.in_l1 and possible > needed:
            break
        other = _find_beside(grid.cell_keys, cell, offset, grid.key)
        if other != ABSENT:
            possible += grid.cells[other, _COUNT]
            if step < layers.in_l1 and bounded and _is_bounded(grid.key):
                certain += grid.cells[other, _COUNT]
                if certain > needed:
                    return PINK
    return YELLOW if possible <= needed else WHITE


@inline
def _is_bounded(key: Ints) -> bool:
    """The outermost cells hold everything beyond them, so their records may be far apart."""
    farthest = 0
    for index in key:
        farthest = max(farthest, abs(index))
    return farthest < MAX_INDEX


@inline
def _count_around(grid: _Grid, tile: int) -> int:
    count = 0
    for offset in grid.layers.adjacent:
        beside = _find_beside(grid.tile_keys, tile, offset, grid.key)
        if beside != ABSENT:
            count += grid.tiles[beside, _COUNT]
    return count


@inline
def _find_beside(table: Table, entry: int, offset: Ints, key: Ints) -> int:
    for axis in range(len(key)):
        key[axis] = table.keys[entry, axis] + offset[axis]
    return find(table, key)
