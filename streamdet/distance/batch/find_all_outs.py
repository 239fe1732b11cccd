"""Knorr and Ng's cell algorithms: FindAllOutsM for a table in memory, FindAllOutsD for one on disk.

Rows in red and pink cells are inliers. The others, the residents, are compared with each other and
then with the red and pink rows that lie within their reach. The result gives each outlier's
neighbour count, so yellow rows go the way of white ones, and the two need not be told apart.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from streamdet.core.arrays import Bools, Floats, Int32s, Ints
from streamdet.distance.batch.block import Block, block_bytes
from streamdet.distance.batch.suspects import Outliers, Suspects, suspect_bytes
from streamdet.distance.cell_grid import CellGrid, GridFull
from streamdet.distance.colours import YELLOW
from streamdet.storage.paged_table import PagedTable

_ZONES = 64  # a cell notes its pages in one word, so a longer table shares each bit among several
_REACH = 1.26  # radii from a row to the centre of a cell that may hold a neighbour: 1.25, rounded
_BYTES_PER_CELL = 24  # besides the grid's own
_CELLS_AT_ONCE = 4096
_MIN_GRID_BYTES = 1 << 22


class DoesNotFit(Exception):
    def __init__(self, what: str, needs: int) -> None:
        self.what, self.needs = what, needs


def find_all_outs_m(table: PagedTable, radius: float, needed: int, memory: int) -> Outliers:
    rows, dimensions = table.rows, table.dimensions
    held = rows * (8 * dimensions + 8 + block_bytes(dimensions))
    if held > memory:
        raise DoesNotFit("the table", held + rows * _worst_bytes(dimensions) + _MIN_GRID_BYTES)
    points = table.read(0, table.pages)
    grid = CellGrid(radius, dimensions, memory - held, yellow=False)
    cell_of = np.empty(rows, np.int32)
    for start in range(0, rows, table.page_rows):
        page = slice(start, start + table.page_rows)
        cell_of[page] = _add(grid, points[page], table, held)
    resident = _residents(grid, needed, memory - held, held)
    chosen = np.flatnonzero(resident[cell_of])
    suspects = _among_themselves(Suspects.among(chosen, points[chosen]), radius, needed)
    near = _within_reach(grid, ~resident, suspects, radius)
    others = points.take(np.flatnonzero(near[cell_of]), axis=0)
    return _against(suspects, [others], radius, needed).outliers()


def find_all_outs_d(table: PagedTable, radius: float, needed: int, memory: int) -> Outliers:
    """Reads every page, then those of class A, then those of class A and B that are needed."""
    grid, zones = _map_to_cells(table, radius, memory)
    resident = _residents(grid, needed, memory, 0)
    parts = [Suspects.none(table.dimensions)]
    parts += (Suspects.among(*found) for found in _rows_in(table, grid, zones, resident))
    suspects = Suspects.join(parts)
    del parts
    suspects = _among_themselves(suspects, radius, needed)
    near = _within_reach(grid, ~resident, suspects, radius)
    spare = memory - _grid_bytes(grid) - 2 * len(suspects.rows) * suspect_bytes(table.dimensions)
    buffer_rows = spare // (block_bytes(table.dimensions) + 8 * table.dimensions)
    others = (points for _, points in _rows_in(table, grid, zones, near))
    buffers = _buffered(others, buffer_rows - table.page_rows)
    return _against(suspects, buffers, radius, needed).outliers()


def _map_to_cells(table: PagedTable, radius: float, memory: int) -> tuple[CellGrid, Ints]:
    """The grid, and for each of its cells a bit for each zone of pages that has a row in it."""
    grid = CellGrid(radius, table.dimensions, memory * 0.9, yellow=False)
    zones = np.zeros(0, np.int64)
    for page in range(table.pages):
        cell_of = _add(grid, table.read(page), table, 0)
        if len(grid) > len(zones):
            zones = np.append(zones, np.zeros(len(grid), np.int64))
        zones[cell_of] |= _zone(table, page)
    return grid, zones[: len(grid)]


def _zone(table: PagedTable, page: int) -> np.int64:
    return np.int64(1) << page * _ZONES // table.pages


def _rows_in(
    table: PagedTable, grid: CellGrid, zones: Ints, cells: Bools
) -> Iterator[tuple[Ints, Floats]]:
    """The rows and points in these cells, from only the pages that may hold one."""
    wanted = np.bitwise_or.reduce(zones[cells])
    for page in range(table.pages):
        if wanted & _zone(table, page):
            points = table.read(page)
            chosen = np.flatnonzero(cells.take(grid.look_up(points)))
            yield page * table.page_rows + chosen, points.take(chosen, axis=0)


def _residents(grid: CellGrid, needed: int, memory: int, held: int) -> Bools:
    """Which cells are white or yellow."""
    grid.colour(needed)
    _, counts, colours = grid.cells()
    resident = colours >= YELLOW
    needs = _grid_bytes(grid) + int(counts[resident].sum()) * _resident_bytes(grid.dimensions)
    if needs > memory:
        raise DoesNotFit("the rows of the white and yellow cells", held + needs)
    return resident


def _among_themselves(suspects: Suspects, radius: float, needed: int) -> Suspects:
    Block(suspects.points, radius, needed + 1).count(suspects.points, suspects.counts, own=True)
    return suspects.only(suspects.counts <= needed)


def _within_reach(grid: CellGrid, cells: Bools, suspects: Suspects, radius: float) -> Bools:
    """Those of these cells that may hold a neighbour of a suspect."""
    near, block = np.zeros_like(cells), Block(suspects.points, _REACH * radius, 1)
    indices = grid.cells()[0]
    for first in range(0, len(cells), _CELLS_AT_ONCE):
        chosen = first + np.flatnonzero(cells[first : first + _CELLS_AT_ONCE])
        found = np.zeros(len(chosen), np.int64)
        block.count((indices[chosen] + 0.5) * grid.side, found)
        near[chosen] = found > 0
    return near


def _against(suspects: Suspects, buffers: Iterable[Floats], radius: float, needed: int) -> Suspects:
    for points in buffers:
        Block(points, radius, needed + 1).count(suspects.points, suspects.counts)
        suspects = suspects.only(suspects.counts <= needed)
        del points
        if not len(suspects.rows):
            break
    return suspects


def _buffered(parts: Iterable[Floats], least_rows: int) -> Iterator[Floats]:
    held, rows = [], 0
    for part in parts:
        held.append(part)
        rows += len(part)
        if rows >= least_rows:
            held, rows = [np.concatenate(held)], 0
            yield held.pop()
    if held:
        yield np.concatenate(held)


def _add(grid: CellGrid, points: Floats, table: PagedTable, held: int) -> Int32s:
    try:
        return grid.add(points)
    except GridFull:
        needs = held + table.rows * _worst_bytes(table.dimensions) + _MIN_GRID_BYTES
        raise DoesNotFit("the cell table", needs) from None


def _grid_bytes(grid: CellGrid) -> int:
    return grid.nbytes + len(grid) * _BYTES_PER_CELL


def _resident_bytes(dimensions: int) -> int:
    return block_bytes(dimensions) + suspect_bytes(dimensions)


def _worst_bytes(dimensions: int) -> int:
    """For a row that is white, and alone in its cell and tile, in tables that are half empty."""
    return _resident_bytes(dimensions) + 24 * dimensions + 240
