"""Merges partitions by time, without reordering any one of them."""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter

import numpy as np

from streamdet.core.arrays import Ints
from streamdet.core.batch import Batch, Origin, Rejected
from streamdet.sources.kafka.decoder import UNTIMED, Decoded
from streamdet.sources.kafka.position import Position
from streamdet.storage.record_log import join_pages

_EARLIEST = np.iinfo(np.int64).min


class _Queue:
    """One partition's held messages."""

    def __init__(self) -> None:
        self.keys: Ints = np.empty(0, np.int64)  # by which they are merged; they never fall
        self.position = Position(0)  # after the last that was taken
        self._runs: deque[tuple[Decoded, Position]] = deque()  # each with the position after it
        self._taken = 0  # of the first run

    def add(self, run: Decoded, position: Position) -> None:
        self._runs.append((run, position))
        times = np.concatenate([each.times for each, _ in self._runs])[self._taken :]
        # A message goes no later than those after it, so one from 2099 holds nothing up.
        self.keys = keys = np.minimum.accumulate(times[::-1])[::-1].copy()
        if keys[-1] == UNTIMED:  # rejects at the end say nothing of the partition's time
            timed = keys.searchsorted(UNTIMED)
            keys[timed:] = keys[timed - 1] if timed else _EARLIEST

    def take(self, count: int) -> Iterator[tuple[Decoded, int, int]]:
        """Yield each run that has some of the first messages, and from and up to which row."""
        self.keys = self.keys[count:]
        while count:
            (run, position), start = self._runs[0], self._taken
            self._taken = end = min(len(run.times), start + count)
            count -= end - start
            if end == len(run.times):
                self.position, self._taken = self._runs.popleft()[1], 0
            else:
                last = int(run.messages.offsets[end - 1])
                self.position = position.at(last + 1, (last, run.messages.checksum(end - 1)))
            yield run, start, end


class Merge:
    """Holds messages until no partition with a backlog can have an earlier one."""

    def __init__(self, origins: Sequence[Origin]) -> None:
        self._origins, self._queues = origins, defaultdict[int, _Queue](_Queue)

    def held(self) -> dict[int, int]:
        return {number: len(each.keys) for number, each in self._queues.items() if len(each.keys)}

    def add(self, number: int, run: Decoded, position: Position) -> None:
        self._queues[number].add(run, position)

    def take(
        self, behind: Collection[int]
    ) -> tuple[Batch, list[bytes], dict[int, Position]] | None:
        """The records that are due, the rejected values, and the positions after them.

        `behind` are the partitions that have more to fetch.
        """
        if not (held := self.held()) or not held.keys() >= set(behind):
            return None
        limit = min((self._queues[number].keys[-1] for number in behind), default=UNTIMED)
        keys, pieces, positions, size = [], [], {}, 0
        faults: list[tuple[int, Rejected, bytes]] = []  # each with its row among the pieces
        for number in sorted(held):
            queue = self._queues[number]
            if count := int(queue.keys.searchsorted(limit, "right")):
                keys.append(queue.keys[:count])
                for run, start, end in queue.take(count):
                    pieces.append(run.records.slice(start, end - start))
                    faults += _faults_in(run, start, end, size)
                    size += end - start
                positions[number] = queue.position
        order = np.argsort(np.concatenate(keys), kind="stable")
        rejected, values = [], []
        if faults:
            index = np.full(size, -1)
            index[[row for row, _, _ in faults]] = np.arange(len(faults))
            places = np.flatnonzero(index[order] >= 0)
            for earlier, place in enumerate(places.tolist()):
                _, fault, value = faults[index[order[place]]]
                rejected.append(fault._replace(before_row=place - earlier))
                values.append(value)
            order = np.delete(order, places)
        return Batch(join_pages(pieces).take(order), self._origins, rejected), values, positions


def _faults_in(run: Decoded, start: int, end: int, first: int) -> list[tuple[int, Rejected, bytes]]:
    """The rejects among some rows, each with its value and its row counted from `first`."""
    if not run.rejected:
        return []
    offsets, place = run.messages.offsets, attrgetter("position")
    low = bisect_left(run.rejected, offsets[start], key=place)
    own = run.rejected[low : bisect_left(run.rejected, offsets[end - 1] + 1, key=place)]
    rows = offsets.searchsorted(list(map(place, own))).tolist()
    return [
        (first + row - start, fault, run.messages.values.piece(row))
        for row, fault in zip(rows, own, strict=True)
    ]
