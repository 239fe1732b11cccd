"""The records that can still be labelled: an index by id, and each key's record of fraud."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.core.arrays import Floats, Ints
from streamdet.core.batch import DAY
from streamdet.core.ring import Ring
from streamdet.features import chains
from streamdet.features.chains import FACTS, NONE, Chains
from streamdet.features.pace import PACE, measure_pace

FRAUD_MEMORY = 45 * DAY
_LAG = 2000  # records; a clock that has jumped to 2099 comes back sooner, and so expires nothing
_RECORDS_PER_BUCKET = 4
_COLUMNS = ("keys", "links", "earlier", "later", "ordinals", "clocks", "amounts")
_COLUMNS_BESIDE = ("sequences", "groups", "scores", "alerted", "sizes", "ratios")
_PLACES = {name: place for place, name in enumerate((*_COLUMNS, *_COLUMNS_BESIDE))}


class Ledger:
    """Owns a row for each record, numbered in the folder's order without gaps.

    Records before `floor` have expired for good. The rows stay from `kept_from` on.
    """

    def __init__(self, keys: int, horizon: int, retained: int, first: int = 0) -> None:
        """`keys` is how many fields have a record of fraud."""
        self.horizon, self.retained = horizon, retained
        self.floor = self.kept_from = self.end = first  # `end` is of the records linked
        per_key = np.empty((0, keys), np.int32)
        self._ring = Ring(
            *(np.empty((0, keys + 1), np.int64), np.empty((0, keys + 1), np.int32)),
            *(per_key, per_key, per_key, np.empty(0, np.int64), np.empty(0, np.float32)),
            *(
                np.empty(0, kind)
                for kind in (np.int64, np.int32, np.float32, np.uint8, np.float32, np.float32)
            ),
            first=first,
        )
        self._heads, self._frauds = (
            np.full((keys + 1, 1024), NONE),
            np.empty((keys, 64, 2), np.int64),
        )
        self.fraud_count, self._oldest = 0, np.empty(0, np.int64)
        self._chains = self._view()

    def column(self, name: str) -> NDArray[Any]:
        """A view whose row 0 is record `kept_from`, good until the next `stage`."""
        column = self._ring.columns[_PLACES[name]]
        return column[self._ring.rows(self.kept_from, self.end)]

    def at(self, name: str, number: int) -> int:
        return int(self.column(name)[number - self.kept_from])

    @property
    def now(self) -> int | None:
        return self.at("clocks", self.end - 1) if self.end > self.kept_from else None

    def stage(
        self, keys: Ints, clocks: Ints, amounts: Floats, sequences: Ints, groups: Ints
    ) -> None:
        """Store the next records, whose clocks do not go back. They count once `link` has them."""
        ring, first, count = self._ring, self.end, len(keys)
        row = ring.grow(count, self.kept_from)
        own = dict(zip(_PLACES, ring.columns, strict=True))
        given = {"keys": keys, "clocks": clocks, "amounts": amounts, "sequences": sequences}
        for name, values in (given | {"groups": groups, "scores": 0, "alerted": 0}).items():
            own[name][row : row + count] = values
        needed = (ring.end - self.kept_from) // _RECORDS_PER_BUCKET
        if is_full := needed > self._heads.shape[1]:
            self._heads = np.full((len(self._heads), 1 << needed.bit_length()), NONE)
        self._chains = self._view()
        if is_full:
            chains.relink(self._chains, ring.base, self.kept_from, first)
        since = clocks - min(FRAUD_MEMORY, self.horizon)
        by_time = self.floor + np.searchsorted(
            own["clocks"][ring.rows(self.floor, ring.end)], since
        )
        self._oldest = np.maximum(by_time, np.arange(first, ring.end) - self.retained)

    def link(self, count: int) -> Floats:
        """Link the next staged records. Return the (n, k, `FACTS`) that each arrives to."""
        facts = np.empty((count, len(self._frauds), len(FACTS)))
        oldest = self._oldest[self.end - self._ring.end :][:count]
        numbers = self._ring.base, self.kept_from, self.end, self.fraud_count
        chains.add_records(self._chains, *numbers, oldest, facts)
        self.end += count
        return facts

    def pace(self, sizes: Floats, ratios: Floats) -> Floats:
        """Return the (n, `PACE`) of the records last staged, by the first key. All must be linked.

        `sizes` are their amounts in a steady unit, and `ratios` those over their entity's mean.
        """
        self.note_sizes(sizes, ratios)
        earlier, clocks, groups, *own = map(
            self.column, ("earlier", "clocks", "groups", "sizes", "ratios")
        )
        pace = np.empty((len(sizes), len(PACE)))
        measure_pace(earlier, clocks, groups, own[0], own[1], self._oldest - self.kept_from, pace)
        return pace

    def note_sizes(self, sizes: Floats, ratios: Floats) -> None:
        """Store these for the newest records."""
        self.column("sizes")[-len(sizes) :], self.column("ratios")[-len(sizes) :] = sizes, ratios

    def start(self, now: int) -> int:
        """The oldest record that a label can match at this time."""
        clocks = self.column("clocks")[self.floor - self.kept_from :]
        return max(
            self.floor + int(clocks.searchsorted(now - self.horizon)), self.end - self.retained
        )

    def find(self, key: int, now: int) -> int | None:
        """The newest record with this id, if a label can match it at this time."""
        number = chains.find_id(self._chains, self._ring.base, self.start(now), key)
        return None if number == NONE else number

    def numbers_at(self, sequences: Ints) -> Ints:
        """The numbers of the records with these places in the folder's order, or -1."""
        held = self.column("sequences")
        if not len(held):
            return np.full(len(sequences), NONE)
        rows = np.minimum(held.searchsorted(sequences), len(held) - 1)
        return np.where(held[rows] == sequences, self.kept_from + rows, NONE)

    def mark_fraud(self, number: int, *, is_fraud: bool) -> None:
        if self.fraud_count == self._frauds.shape[1]:
            self._frauds = np.concatenate([self._frauds, self._frauds], axis=1)
            self._chains = self._view()
        chains.mark_fraud(self._chains, self._ring.base, self.fraud_count, number, is_fraud)
        self.fraud_count += 1 if is_fraud else -1

    @property
    def settled_time(self) -> int | None:
        """A time that the clock has reached for good."""
        is_held = self.end - _LAG >= self.floor and self.retained >= _LAG
        return self.at("clocks", self.end - _LAG) if is_held else None

    @property
    def next_floor(self) -> int:
        settled = self.settled_time
        return max(self.floor, self.end - self.retained) if settled is None else self.start(settled)

    def lower_times(self, latest: int) -> None:
        clocks = self.column("clocks")
        np.minimum(clocks, latest, out=clocks)

    def records_for_horizon(self) -> int:
        """If retention cuts the horizon short, about how many records it would take; else 0."""
        now, oldest = self.now, self.end - self.retained
        if now is None or oldest <= 0 or oldest < self.floor:
            return 0
        span = now - self.at("clocks", min(oldest, self.end - 1))
        return -(-max(self.retained, 1) * self.horizon // span) if 0 < span < self.horizon else 0

    def _view(self) -> Chains:
        return Chains._make([*self._ring.columns[: len(_COLUMNS)], self._heads, self._frauds])
