"""Points in memory, arranged so that the neighbours of others can be counted among them."""

import numpy as np

from streamdet.core.arrays import Floats, Int32s, Ints
from streamdet.core.cores import on_all_cores
from streamdet.core.hints import natural
from streamdet.core.jit import inline, kernel
from streamdet.core.metric import covered, covers, squared_gaps
from streamdet.core.simd import LANES, at_most, first_lane, splat
from streamdet.distance.cells import SPARE_BLOCKS, Cells, empty_cells, insert, place
from streamdet.distance.counting import count_neighbours
from streamdet.distance.nearest import SQUARE, find_nearest
from streamdet.distance.partition import fit_partition, locate
from streamdet.distance.records import HOMELESS

_MIN_SHARE = 20_000  # points that are worth a thread, when each costs a few nanoseconds
_MIN_SEARCHES = 500
_MANY = 400


def block_bytes(dimensions: int) -> int:
    """At most what one point takes while a block is built and searched, the point included."""
    return 25 * dimensions + 48


def empty_block_bytes(dimensions: int) -> int:
    return (SPARE_BLOCKS + 8) * LANES * 8 * (dimensions + 1)


class Block:
    def __init__(self, points: Floats, radius: float, wanted: int) -> None:
        self._limit, self._size, self._wanted = radius * radius, len(points), wanted
        # Many neighbours are best counted a small cell at a time.
        self._tree, count = fit_partition(points, self._limit / (25 if wanted > _MANY else 1))
        self._homes = self._locate(points)
        self._cells = empty_cells(count, len(points), points.shape[1])
        self._sizes = np.zeros(len(self._cells.boxes) * LANES, np.int64)
        _fill(self._cells, points, self._homes, self._sizes)

    def count(self, points: Floats, counts: Ints, *, own: bool = False) -> None:
        """Add each point's neighbours here to `counts`, which stay exact while below `wanted`.

        `own` says that these are the block's own points.
        """
        wanted = self._wanted
        homes = self._homes if own else self._locate(points)
        _count_crowds(self._cells, self._sizes, points, homes, self._limit, wanted, counts)
        rows = np.flatnonzero(counts < wanted)
        rows = self._by_cell(rows, homes)

        def search(part: Ints) -> None:
            cells = self._for_one_thread()
            if wanted > _MANY:
                _count_cells(cells, self._sizes, points, homes, part, self._limit, wanted, counts)
            _search(cells, self._size, points, homes, part, self._limit, wanted, counts)

        on_all_cores(search, rows, max(4, _MIN_SEARCHES * _MANY // max(wanted, _MANY)))

    def squared_reaches(self, points: Floats, rank: int) -> Floats:
        """Each point's squared distance to its `rank`-th nearest here."""
        homes, squares = self._locate(points), np.empty(len(points))

        def search(part: Ints) -> None:
            heap = np.empty((rank, 2))
            _reach(self._for_one_thread(), self._size, points, homes, part, heap, squares)

        on_all_cores(search, self._by_cell(np.arange(len(points)), homes), max(4, 4000 // rank))
        return squares

    def _by_cell(self, rows: Ints, homes: Int32s) -> Ints:
        """For the cache's sake; numpy sorts 16-bit keys in linear time."""
        coarse = homes[rows] >> max(0, len(self._sizes).bit_length() - 16)
        return rows[np.argsort(coarse.astype(np.uint16), kind="stable")]

    def _for_one_thread(self) -> Cells:
        return self._cells._replace(counters=np.zeros(16, np.int64))

    def _locate(self, points: Floats) -> Int32s:
        homes = np.full(len(points), HOMELESS, np.int32)

        def descend(rows: range) -> None:
            tree = self._tree._replace(walkers=np.empty_like(self._tree.walkers))
            locate(tree, points, homes, rows.start, rows.stop)

        on_all_cores(descend, range(len(points)), _MIN_SHARE)
        return homes


@kernel
def _fill(cells: Cells, points: Floats, homes: Int32s, sizes: Ints) -> None:
    for row in range(len(points)):
        insert(cells, homes[row], points[row], row)
        sizes[natural(homes[row])] += 1


@kernel
def _count_crowds(
    cells: Cells,
    sizes: Ints,
    points: Floats,
    homes: Int32s,
    limit: float,
    wanted: int,
    counts: Ints,
) -> None:
    """Settle the points whose own cell has enough, and lies wholly within their radius."""
    for row in range(len(points)):
        home = natural(homes[row])
        district, lane = place(home)
        if counts[row] + sizes[home] >= wanted and covers(
            cells.boxes, district, lane, points[row], limit
        ):
            counts[row] = wanted


@kernel
def _count_cells(
    cells: Cells,
    sizes: Ints,
    points: Floats,
    homes: Int32s,
    rows: Ints,
    limit: float,
    wanted: int,
    counts: Ints,
) -> None:
    """Settle the points that have enough in the cells that lie wholly within their radius."""
    for row in rows:
        point, (home, _) = points[row], place(homes[row])
        found = counts[row] + _in_covered(cells, sizes, home, point, limit)
        for step in range(len(cells.districts)):
            region = (home // LANES + step) % len(cells.districts)
            near = at_most(squared_gaps(cells.districts, region, point), splat(limit))
            while near and found < wanted:
                district = region * LANES + first_lane(near)
                near &= near - 1
                if district != home and district < len(cells.boxes):
                    found += _in_covered(cells, sizes, district, point, limit)
            if found >= wanted:
                counts[row] = wanted
                break


@inline
def _in_covered(cells: Cells, sizes: Ints, district: int, point: Floats, limit: float) -> int:
    inside, found = covered(cells.boxes, district, point, limit), 0
    while inside:
        found += sizes[natural(district * LANES + first_lane(inside))]
        inside &= inside - 1
    return found


@kernel
def _search(
    cells: Cells,
    size: int,
    points: Floats,
    homes: Int32s,
    rows: Ints,
    limit: float,
    wanted: int,
    counts: Ints,
) -> None:
    first = min(size, 0)  # not a literal, for which the search would be compiled again
    for row in rows:
        short = wanted - counts[row]
        if short <= 0:
            continue
        counts[row] += count_neighbours(cells, homes[row], points[row], limit, first, size, short)[
            0
        ]


@kernel
def _reach(
    cells: Cells,
    size: int,
    points: Floats,
    homes: Int32s,
    rows: Ints,
    heap: Floats,
    squares: Floats,
) -> None:
    first = min(size, 0)
    for row in rows:
        find_nearest(cells, homes[row], points[row], first, size, first - 1, heap)
        squares[row] = heap[0, SQUARE]
