"""Owns the arrays of a coloured grid, and grows them."""

import math

import numpy as np

from streamdet.core.arrays import Floats, Int32s, Ints
from streamdet.core.cores import on_all_cores
from streamdet.core.table import HELD, ISSUED, Table, empty_table, per_entry, with_room
from streamdet.distance.colours import (
    COLOUR,
    COLOURS,
    COUNT,
    STALE,
    Grid,
    arrive,
    expire,
    look_up_cells,
    mark_changes,
    recolour,
)
from streamdet.distance.lattice import MARGIN, MAX_RADIUS, MIN_RADIUS
from streamdet.distance.layers import layers_for

_STEP = 8192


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
        self._grid = Grid(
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
            arrive(self._grid, points[done : done + step], self.side, cell_of[done : done + step])
            done += step
        return cell_of

    def remove(self, cell_of: Int32s) -> None:
        expire(self._grid.cells, cell_of)

    def look_up(self, points: Floats) -> Int32s:
        """The cells of points that have been counted in."""
        cell_of = np.empty(len(points), np.int32)

        def work(rows: range) -> None:
            part = slice(rows.start, rows.stop)
            look_up_cells(
                self._grid.cell_keys, self._own_key(), points[part], self.side, cell_of[part]
            )

        on_all_cores(work, range(len(points)), _STEP)
        return cell_of

    def colour(self, needed: int) -> None:
        """Bring the colours up to date with the counts, for M = `needed`."""
        grid, everywhere = self._grid, needed != self._needed

        def work(cells: range) -> None:
            recolour(
                grid._replace(key=self._own_key()), cells.start, cells.stop, needed, everywhere
            )

        mark_changes(grid)
        on_all_cores(work, range(grid.cell_keys.counters[ISSUED]), _STEP // 4)
        grid.tiles[:, STALE], self._needed = False, needed

    def totals(self) -> dict[str, int]:
        """How many cells have each colour."""
        cells = self._grid.cells[: self._grid.cell_keys.counters[ISSUED]]
        totals = np.bincount(cells[:, COLOUR][cells[:, COUNT] > 0], minlength=len(COLOURS))
        return dict(zip(COLOURS, totals.tolist(), strict=True))

    def cells(self) -> tuple[Int32s, Int32s, Int32s]:
        """Each non-empty cell's (d,) index, its count and its colour."""
        grid = self._grid
        dense = len(self) == grid.cell_keys.counters[ISSUED]  # views will do, and take no memory
        held = slice(len(self)) if dense else np.flatnonzero(grid.cells[:, COUNT])
        return grid.cell_keys.keys[held], grid.cells[held, COUNT], grid.cells[held, COLOUR]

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
        self._grid = Grid(cell_keys, cells, tile_keys, tiles, grid.layers, grid.key)


def colour_totals(points: Floats, radius: float, needed: int) -> dict[str, int]:
    """How many of these points' cells have each colour, for M = `needed`."""
    grid = CellGrid(radius, points.shape[1])
    grid.add(points)
    grid.colour(needed)
    return grid.totals()


def _nbytes(table: Table, values: Int32s) -> int:
    return table.buckets.nbytes + table.keys.nbytes + table.released.nbytes + values.nbytes
