"""Groups a window's records by location, since copies share their neighbours and their score."""

import numpy as np

from streamdet.core.arrays import Floats, Int32s, Ints
from streamdet.core.jit import kernel
from streamdet.core.ring import Ring
from streamdet.core.table import ISSUED, Table, claim, empty_table, per_entry, release, with_room

_NOUGHT = 2.0**-539  # smaller values, and -0.0, are one location: their differences square to 0


class Locations:
    """Each distinct location has an entry number, and a count of the records there."""

    def __init__(self, dimensions: int, first: int) -> None:
        self._table = empty_table(dimensions)
        self.counts = np.zeros(0, np.int64)
        self.start = first
        self._entries = Ring(np.empty(0, np.int32), first=first)

    @property
    def end(self) -> int:
        return self._entries.end

    @property
    def window(self) -> Int32s:
        """The entry of each of the window's records."""
        return self._entries.columns[0][self._entries.rows(self.start, self.end)]

    def slide(self, start: int, arrivals: Floats) -> Ints:
        """Append records and expire those before `start`. Returns the entries whose count changed.

        One that is now empty keeps its number until `release`.
        """
        before, skipped = self.counts.copy(), max(0, start - self.end)
        _count(self.window[: start - self.start], -1, self.counts)
        self.start, arrivals = start, arrivals[skipped:]
        row = self._entries.grow(skipped + len(arrivals), start) + skipped
        entries = self._entries.columns[0][row : row + len(arrivals)]
        self._table = with_room(self._table, len(arrivals))
        self.counts = per_entry(self.counts, self._table)
        _claim(
            self._table, np.where(abs(arrivals) < _NOUGHT, 0.0, arrivals).view(np.int64), entries
        )
        _count(entries, 1, self.counts)
        return np.flatnonzero(self.counts != per_entry(before, self._table))

    def occupied(self) -> Ints:
        return np.flatnonzero(self.counts[: self._table.counters[ISSUED]])

    def points(self, entries: Ints | Int32s) -> Floats:
        return self._table.keys.view(np.float64).take(entries, axis=0)

    def release(self, entries: Ints) -> None:
        _release(self._table, entries)


@kernel
def _claim(table: Table, keys: Ints, entries: Int32s) -> None:
    for row in range(len(keys)):
        entries[row] = claim(table, keys[row])[0]


@kernel
def _count(entries: Int32s, change: int, counts: Ints) -> None:
    for entry in entries:
        counts[entry] += change


@kernel
def _release(table: Table, entries: Ints) -> None:
    for entry in entries:
        release(table, entry)
