"""Runs the algorithm that is named, or chooses one and says why."""

from typing import Literal, NamedTuple

from streamdet.distance.batch.find_all_outs import DoesNotFit, find_all_outs_d, find_all_outs_m
from streamdet.distance.batch.nested_loop import nested_loop, pages_per_block
from streamdet.distance.batch.suspects import Outliers, in_row_order
from streamdet.distance.cell_grid import CellGrid
from streamdet.distance.colours import YELLOW
from streamdet.distance.lattice import MAX_GRID_DIMENSIONS
from streamdet.storage.paged_table import PagedTable

Algorithm = Literal["auto", "cell", "cell-disk", "nested-loop"]

# In memory, NL's own cells beat the paper's grid above this, and tie with it there.
_CELL_DIMENSIONS = 3
_SAMPLE = 16_384
_MAX_UNDECIDED = 0.1


class Scanned(NamedTuple):
    outliers: Outliers
    algorithm: Algorithm
    why: str


def find_outliers(
    table: PagedTable, radius: float, needed: int, algorithm: Algorithm, memory: int
) -> Scanned:
    """Run `algorithm`, or choose one. Only a cell algorithm that is named raises `DoesNotFit`."""
    if algorithm != "auto":
        return _run(algorithm, "as asked", table, radius, needed, memory)
    if pages_per_block(table, memory) < table.pages:
        return find_on_disk(table, radius, needed, memory)
    if table.dimensions > _CELL_DIMENSIONS:
        algorithm, why = "nested-loop", f"{table.dimensions} columns make too many cells"
    elif not _is_crowded(table, radius, needed):
        algorithm, why = "nested-loop", "counts of cells would leave too many rows undecided"
    else:
        algorithm, why = "cell", "most rows lie in crowded cells"
    return _try(algorithm, f"the table fits in memory, and {why}", table, radius, needed, memory)


def find_on_disk(table: PagedTable, radius: float, needed: int, memory: int) -> Scanned:
    """Run FindAllOutsD if its cells fit, and otherwise NL."""
    if table.dimensions <= MAX_GRID_DIMENSIONS:
        why = "the table is on disk, and its cells and undecided rows fit in memory"
        return _try("cell-disk", why, table, radius, needed, memory)
    why = f"{table.dimensions} columns make too many cells"
    return _run("nested-loop", why, table, radius, needed, memory)


def _try(algorithm: Algorithm, why: str, *problem: *tuple[PagedTable, float, int, int]) -> Scanned:
    try:
        return _run(algorithm, why, *problem)
    except DoesNotFit as error:
        why = f"{algorithm} found no room for {error.what}"
    return _run("nested-loop", why, *problem)


def _run(
    algorithm: Algorithm, why: str, table: PagedTable, radius: float, needed: int, memory: int
) -> Scanned:
    if not table.rows:
        outliers = in_row_order([])
    elif algorithm == "nested-loop":
        outliers = nested_loop(table, radius, needed, pages_per_block(table, memory))
    else:
        find = find_all_outs_m if algorithm == "cell" else find_all_outs_d
        outliers = find(table, radius, needed, memory)
    return Scanned(outliers, algorithm, why)


def _is_crowded(table: PagedTable, radius: float, needed: int) -> bool:
    """Whether, by a sample, nearly all rows lie in red and pink cells."""
    step = max(16, table.rows // _SAMPLE)
    if table.rows < step:
        return False
    grid = CellGrid(radius, table.dimensions, yellow=False)
    grid.add(table.sample(step))
    grid.colour(max(1, round(needed / step)))
    _, counts, colours = grid.cells()
    return bool(counts[colours >= YELLOW].sum() < _MAX_UNDECIDED * counts.sum())
