"""The alert budget: only a period's highest scores get through."""

import heapq
from collections.abc import Mapping

from sortedcontainers import SortedList

from streamdet.sinks.storm import Rate

BudgetChanges = dict[str, tuple[int, float] | None]  # time and score, by "DETECTOR:NUMBER"
_PRUNE_FROM = 4096


class Budget:
    """Owns the times and scores of one detector's alerts in the last period."""

    def __init__(self, detector: str, rate: Rate, stored: Mapping[str, tuple[int, float]]) -> None:
        self._detector, self._rate = detector, rate
        named = ((name.split(":"), entry) for name, entry in stored.items())
        self._entries = SortedList(
            (time, int(number), score)
            for (whose, number), (time, score) in named
            if whose == detector
        )
        self._scores = SortedList(score for _, _, score in self._entries)
        self._count = max((number for _, number, _ in self._entries), default=0)
        self._prune_at = _PRUNE_FROM

    def is_spent(self, time: int, now: int, score: float, changes: BudgetChanges) -> bool:
        """Count an alert of this `time`, raised `now`. Say whether enough scored as high before."""
        entries, scores = self._entries, self._scores
        while entries and entries[-1][0] > now:  # the clock has come back from there
            _, number, earlier = entries.pop()
            entries.add((now, number, earlier))
            changes[f"{self._detector}:{number}"] = now, earlier
        while entries and entries[0][0] <= time - self._rate.microseconds:
            self._forget(entries[0], changes)
        as_high = len(scores) - scores.bisect_left(score)
        self._count += 1
        entries.add((time, self._count, score))
        scores.add(score)
        changes[f"{self._detector}:{self._count}"] = time, score
        if len(entries) >= self._prune_at:
            self._prune(changes)
        return as_high >= self._rate.alerts

    def _prune(self, changes: BudgetChanges) -> None:
        """Forget each alert that a whole budget of later ones outscores: it can decide nothing."""
        highest: list[float] = []
        for entry in list(reversed(self._entries)):
            if len(highest) < self._rate.alerts:
                heapq.heappush(highest, entry[2])
            elif heapq.heappushpop(highest, entry[2]) == entry[2]:
                self._forget(entry, changes)
        self._prune_at = max(2 * len(self._entries), _PRUNE_FROM)

    def _forget(self, entry: tuple[int, int, float], changes: BudgetChanges) -> None:
        self._entries.remove(entry)
        self._scores.remove(entry[2])
        changes[f"{self._detector}:{entry[1]}"] = None
