"""Gives each entity, such as a card, a row of history, and forgets the one unseen the longest."""

from typing import Any

import numpy as np
import pyarrow as pa

from streamdet.core.arrays import Bools, Bytes, Int32s, Ints
from streamdet.core.hints import natural
from streamdet.core.jit import inline, kernel
from streamdet.core.table import (
    HELD,
    Table,
    claim,
    empty_table,
    find,
    per_entry,
    release,
    with_room,
)

ANONYMOUS = -1
_SPACE = 32


class Entities:
    """An entity is known by a 128-bit hash of its text, which is never stored."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.table = empty_table(2)
        self._last_seen = np.zeros(0, np.int64)
        self._oldest = np.empty((0, 2), np.int64)  # (entry, last seen), the next to go at the end
        self._seen = 0

    def __len__(self) -> int:
        return int(self.table.counters[HELD])

    def columns(self) -> dict[str, Any]:
        """A row per entry."""
        low, high = self.table.keys[: len(self)].T
        return {"key_low": low, "key_high": high, "last_seen": self._last_seen[: len(self)]}

    def load(self, stored: pa.RecordBatch) -> pa.RecordBatch:
        """Begin with stored `columns`. Returns the rows that there is room for, by entry."""
        stored = stored.take(np.argsort(stored["last_seen"].to_numpy())[-self._most :])
        self._claim(np.column_stack([stored["key_low"], stored["key_high"]]))
        return stored

    def look_up(self, names: pa.StringArray) -> tuple[Int32s, Bools]:
        """Each record's entry (`ANONYMOUS` for a blank name), and whether it starts a history."""
        return self._claim(hash_texts(names))

    def _claim(self, keys: Ints) -> tuple[Int32s, Bools]:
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
                return entries, fresh
            # Listing many at once costs less than keeping all in order as they are seen.
            last_seen = self._last_seen[: self._most]
            oldest = np.argpartition(last_seen, self._most // 4)[: self._most // 4 + 1]
            oldest = oldest[np.argsort(-last_seen[oldest])]
            self._oldest = np.column_stack([oldest, last_seen[oldest]])


def hash_texts(texts: pa.StringArray) -> Ints:
    """Two words per text, without the spaces around it. A blank text gives zeros."""
    texts = texts.fill_null("") if texts.null_count else texts
    _, offsets, data = texts.buffers()
    keys = np.empty((len(texts), 2), np.int64)
    bounds = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    characters = np.frombuffer(data or b"", np.uint8)
    # Arrow's buffers may or may not be writable, and numba would compile for each.
    bounds.flags.writeable = characters.flags.writeable = False
    _hash(characters, bounds, keys)
    return keys


@kernel
def _hash(characters: Bytes, bounds: Int32s, keys: Ints) -> None:
    for row in range(len(keys)):
        start, end = natural(bounds[row]), natural(bounds[row + 1])
        while start < end and characters[start] <= _SPACE:
            start += 1
        while start < end and characters[end - 1] <= _SPACE:
            end -= 1
        first = second = word = np.uint64(0)
        for at in range(start, end):
            word = (word << np.uint64(8)) | characters[natural(at)]
            if (at - start) & 7 == 7 or at == end - 1:
                first = _mix(first ^ word, np.uint64(0xBF58476D1CE4E5B9))
                second = _mix(
                    second + first + np.uint64(at + 1 - start), np.uint64(0x94D049BB133111EB)
                )
                word = np.uint64(0)
        keys[row, 0], keys[row, 1] = first, second


@inline
def _mix(word: np.uint64, multiplier: np.uint64) -> np.uint64:
    word = (word ^ (word >> np.uint64(31))) * multiplier
    return word ^ (word >> np.uint64(29))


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
