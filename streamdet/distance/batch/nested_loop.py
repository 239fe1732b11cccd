"""Knorr and Ng's block nested loop, NL.

The buffer holds two blocks: the one that was last the first array, and the one read last. As in
the paper, the suspects of a first array meet every other block, and one that has not had its turn
is saved for last, so the worst case reads n + (n - 2)(n - 1) blocks. Unlike there, a block that is
passing through takes its turn at once if there is room for more suspects. With few outliers, that
makes two passes enough.
"""

import numpy as np

from streamdet.core.arrays import Bools, Ints
from streamdet.distance.batch.block import Block, block_bytes, empty_block_bytes
from streamdet.distance.batch.suspects import Outliers, Suspects, in_row_order, suspect_bytes
from streamdet.storage.paged_table import PagedTable

_NEVER = -1


def pages_per_block(table: PagedTable, memory: int) -> int:
    block, suspect = block_bytes(table.dimensions), suspect_bytes(table.dimensions)
    memory -= 2 * empty_block_bytes(table.dimensions)
    if table.rows * (block + 2 * suspect) <= memory:
        return max(table.pages, 1)
    # A block and a half of suspects and a block of new ones, all copied as they thin out.
    return max(1, memory // (2 * block + 5 * suspect) // table.page_rows)


def nested_loop(table: PagedTable, radius: float, needed: int, block_pages: int) -> Outliers:
    wanted, block_rows = needed + 1, block_pages * table.page_rows
    blocks = -(-table.pages // block_pages)
    waiting = np.ones(blocks, np.bool_)  # has not been the first array
    met = np.full(blocks, _NEVER)  # the last turn whose suspects, and all before, have met a block
    suspects, turns = Suspects.none(table.dimensions), np.empty(0, np.int64)
    first: tuple[int, Block] | None = None
    found: list[Outliers] = []
    turn = _NEVER
    while len(turns) or waiting.any():
        number = _next_block(waiting, met < turns[0] if len(turns) else waiting)
        points = table.read(number * block_pages, block_pages)
        block = Block(points, radius, wanted)
        strangers = int(np.searchsorted(turns, met[number], side="right"))
        block.count(suspects.points[strangers:], suspects.counts[strangers:])
        met[number] = turn
        suspects, turns = _thin_out(suspects, turns, wanted, int(met.min()), found)
        if waiting[number] and 2 * len(turns) <= block_rows:
            turn += 1
            fresh = Suspects.among(number * block_rows + np.arange(len(points)), points)
            block.count(points, fresh.counts, own=True)
            fresh = fresh.only(fresh.counts < wanted)
            if first:
                first[1].count(fresh.points, fresh.counts)
                met[first[0]] = turn
            first, waiting[number], met[number] = (number, block), False, turn
            suspects = Suspects.join([suspects, fresh])
            turns = np.append(turns, np.full(len(fresh.rows), turn))
            del fresh
            suspects, turns = _thin_out(suspects, turns, wanted, int(met.min()), found)
        del points, block  # or they would outlive the reading of the next
    return in_row_order(found)


def _next_block(waiting: Bools, unmet: Bools) -> int:
    """Blocks that wait for their turn come first, but one of them is saved for last."""
    unstarted, started = np.flatnonzero(unmet & waiting), np.flatnonzero(unmet & ~waiting)
    return int(unstarted[0] if len(unstarted) > 1 or not len(started) else started[0])


def _thin_out(
    suspects: Suspects, turns: Ints, wanted: int, finished: int, found: list[Outliers]
) -> tuple[Suspects, Ints]:
    """Drop the inliers, and move those of the turns up to `finished` to `found`."""
    short = suspects.counts < wanted
    if (outliers := short & (turns <= finished)).any():
        found.append(suspects.only(outliers).outliers())
    remaining = short & ~outliers
    return (suspects, turns) if remaining.all() else (suspects.only(remaining), turns[remaining])
