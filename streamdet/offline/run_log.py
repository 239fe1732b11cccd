"""Keeps what each detector made of each record of a run, and lines it up by record."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from streamdet.config.schema import Config
from streamdet.core.arrays import Bools, Floats, Ints
from streamdet.core.records import Records
lazy from streamdet.pipeline.step import Scores, Step

_SEQUENCE_BITS = 44


class RunLog:
    """Owns a run's scores and alerts. Its arrays have the records in the order of `add`."""

    def __init__(self, config: Config) -> None:
        self._window = config.window
        self._places = [np.empty(0, np.int64)]
        self._scores = defaultdict[str, list[Scores]](list)
        self._alerts = defaultdict[str, list[Scores]](list)

    def add(self, step: Step) -> Iterator[Records]:
        """Note a step, and yield the records that it has judged."""
        for listed, given in ((self._scores, step.scores), (self._alerts, step.alerted)):
            for each in given:
                listed[each.detector].append(each)
        for group, records in step.records:
            self._places.append(places_of(self._window.scope_of(group), records.batch.sequence()))
            yield records

    @cached_property
    def order(self) -> Ints:
        """The rows by partition, and then as their records arrived."""
        return np.argsort(np.concatenate(self._places), kind="stable")

    def scores(self, detector: str) -> Floats:
        """NaN where there is none. Some detectors score only their alerts."""
        return self._by_row(self._scores[detector] or self._alerts[detector])

    def alerted(self, detector: str | None = None) -> Bools:
        """Which records had an alert of this detector, or of any."""
        names = [detector] if detector else list(self._alerts)
        return ~np.isnan(self._by_row([each for name in names for each in self._alerts[name]]))

    @cached_property
    def _sorted_places(self) -> Ints:
        return np.concatenate(self._places)[self.order]

    def _by_row(self, parts: list[Scores]) -> Floats:
        scores = np.full(len(self.order), np.nan)
        for scope, _, sequences, values in parts:
            scores[self.order[self._sorted_places.searchsorted(places_of(scope, sequences))]] = (
                values
            )
        return scores


def places_of(scope: str, sequences: Ints) -> Ints:
    return (int(scope or 0) << _SEQUENCE_BITS) + sequences
