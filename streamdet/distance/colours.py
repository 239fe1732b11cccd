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

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import Floats, Int32s, Ints
from streamdet.core.cores import on_all_cores
from streamdet.core.jit import inline, kernel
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
from streamdet.distance.lattice import MARGIN, MAX_INDEX, MAX_RADIUS, MIN_RADIUS

COLOURS = ("red", "pink", "yellow", "white")
RED, PINK, YELLOW, WHITE = range(4)

MAX_LAYERED_DIMENSIONS = 5  # L2 has 52,147 cells then, and a dozen times more with each further one

_STEP = 8192
_COUNT, _COLOURED_COUNT, _TILE, _COLOUR = range(4)  # a cell's columns
_CHANGED, _STALE = 1, 2  # a tile's, after its count


class Layers(NamedTuple):
    """Offsets from a cell, the closest first. Each layer includes the cell itself."""

    offsets: Ints  # (n, d) all of L1, then the rest of L2
    in_l1: int
    reach: int  # the largest offset
    adjacent: Ints  # (3^d, d)
    complete: bool = True  # if not, L2 is left out, and yellow cells stay white


@cache
def layers_for(dimensions: int, complete: bool = True) -> Layers:
    """The paper's layers, cut to the cells that are certain and those that are possible."""

    def cube(reach: int) -> Ints:
        axes = np.indices((2 * reach + 1,) * dimensions, np.int8).reshape(dimensions, -1)
        return np.ascontiguousarray(axes.T - reach)

    if dimensions > MAX_LAYERED_DIMENSIONS:
        itself = np.zeros((1, dimensions), np.int64)
        return Layers(itself, 1, MAX_INDEX, itself, complete=False)
    reach = math.isqrt(4 * dimensions) + 1
    offsets = cube(reach)
    farthest = ((abs(offsets) + 1) ** 2).sum(axis=1, dtype=np.int16)
    nearest = (np.maximum(abs(offsets) - 1, 0) ** 2).sum(axis=1, dtype=np.int16)
    order = np.argsort(farthest, kind="stable")
    possible = order[nearest[order] <= 4 * dimensions]
    in_l1 = int((farthest <= 4 * dimensions).sum())
    known = offsets[possible if complete else possible[:in_l1]].astype(np.int64)
    return Layers(known, in_l1, reach, cube(1).astype(np.int64), complete)


class _Grid(NamedTuple):
    cell_keys: Table
    cells: Int32s
    tile_keys: Table
    tiles: Int32s
    layers: Layers
    key: Ints  # (d,) room to put a key together


class GridFull(Exception):
    pass


