"""A group's records once they have a number, a stream time and features."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from streamdet.core.arrays import Floats, Ints
from streamdet.core.batch import Batch

_MERGE_BELOW = 4096


@dataclass(slots=True)
class Records:
    """Consecutive records, numbered from `first`."""

    first: int
    batch: Batch
    stream_times: Ints
    values: Floats  # (n, d) features before scaling; d is 0 while none is computed

    def __len__(self) -> int:
        return len(self.stream_times)

    @property
    def end(self) -> int:
        return self.first + len(self)

    def between(self, start: int, end: int) -> Records:
        """Return those that are numbered from `start` up to `end`."""
        low, high = max(start - self.first, 0), min(end - self.first, len(self))
        if high - low == len(self):
            return self
        batch, rows = self.batch.slice(low, high), slice(low, high)
        return Records(self.first + low, batch, self.stream_times[rows], self.values[rows])

    def last(self, count: int) -> Records:
        return self.between(self.end - count, self.end)

    def take(self, numbers: Ints) -> Records:
        """Return these records, numbered anew from 0."""
        rows = numbers - self.first
        return Records(0, self.batch.take(rows), self.stream_times[rows], self.values[rows])

    @staticmethod
    def join(parts: Sequence[Records]) -> Records:
        if len(parts) == 1:
            return parts[0]
        times, values = ([getattr(p, name) for p in parts] for name in ("stream_times", "values"))
        batch = Batch.join([part.batch for part in parts])
        return Records(parts[0].first, batch, np.concatenate(times), np.concatenate(values))


class RecentRecords:
    """Owns the records that a window or its events may still need. They are never changed."""

    def __init__(self, first: int = 0) -> None:
        self._parts: list[Records] = []
        self._bounds = [first]  # each part's first record number, and then the end

    @property
    def first(self) -> int:
        return self._bounds[0]

    @property
    def end(self) -> int:
        return self._bounds[-1]

    def append(self, records: Records) -> None:
        parts, bounds = self._parts, self._bounds
        parts.append(records)
        bounds.append(records.end)
        # A trickle of records would otherwise leave a part for each.
        while len(parts) > 1 and len(parts[-2]) < min(2 * len(parts[-1]), _MERGE_BELOW):
            parts[-2:] = [Records.join(parts[-2:])]
            del bounds[-2]

    def drop_before(self, number: int) -> None:
        while self._parts and self._bounds[1] <= number:
            del self._parts[0], self._bounds[0]

    def copy(self) -> RecentRecords:
        other = RecentRecords()
        other._parts, other._bounds = list(self._parts), list(self._bounds)
        return other

    def between(self, start: int, end: int) -> Records:
        """Return those held from number `start` up to `end`, which must be at least one."""
        low, high = max(bisect_right(self._bounds, start) - 1, 0), bisect_left(self._bounds, end)
        return Records.join([part.between(start, end) for part in self._parts[low:high]])

    def take(self, numbers: Ints) -> Records:
        """Return the records with these ascending numbers, which must be at least one."""
        return Records.join([part.take(own) for part, own in self._shares(numbers)])

    def number_at(self, sequence: int) -> int | None:
        """The number of the record with this place in the folder's order, if it is held."""
        after = bisect_right(self._parts, sequence, key=lambda part: part.batch.sequence()[0])
        if not after:
            return None
        part = self._parts[after - 1]
        rows = np.flatnonzero(part.batch.sequence() == sequence)
        return part.first + int(rows[0]) if len(rows) else None

    def ids(self, numbers: Ints, id_field: str | None) -> list[str]:
        return [
            record_id
            for part, own in self._shares(numbers)
            for record_id in part.batch.ids_at(own - part.first, id_field)
        ]

    def _shares(self, numbers: Ints) -> Iterator[tuple[Records, Ints]]:
        cuts = pairwise(np.searchsorted(numbers, self._bounds).tolist())
        for part, (low, high) in zip(self._parts, cuts, strict=True):
            if high > low:
                yield part, numbers[low:high]


def runs_of(times: Ints, before: int | None) -> Iterator[tuple[slice, int | None]]:
    """Cut stream times where they go back. Each run has the time that it came back from, if any."""
    start, earlier = 0, before if before is not None and times[0] < before else None
    for end in (np.flatnonzero(times[1:] < times[:-1]) + 1).tolist():
        yield slice(start, end), earlier
        start, earlier = end, int(times[end - 1])
    yield slice(start, len(times)), earlier
