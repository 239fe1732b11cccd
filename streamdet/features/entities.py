"""Gives each entity, such as a card, a row of history, and forgets the one unseen the longest."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamdet.core.arrays import Bools, Int32s, Ints
from streamdet.core.hints import natural, prefetch
from streamdet.core.jit import inline, kernel
from streamdet.core.table import (
    HELD,
    Table,
    claim,
    empty_table,
    find,
    per_entry,
    prefetch_key,
    release,
    with_room,
)

ANONYMOUS = -1
_AHEAD = 12


class Owners(NamedTuple):
    entries: Int32s  # each record's entity, or `ANONYMOUS`
    fresh: Bools  # whether the record starts a history


class Entities:
    """Owns the entry number of each entity, by its key."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.table = empty_table(2)
        self._last_seen = np.zeros(0, np.int64)
        self._oldest = np.empty((0, 2), np.int64)  # (entry, last seen), the next to go at the end
        self._seen = 0

    def __len__(self) -> int:
        return int(self.table.counters[HELD])

    def columns(self) -> dict[str, Any]:
        """The keys and order of last use, with a row per entry."""
        low, high = self.table.keys[: len(self)].T
        return {"key_low": low, "key_high": high, "last_seen": self._last_seen[: len(self)]}

    def load(self, stored: pa.RecordBatch) -> pa.RecordBatch:
        """Begin with stored `columns`. Returns the rows that there is room for, by entry."""
        stored = stored.take(np.argsort(stored["last_seen"].to_numpy())[-self._most :])
        self.look_up(np.column_stack([stored["key_low"], stored["key_high"]]))
        return stored

    def find(self, keys: Ints) -> Ints:
        """Each key's entry, or -1. It does not count as seeing them."""
        entries = np.empty(len(keys), np.int64)
        _find(self.table, keys, entries)
        return entries

    def look_up(self, keys: Ints) -> Owners:
        """Find or add each key's entry. A key of zeros is a blank name."""
        count = len(keys)
        room = min(count, self._most - len(self))
        self.table = with_room(self.table, room)
        self._last_seen = per_entry(self._last_seen, self.table)
        entries, fresh = np.empty(count, np.int32), np.empty(count, np.bool_)
        done = 0
        while True:
            done, left = _look_up(
                self.table,
                self._last_seen,
                self._oldest,
                self._most,
                self._seen,
                done,
                keys,
                entries,
                fresh,
            )
            self._oldest = self._oldest[:left]
            if done == count:
                self._seen += count
                return Owners(entries, fresh)
            # Listing many at once costs less than keeping all in order as they are seen.
            last_seen = self._last_seen[: self._most]
            oldest = np.argpartition(last_seen, self._most // 4)[: self._most // 4 + 1]
            oldest = oldest[np.argsort(-last_seen[oldest])]
            self._oldest = np.column_stack([oldest, last_seen[oldest]])


@inline
def prefetch_row(state: NDArray[Any], entries: Int32s, row: int) -> None:
    """Start loading the state of a record a few rows ahead."""
    prefetch(state, max(entries[min(row + _AHEAD, len(entries) - 1)], 0), 0)


@kernel
def _find(table: Table, keys: Ints, entries: Ints) -> None:
    for row in range(len(keys)):
        entries[row] = find(table, keys[row])


@kernel
def _look_up(
    table: Table,
    last_seen: Ints,
    oldest: Ints,
    most: int,
    seen: int,
    first: int,
    keys: Ints,
    entries: Int32s,
    fresh: Bools,
) -> tuple[int, int]:
    """Stops early if `oldest` runs out. Returns the next row, and how much of `oldest` is left."""
    left = len(oldest)
    for row in range(natural(first), len(keys)):
        prefetch_key(
            table, keys[min(row + _AHEAD, len(keys) - 1)], keys[min(row + 4, len(keys) - 1)]
        )
        key = keys[row]
        if not key[0] | key[1]:
            entries[row], fresh[row] = ANONYMOUS, True
            continue
        if table.counters[HELD] == most and find(table, key) < 0:
            while left and last_seen[oldest[left - 1, 0]] != oldest[left - 1, 1]:
                left -= 1
            if not left:
                return row, 0
            left -= 1
            release(table, oldest[left, 0])
        entries[row], fresh[row] = claim(table, key)
        last_seen[entries[row]] = seen + row
    return len(keys), left
