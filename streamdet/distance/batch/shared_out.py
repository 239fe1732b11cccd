"""The nested loop, with its blocks handed to an executor's workers.

Each task is given all that it needs and keeps nothing, so a lost one can simply be run again, and
a worker holds no more than the few blocks that it is working on.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from typing import Any, NamedTuple

import numpy as np

from streamdet.core.arrays import Floats, Ints
from streamdet.distance.batch.block import Block, block_bytes
from streamdet.distance.batch.suspects import Outliers, Suspects, in_row_order, suspect_bytes
from streamdet.storage.paged_table import PagedTable

_LARGEST_BLOCK_BYTES = 32 << 20
_BLOCKS_PER_TASK_SLOT = 3
_TIMEOUT_SECONDS = 10

Task = tuple[Any, Callable[..., Any], tuple[Any, ...]]  # a tag, and what to call with what


class Cluster(NamedTuple):
    executor: Executor
    count_workers: Callable[[], int]  # raises if there are none, and none come


def shared_out(
    table: PagedTable, radius: float, needed: int, memory: int, cluster: Cluster
) -> Outliers:
    slots, dimensions, wanted = cluster.count_workers() + 1, table.dimensions, needed + 1
    # A task in flight holds a block and the suspects here, and again while they are being sent.
    row_bytes = max(block_bytes(dimensions), (4 * slots + 2) * suspect_bytes(dimensions))
    most_rows = min(memory // row_bytes, _LARGEST_BLOCK_BYTES // (8 * dimensions))
    pages = max(
        1, min(most_rows // table.page_rows, table.pages // (_BLOCKS_PER_TASK_SLOT * slots))
    )
    block_rows, starts = pages * table.page_rows, range(0, table.pages, pages)

    def convict(suspects: Suspects) -> Outliers:
        def tasks() -> Iterator[Task]:
            for page in starts:
                strangers = suspects.rows // block_rows != page // pages
                if len(asked := np.flatnonzero(strangers & (suspects.counts < wanted))):
                    points, counts = suspects.points[asked], suspects.counts[asked]
                    yield asked, _more, (table.read(page, pages), radius, points, counts, wanted)

        for asked, more in _results(cluster, slots, tasks()):
            suspects.counts[asked] += more
        return suspects.only(suspects.counts < wanted).outliers()

    first_looks = (
        (None, _suspects, (table.read(page, pages), page * table.page_rows, radius, wanted))
        for page in starts
    )
    found, held = [], Suspects.none(dimensions)
    for _, suspects in _results(cluster, slots, first_looks):
        held = Suspects.join([held, suspects])
        if 2 * len(held.rows) > max(most_rows, block_rows):
            found.append(convict(held))
            held = Suspects.none(dimensions)
    return in_row_order([*found, convict(held)])


def _results(cluster: Cluster, slots: int, tasks: Iterable[Task]) -> Iterator[tuple[Any, Any]]:
    """Tags and results as they come. A task is made only once there is a slot for it."""
    running: dict[Future[Any], Any] = {}

    def finished() -> Iterator[tuple[Any, Any]]:
        while not (done := wait(running, _TIMEOUT_SECONDS, FIRST_COMPLETED).done):
            cluster.count_workers()
        for future in done:
            yield running.pop(future), future.result()

    for tag, function, arguments in tasks:
        running[cluster.executor.submit(function, *arguments)] = tag
        if len(running) == slots:
            yield from finished()
    while running:
        yield from finished()


def _suspects(points: Floats, first_row: int, radius: float, wanted: int) -> Suspects:
    suspects = Suspects.among(first_row + np.arange(len(points)), _writable(points))
    Block(suspects.points, radius, wanted).count(suspects.points, suspects.counts, own=True)
    return suspects.only(suspects.counts < wanted)


def _more(points: Floats, radius: float, asked: Floats, before: Ints, wanted: int) -> Ints:
    counts = before.copy()
    Block(_writable(points), radius, wanted).count(_writable(asked), counts)
    return counts - before


def _writable(points: Floats) -> Floats:
    """Arrays may arrive read-only, for which the kernels would be compiled again."""
    return np.require(points, requirements=("W", "A"))
