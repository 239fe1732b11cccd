"""A hash table for kernels. It gives each key, a row of integers, a small stable entry number."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamdet.core.arrays import Int32s, Ints
from streamdet.core.hints import natural, prefetch
from streamdet.core.jit import inline, kernel

ABSENT = -1
HELD, ISSUED = range(2)


class Table(NamedTuple):
    buckets: Int32s  # (a power of two,) entry numbers, placed by linear probing
    keys: NDArray[Any]  # (capacity, words)
    released: Int32s  # (capacity,) a stack of the issued entry numbers that are free again
    counters: Ints  # keys held; entry numbers ever issued


def empty_table(words: int, capacity: int = 64, word: DTypeLike = np.int64) -> Table:
    buckets = np.full(1 << (2 * capacity - 1).bit_length(), ABSENT, np.int32)
    keys = np.zeros((capacity, words), word)
    return Table(buckets, keys, np.zeros(capacity, np.int32), np.zeros(2, np.int64))


def with_room(table: Table, more: int) -> Table:
    """The table, or a larger one with the same entries, that can take `more` new keys."""
    needed = int(table.counters[HELD] + more)
    if needed <= len(table.keys):
        return table
    larger = empty_table(table.keys.shape[1], max(needed, 2 * len(table.keys)), table.keys.dtype)
    larger.keys[: len(table.keys)] = table.keys
    larger.released[: len(table.keys)] = table.released
    larger.counters[:] = table.counters
    _rehash(larger, table.buckets)
    return larger


def per_entry(values: NDArray[Any], table: Table) -> NDArray[Any]:
    """`values`, with rows of zeros added until each of the table's entries has one."""
    if len(values) == len(table.keys):
        return values
    longer = np.zeros((len(table.keys), *values.shape[1:]), values.dtype)
    longer[: len(values)] = values
    return longer


@kernel
def _rehash(table: Table, entries: Int32s) -> None:
    for entry in entries:
        if entry != ABSENT:
            table.buckets[_bucket(table, table.keys[entry])] = entry


@inline
def _first_bucket(table: Table, key: Ints) -> int:
    mixed = np.uint64(0)
    for word in range(len(key)):
        mixed = (mixed ^ np.uint64(key[word])) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(32)
    return natural(int(np.int64(mixed)) & (len(table.buckets) - 1))


@inline
def _bucket(table: Table, key: Ints) -> int:
    """The bucket that holds a key, or the empty one where it belongs."""
    bucket = _first_bucket(table, key)
    while table.buckets[bucket] >= 0:
        entry, difference = table.buckets[bucket], 0
        for word in range(len(key)):
            difference |= table.keys[entry, word] ^ key[word]
        if not difference:
            break
        bucket = natural((bucket + 1) & (len(table.buckets) - 1))
    return bucket


@inline
def prefetch_key(table: Table, later: Ints, sooner: Ints) -> None:
    """Start loading one key's bucket, and the entry of another whose bucket has come by now."""
    prefetch(table.buckets, _first_bucket(table, later), 0)
    prefetch(table.keys, max(table.buckets[_first_bucket(table, sooner)], 0), 0)


@inline
def find(table: Table, key: Ints) -> int:
    return int(table.buckets[_bucket(table, key)])


@inline
def claim(table: Table, key: Ints) -> tuple[int, bool]:
    """A key's entry, and whether it is new. The table must have room."""
    bucket = _bucket(table, key)
    if table.buckets[bucket] >= 0:
        return int(table.buckets[bucket]), False
    held, entry = table.counters[HELD], table.counters[ISSUED]
    if held < entry:
        entry = table.released[entry - held - 1]
    else:
        table.counters[ISSUED] += 1
    table.counters[HELD] += 1
    table.buckets[bucket] = entry
    for word in range(len(key)):
        table.keys[entry, word] = key[word]
    return int(entry), True


@inline
def release(table: Table, entry: int) -> None:
    """Forget a key. Later keys of its run move back into the gap, so no tombstones pile up."""
    table.released[table.counters[ISSUED] - table.counters[HELD]] = entry
    table.counters[HELD] -= 1
    mask = len(table.buckets) - 1
    gap = _bucket(table, table.keys[entry])
    bucket = (gap + 1) & mask
    while table.buckets[bucket] >= 0:
        moving = table.buckets[bucket]
        if (bucket - _first_bucket(table, table.keys[moving])) & mask >= (bucket - gap) & mask:
            table.buckets[gap], gap = moving, bucket
        bucket = (bucket + 1) & mask
    table.buckets[gap] = ABSENT
