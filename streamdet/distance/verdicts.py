"""Keeps each record's verdict, and revisits it only when it can have changed.

A record counts itself here, so an inlier needs M + 1.

- An inlier's `proof` is the oldest of the `support` neighbours that were found for it. It stands
  until that record expires or M outgrows the support, and for good if none of them is older.
- An outlier's `support` is at least its true count: the neighbours found among the records before
  `-1 - proof`, expired or not. Only later arrivals can add to it, so only they are searched.
"""

import numpy as np

from streamdet.core.arrays import Bools, Ints
from streamdet.core.hints import natural
from streamdet.core.jit import inline, kernel
from streamdet.core.simd import LANES, at_most, first_lane, keep, load, smaller, smallest, splat
from streamdet.distance.cells import WASTED_READS, Cells, sized_cells
from streamdet.distance.counting import count_neighbours, crowd_witness
from streamdet.distance.lattice import Lattice, cube_witness
from streamdet.distance.records import UNJUDGED, Records, sized_records


@kernel
def collect_due(
    lattice: Lattice, records: Records, base: int, start: int, end: int, needed: int, due: Ints
) -> int:
    """List the records whose proof has lapsed and whose cube gives no new one; return how many."""
    records = sized_records(records)
    proof, weakest, count = records.proof, records.weakest, 0
    lapsed = splat(start - 0.5)
    last_chunk = (end - 1 - base) // LANES
    for group in range(natural(start - base) // LANES, last_chunk + 1, LANES):
        chunks = at_most(load(weakest, (group,)), lapsed)
        while chunks:
            chunk = natural(group + first_lane(chunks))
            chunks &= chunks - 1
            if chunk > last_chunk:
                break
            proofs = load(proof, (chunk * LANES,))
            rows = at_most(proofs, lapsed)
            least = smallest(smaller(keep(proofs, ~rows), splat(np.inf)))
            while rows:
                row = natural(chunk * LANES + first_lane(rows))
                rows &= rows - 1
                number = base + row
                if not start <= number < end:
                    continue
                witness = -1
                if proof[row] >= 0:
                    witness = cube_witness(lattice, records.points[row], start, needed)
                if witness < 0:
                    due[natural(count)] = number
                    count += 1
                else:
                    proof[row] = witness if witness < number else np.inf
                    records.support[row] = needed
                    least = min(least, proof[row])
            weakest[chunk] = least
    return count


@kernel
def judge_due(
    cells: Cells,
    records: Records,
    base: int,
    start: int,
    end: int,
    limit: float,
    needed: int,
    wanted: int,
    budget: int,
    due: Ints,
    flags: Bools,
) -> int:
    """Flag the outliers among the `due` records. Returns how many were done within `budget`.

    A search stops at `wanted` neighbours, which exceeds `needed` where M may yet rise.
    """
    records = sized_records(records)
    cells = sized_cells(cells, records.points.shape[1])
    for index, number in enumerate(due):
        if cells.counters[WASTED_READS] > budget:
            return index
        row = natural(number - base)
        flags[index] = _is_outlier(cells, records, row, number, start, end, limit, needed, wanted)
        records.weakest[row // LANES] = min(records.weakest[row // LANES], records.proof[row])
    return len(due)


@inline
def _is_outlier(
    cells: Cells,
    records: Records,
    row: int,
    number: int,
    start: int,
    end: int,
    limit: float,
    needed: int,
    wanted: int,
) -> bool:
    point, home = records.points[row], records.homes[row]
    if records.proof[row] <= -1:
        searched, found = int(-1 - records.proof[row]), records.support[row]
        if found + end - searched < needed:
            return True
        since = max(searched, start)
        found += count_neighbours(cells, home, point, limit, since, end, needed - found)[0]
        if found < needed:
            records.proof[row], records.support[row] = -1 - end, found
            return True
    # Recent neighbours make lasting proofs: two from the newer half see a record out.
    since = min(number, (start + end) // 2)
    found, oldest = wanted, crowd_witness(cells, home, point, limit, since, wanted)
    if oldest < 0:
        found, oldest, until = 0, end, end
        while True:
            more, older = count_neighbours(cells, home, point, limit, since, until, wanted - found)
            found, oldest = found + more, min(oldest, older) if more else oldest
            if found >= wanted or since == start:
                break
            # Look back as far as the rate so far says that the rest will take, and a little more.
            reach = (end - since) * (wanted + wanted // 8 + 1) // max(found, 1)
            since, until = max(start, end - reach - 1), since
    records.support[row] = found
    if found < needed:
        records.proof[row] = -1 - end
        return True
    records.proof[row] = oldest if oldest < number else np.inf
    return False


@kernel
def reopen(records: Records, first: int, last: int, needed: int) -> None:
    """M has risen: void the inliers' proofs in rows [first, last) that now fall short."""
    for row in range(first, last):
        if records.support[row] < needed and records.proof[row] >= 0:
            records.proof[row] = records.weakest[row // LANES] = UNJUDGED
