"""Matches labels to records: which stands for each, and which wait for their time or record."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from sortedcontainers import SortedDict, SortedList

from streamdet.core.arrays import Ints
from streamdet.core.labels import FRAUD, HONEST, OPEN
from streamdet.detectors.model.detector import Known
from streamdet.features.ledger import Ledger
from streamdet.pipeline.counts import LabelCounts

MAX_WAITING = 1_000_000
TIMELESS = -(2**62)  # for a label without a time that comes before the folder's first record


class Waiting(NamedTuple):
    time: int
    arrival: int
    key: int  # of the id
    verdict: int
    has_time: bool = True  # of its own, and not the folder's clock


class Standing(Struct, array_like=True, gc=False):
    verdict: int
    time: int
    group: str
    flips: list[int]  # the first record, by sequence, to see each change to or from fraud

    def is_fraud_for(self, sequence: int) -> bool:
        return sum(flip <= sequence for flip in self.flips) % 2 == 1


class Match(NamedTuple):
    number: int  # in the ledger
    verdict: int
    time: int
    standing: Standing
    has_flipped: bool


class LabelChanges(Struct):
    """What is to be stored. None deletes an entry."""

    standing: dict[str, Standing | None] = {}  # by the record's sequence
    # By arrival, with whether its time has come.
    waiting: dict[str, tuple[Waiting, bool] | None] = {}


class LabelBook:
    """Owns the labels. It marks the ledger's frauds, and counts the verdicts on its alerts."""

    def __init__(self, ledger: Ledger, group_names: list[str]) -> None:
        """`group_names` say what the ledger's group numbers stand for."""
        self._ledger, self._group_names = ledger, group_names
        self.standing: SortedDict[int, Standing] = SortedDict()
        self._future, self._early = SortedList[Waiting](), SortedList[Waiting]()
        self.early_by_key: dict[int, list[Waiting]] = {}
        self.counts, self.changes, self.arrivals = LabelCounts(), LabelChanges(), 0
        self.on_alerts = Counter[tuple[int, int]]()  # by the detectors' bits and the verdict

    @property
    def next_time(self) -> int | None:
        return self._future[0].time if self._future else None

    @property
    def waiting(self) -> tuple[int, int]:
        """How many labels wait for their time, and how many for their record."""
        return len(self._future), len(self._early)

    def restore(
        self, standing: Mapping[int, Standing], waiting: Iterable[tuple[Waiting, bool]]
    ) -> None:
        self.standing.update(standing)
        for number, label in self._standing_from(self._ledger.floor):
            self._tally(number, label.verdict, 1)
        for each, is_early in sorted(waiting):
            self.arrivals = max(self.arrivals, each.arrival + 1)
            self._hold(each, is_early=is_early)

    def add(
        self, key: int, verdict: int, stated: int | None, now: int | None, sequence: int
    ) -> Match | None:
        """Take in a label. `now` is the folder's clock, and `sequence` is the next record's."""
        time = stated if stated is not None else TIMELESS if now is None else now
        label = Waiting(time, self.arrivals, key, verdict, has_time=stated is not None)
        self.arrivals += 1
        if time <= (TIMELESS if now is None else now):
            return self._try(label, time if now is None else now, sequence)
        self._wait(label, is_early=False)
        return None

    def release(self, now: int, sequence: int) -> list[Match]:
        """Apply the labels whose time has come before a record."""
        matches = []
        while self._future and self._future[0].time <= now:
            label = self._future.pop(0)
            self.changes.waiting[str(label.arrival)] = None
            matches.append(self._try(label, label.time, sequence))
        return [match for match in matches if match]

    def catch_up(self, key: int, sequence: int) -> list[Match]:
        """Apply the labels that have waited for the ledger's newest record."""
        number, waited = self._ledger.end - 1, sorted(self.early_by_key[key])
        return [
            self._match_late(each, number, sequence) for each in waited if self._fits(each, number)
        ]

    def turn_back(self, now: int, sequence: int) -> list[Match]:
        """The clock has come back from a wrong date, against which labels were tried. Try again."""
        self.expire()
        self._ledger.lower_times(now)
        for place, standing in self.standing.items():
            if standing.time > now:
                standing.time, self.changes.standing[str(place)] = now, standing
        for label in list(self._early.irange(Waiting(now + 1, 0, 0, 0))):
            self._give_up(label)
            if label.has_time:
                self.counts.put_back += 1
                self._wait(label, is_early=False)
            else:
                self._wait(label._replace(time=now), is_early=True)
        found = [(label, self._ledger.find(label.key, now)) for label in self._early]
        return [
            self._match_late(label, number, sequence)
            for label, number in found
            if number is not None and self._fits(label, number)
        ]

    def known(self, start: int) -> Known:
        """The verdicts on the ledger's records from number `start` on."""
        listed = [(number, each.time, each.verdict) for number, each in self._standing_from(start)]
        numbers, times, verdicts = np.array(listed, np.int64).reshape(-1, 3).T
        return Known(
            numbers[verdicts == FRAUD], times[verdicts == FRAUD], numbers[verdicts == HONEST]
        )

    def note_alerts(self, sequences: Ints, bits: Ints) -> None:
        """Mark records as alerted by the detectors that the bits stand for."""
        ledger = self._ledger
        numbers = ledger.numbers_at(sequences).tolist()
        for number, sequence, more in zip(numbers, sequences.tolist(), bits.tolist(), strict=True):
            if number >= ledger.floor:
                alerted, row = ledger.column("alerted"), number - ledger.kept_from
                if label := self.standing.get(sequence):
                    self.on_alerts[int(alerted[row]), label.verdict] -= 1
                    self.on_alerts[int(alerted[row] | more), label.verdict] += 1
                alerted[row] |= more

    def expire(self) -> None:
        """Raise the ledger's floor, and give up on the labels that have waited too long."""
        ledger, floor = self._ledger, self._ledger.next_floor
        for number, label in self._standing_from(ledger.floor, floor):
            self._tally(number, label.verdict, -1)
        if (settled := ledger.settled_time) is not None:
            oldest, newest = (
                Waiting(time, 0, 0, 0) for time in (TIMELESS + 1, settled - ledger.horizon)
            )
            for each in list(self._early.irange(oldest, newest, inclusive=(True, False))):
                self._give_up(each)
        ledger.floor = floor

    def forget_expired(self, is_held: Callable[[str, int], bool]) -> None:
        """Delete the labels of expired records, but for frauds that a window still holds."""
        ledger = self._ledger
        if ledger.floor == ledger.end:
            return
        for sequence in list(
            self.standing.irange(maximum=ledger.at("sequences", ledger.floor) - 1)
        ):
            label = self.standing[sequence]
            if not (label.verdict == FRAUD and is_held(label.group, sequence)):
                del self.standing[sequence]
                self.changes.standing[str(sequence)] = None

    def _standing_from(self, start: int, end: int | None = None) -> list[tuple[int, Standing]]:
        ledger, end = self._ledger, self._ledger.end if end is None else end
        if start >= end or not self.standing:
            return []
        sequences = list(
            self.standing.irange(ledger.at("sequences", start), ledger.at("sequences", end - 1))
        )
        numbers = ledger.numbers_at(np.array(sequences, np.int64)).tolist()
        return [
            (n, self.standing[each]) for n, each in zip(numbers, sequences, strict=True) if n >= 0
        ]

    def _try(self, label: Waiting, now: int, sequence: int) -> Match | None:
        if (number := self._ledger.find(label.key, now)) is not None:
            self.counts.matched += 1
            return self._apply(label, number, sequence)
        self.counts.unmatched += 1
        self._wait(label, is_early=True)
        return None

    def _fits(self, label: Waiting, number: int) -> bool:
        """Whether a label that has waited is recent enough for a record."""
        oldest = self._ledger.at("clocks", number) - self._ledger.horizon
        return label.time == TIMELESS or label.time >= oldest

    def _match_late(self, label: Waiting, number: int, sequence: int) -> Match:
        self._give_up(label)
        self.counts.matched_later += 1
        return self._apply(label, number, sequence)

    def _apply(self, label: Waiting, number: int, next_sequence: int) -> Match:
        ledger = self._ledger
        sequence = ledger.at("sequences", number)
        if not (old := self.standing.get(sequence)):
            old = Standing(OPEN, TIMELESS, self._group_names[ledger.at("groups", number)], [])
        if label.time < old.time:
            return Match(number, label.verdict, label.time, old, has_flipped=False)
        has_flipped = (old.verdict == FRAUD) != (label.verdict == FRAUD)
        flips = [*old.flips, next_sequence] if has_flipped else old.flips
        new = Standing(label.verdict, label.time, old.group, flips)
        self.standing[sequence] = self.changes.standing[str(sequence)] = new
        if new.verdict != old.verdict:
            self._tally(number, old.verdict, -1)
            self._tally(number, new.verdict, 1)
            self.counts.confirmed += new.verdict == FRAUD
        return Match(number, label.verdict, label.time, new, has_flipped)

    def _tally(self, number: int, verdict: int, change: int) -> None:
        self.on_alerts[self._ledger.at("alerted", number), verdict] += change
        if verdict == FRAUD:
            self._ledger.mark_fraud(number, is_fraud=change > 0)

    def _hold(self, label: Waiting, *, is_early: bool) -> None:
        (self._early if is_early else self._future).add(label)
        if is_early:
            self.early_by_key.setdefault(label.key, []).append(label)

    def _wait(self, label: Waiting, *, is_early: bool) -> None:
        self._hold(label, is_early=is_early)
        self.changes.waiting[str(label.arrival)] = label, is_early
        if len(self._future) + len(self._early) <= MAX_WAITING:
            return
        if self._early:
            self._give_up(self._early[0])
        else:
            self.counts.unmatched += 1
            self.changes.waiting[str(self._future.pop().arrival)] = None

    def _give_up(self, label: Waiting) -> None:
        self._early.remove(label)
        (own := self.early_by_key[label.key]).remove(label)
        if not own:
            del self.early_by_key[label.key]
        self.changes.waiting[str(label.arrival)] = None
