"""Kernels that link each record to the others with its id or key, and find their frauds.

A record's number less `base` is its row. Column 0 of `keys` is the id; a key of 0 is a blank.
"""

from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import Float32s, Floats, Int32s, Ints
from streamdet.core.batch import DAY
from streamdet.core.jit import inline, kernel

NONE = -1
_THIN = 0.05  # a share of fraud that is no outbreak
# What is measured for each key. Ages are in days, and all but the first two need a fraud.
FACTS = (
    "last_amount",
    "frauds",
    "newest_fraud_age",
    "newest_fraud_amount",
    "oldest_fraud_age",
    "age_after_frauds",  # of the first record after the newest
    "age_before_frauds",  # of the last record before the oldest
    "records_after_frauds",
    "fraud_share_between",  # of the records from the oldest to the newest
    "fraud_share_since",  # of the records from the oldest on
)


class Chains(NamedTuple):
    """Links are differences of record numbers, or 0 for none."""

    keys: Ints  # (rows, 1 + k)
    links: Int32s  # (rows, 1 + k) back to the next record in the bucket, which has another key
    earlier: Int32s  # (rows, k) back to the record before with this key
    later: Int32s  # (rows, k)
    ordinals: Int32s  # (rows, k) it goes up by one with each record of the key
    clocks: Ints
    amounts: Float32s
    heads: Ints  # (1 + k, buckets) the newest record in each bucket
    frauds: Ints  # (k, room, 2) keys and record numbers, in order


@inline
def _next_in_bucket(chains: Chains, base: int, column: int, number: int) -> int:
    link = chains.links[number - base, column]
    return number - link if link else NONE


@inline
def _seek(chains: Chains, base: int, start: int, column: int, key: int) -> tuple[int, int]:
    """The newest record from `start` on with a key, and the one that leads to it in its bucket."""
    leading, number = NONE, chains.heads[column, key & (chains.heads.shape[1] - 1)]
    while number >= start and chains.keys[number - base, column] != key:
        leading, number = number, _next_in_bucket(chains, base, column, number)
    return (number if number >= start else NONE), leading


@kernel
def find_id(chains: Chains, base: int, start: int, key: int) -> int:
    return _seek(chains, base, start, 0, key)[0]


@inline
def _link(chains: Chains, base: int, start: int, column: int, number: int) -> int:
    """Put a record first in its bucket. Return the last with its key, which it replaces."""
    key = chains.keys[number - base, column]
    bucket = key & (chains.heads.shape[1] - 1)
    head = chains.heads[column, bucket]
    replaced, leading = _seek(chains, base, start, column, key)
    if replaced != NONE:
        following = _next_in_bucket(chains, base, column, replaced)
        if leading == NONE:
            head = following
        else:
            chains.links[leading - base, column] = leading - following if following >= start else 0
    chains.links[number - base, column] = number - head if head >= start else 0
    chains.heads[column, bucket] = number
    return replaced


@kernel
def relink(chains: Chains, base: int, start: int, end: int) -> None:
    """Fill empty buckets with the records numbered from `start` up to `end`."""
    for column in range(len(chains.heads)):
        for number in range(start, end):
            _link(chains, base, start, column, number)


@kernel
def add_records(
    chains: Chains, base: int, start: int, first: int, count: int, oldest: Ints, facts: Floats
) -> None:
    """Link records from number `first` on, and fill in their (n, k, `FACTS`).

    There are `count` frauds. Each record's facts go back to its number in `oldest`.
    """
    for index in range(len(oldest)):
        number = first + index
        row = number - base
        _link(chains, base, start, 0, number)
        for column in range(chains.earlier.shape[1]):
            before = _link(chains, base, start, column + 1, number)
            chains.earlier[row, column] = chains.later[row, column] = 0
            chains.ordinals[row, column] = 0
            if before != NONE and chains.keys[row, column + 1]:
                chains.earlier[row, column] = chains.later[before - base, column] = number - before
                chains.ordinals[row, column] = chains.ordinals[before - base, column] + 1
            own = facts[index, column]
            for place in range(len(own)):
                own[place] = np.nan
            if chains.keys[row, column + 1]:
                if before >= oldest[index]:
                    own[0] = chains.amounts[before - base]
                _measure(chains, base, column, number, count, oldest[index], own)


@inline
def _measure(
    chains: Chains, base: int, column: int, number: int, count: int, oldest: int, facts: Floats
) -> None:
    row, frauds, clocks = number - base, chains.frauds[column], chains.clocks
    key, now = chains.keys[row, column + 1], clocks[row]
    low, high = _place(frauds, count, key, oldest), _place(frauds, count, key, number)
    facts[1] = high - low
    if high == low:
        return
    first, last = frauds[low, 1] - base, frauds[high - 1, 1] - base
    facts[2], facts[3] = (now - clocks[last]) / DAY, chains.amounts[last]
    facts[4] = (now - clocks[first]) / DAY
    facts[5] = (now - clocks[last + chains.later[last, column]]) / DAY
    before = first - chains.earlier[first, column]
    if before < first and before + base >= oldest:
        facts[6] = (now - clocks[before]) / DAY
    # As 32 bits, since a busy key's ordinals wrap around.
    after = np.int32(chains.ordinals[row, column] - chains.ordinals[last, column])
    since = np.int32(chains.ordinals[row, column] - chains.ordinals[first, column])
    facts[7], facts[8], facts[9] = after, (high - low) / (since - after + 1), (high - low) / since
    if facts[8] < _THIN:
        # These would only grow with time, and the model would learn that new records have no label.
        facts[1] = facts[4] = facts[6] = np.nan


@inline
def _place(frauds: Ints, count: int, key: int, number: int) -> int:
    """How many frauds come before this key and number."""
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        if frauds[middle, 0] < key or (frauds[middle, 0] == key and frauds[middle, 1] < number):
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def mark_fraud(chains: Chains, base: int, count: int, number: int, is_fraud: bool) -> None:
    """Add a record to the `count` frauds, or take it from them."""
    for column in range(len(chains.frauds)):
        frauds, key = chains.frauds[column], chains.keys[number - base, column + 1]
        place = _place(frauds, count, key, number)
        if is_fraud:
            for at in range(count, place, -1):
                frauds[at, 0], frauds[at, 1] = frauds[at - 1, 0], frauds[at - 1, 1]
            frauds[place, 0], frauds[place, 1] = key, number
        else:
            for at in range(place, count - 1):
                frauds[at, 0], frauds[at, 1] = frauds[at + 1, 0], frauds[at + 1, 1]