class CellGrid:
    """The counts and colours of the non-empty cells, which are numbered as they appear."""

    def __init__(
        self, radius: float, dimensions: int, room: float = math.inf, *, yellow: bool = True
    ) -> None:
        """`add` raises `GridFull` rather than take more than `room` bytes.

        Telling `yellow` cells from white ones costs the most by far.
        """
        self.dimensions, self._room = dimensions, room
        # Where squares overflow or vanish, no count proves anything: all goes in an outermost cell.
        usable = MIN_RADIUS <= radius <= MAX_RADIUS
        self.side = radius / (2 * math.sqrt(dimensions)) * MARGIN if usable else 0.0
        self._grid = _Grid(
            empty_table(dimensions, word=np.int32),
            np.zeros((0, 4), np.int32),
            empty_table(dimensions, word=np.int32),
            np.zeros((0, 3), np.int32),
            layers_for(dimensions, yellow),
            np.empty(dimensions, np.int64),
        )
        self._needed = 0

    def __len__(self) -> int:
        return int(self._grid.cell_keys.counters[HELD])

    @property
    def nbytes(self) -> int:
        grid = self._grid
        return _nbytes(grid.cell_keys, grid.cells) + _nbytes(grid.tile_keys, grid.tiles)

    def add(self, points: Floats) -> Int32s:
        """Count the points in, and return their cells."""
        cell_of, done = np.empty(len(points), np.int32), 0
        while done < len(points):
            step = min(len(points) - done, _STEP, max(len(self), _STEP // 8))
            self._make_room(step)
            _arrive(self._grid, points[done : done + step], self.side, cell_of[done : done + step])
            done += step
        return cell_of

    def remove(self, cell_of: Int32s) -> None:
        _expire(self._grid.cells, cell_of)

    def look_up(self, points: Floats) -> Int32s:
        """The cells of points that have been counted in."""
        cell_of = np.empty(len(points), np.int32)

        def work(rows: range) -> None:
            part = slice(rows.start, rows.stop)
            _look_up(self._grid.cell_keys, self._own_key(), points[part], self.side, cell_of[part])

        on_all_cores(work, range(len(points)), _STEP)
        return cell_of

    def colour(self, needed: int) -> None:
        """Bring the colours up to date with the counts, for M = `needed`."""
        grid, everywhere = self._grid, needed != self._needed

        def work(cells: range) -> None:
            _recolour(
                grid._replace(key=self._own_key()), cells.start, cells.stop, needed, everywhere
            )

        _mark_changes(grid)
        on_all_cores(work, range(grid.cell_keys.counters[ISSUED]), _STEP // 4)
        grid.tiles[:, _STALE], self._needed = False, needed

    def totals(self) -> dict[str, int]:
        """How many cells have each colour."""
        cells = self._grid.cells[: self._grid.cell_keys.counters[ISSUED]]
        totals = np.bincount(cells[:, _COLOUR][cells[:, _COUNT] > 0], minlength=len(COLOURS))
        return dict(zip(COLOURS, totals.tolist(), strict=True))

    def cells(self) -> tuple[Int32s, Int32s, Int32s]:
        """Each non-empty cell's (d,) index, its count and its colour."""
        grid = self._grid
        dense = len(self) == grid.cell_keys.counters[ISSUED]  # views will do, and take no memory
        held = slice(len(self)) if dense else np.flatnonzero(grid.cells[:, _COUNT])
        return grid.cell_keys.keys[held], grid.cells[held, _COUNT], grid.cells[held, _COLOUR]

    def _own_key(self) -> Ints:
        """Room for a key that shares no cache line with another thread's."""
        return np.empty(self.dimensions + 32, np.int64)[16:-16]

    def _make_room(self, more: int) -> None:
        grid = self._grid
        pairs = (grid.cell_keys, grid.cells), (grid.tile_keys, grid.tiles)
        full = [pair for pair in pairs if pair[0].counters[HELD] + more > len(pair[1])]
        if full and self.nbytes + 2 * sum(_nbytes(*pair) for pair in full) > self._room:
            raise GridFull
        cell_keys, tile_keys = with_room(grid.cell_keys, more), with_room(grid.tile_keys, more)
        cells, tiles = per_entry(grid.cells, cell_keys), per_entry(grid.tiles, tile_keys)
        self._grid = _Grid(cell_keys, cells, tile_keys, tiles, grid.layers, grid.key)


def _nbytes(table: Table, values: Int32s) -> int:
    return table.buckets.nbytes + table.keys.nbytes + table.released.nbytes + values.nbytes


@kernel
def _expire(cells: Int32s, cell_of: Int32s) -> None:
    for cell in cell_of:
        cells[cell, _COUNT] -= 1


@kernel
def _arrive(grid: _Grid, points: Floats, side: float, cell_of: Int32s) -> None:
    key = grid.key
    for row in range(len(points)):
        _set_key(key, points[row], side)
        cell, is_new = claim(grid.cell_keys, key)
        if is_new:
            for axis in range(len(key)):
                key[axis] //= grid.layers.reach
            grid.cells[cell, _TILE] = claim(grid.tile_keys, key)[0]
        grid.cells[cell, _COUNT] += 1
        cell_of[row] = cell


@kernel
def _look_up(cell_keys: Table, key: Ints, points: Floats, side: float, cell_of: Int32s) -> None:
    for row in range(len(points)):
        _set_key(key, points[row], side)
        cell_of[row] = find(cell_keys, key)


@inline
def _set_key(key: Ints, point: Floats, side: float) -> None:
    for axis in range(len(key)):
        index = min(max(np.floor(point[axis] / side), -MAX_INDEX), MAX_INDEX) if side else MAX_INDEX
        key[axis] = index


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
def _recolour(grid: _Grid, first: int, last: int, needed: int, everywhere: bool) -> None:
    cells = grid.cells
    for cell in range(first, last):
        if cells[cell, _COUNT] and (everywhere or grid.tiles[cells[cell, _TILE], _STALE]):
            cells[cell, _COLOUR] = _colour(grid, cell, needed)


@inline
def _colour(grid: _Grid, cell: int, needed: int) -> int:
    layers, bounded = grid.layers, _is_bounded(grid.cell_keys.keys[cell])
    if bounded and grid.cells[cell, _COUNT] > needed:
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
            possible += grid.cells[other, _COUNT]
            if step < layers.in_l1 and bounded and _is_bounded(grid.key):
                certain += grid.cells[other, _COUNT]
                if certain > needed:
                    return PINK
    return YELLOW if layers.complete and possible <= needed else WHITE


@inline
def _colour_by_all_cells(grid: _Grid, cell: int, needed: int) -> int:
    """Yellow or white. Where cells are few, trying each is quicker than looking up all of L2."""
    keys, possible, reach = grid.cell_keys.keys, 0, grid.layers.reach
    for other in range(grid.cell_keys.counters[ISSUED]):
        nearest = 0
        for axis in range(keys.shape[1]):
            gap = min(max(abs(keys[other, axis] - keys[cell, axis]) - 1, 0), reach)
            nearest += gap * gap
        possible += grid.cells[other, _COUNT] * (nearest <= 4 * keys.shape[1])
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
