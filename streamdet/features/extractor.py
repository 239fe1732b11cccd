"""Computes the features of records in the order that they arrive."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from streamdet.core.arrays import Bools, Floats, Ints
from streamdet.core.batch import DAY, Batch
from streamdet.core.records import Records, runs_of
from streamdet.features import running
from streamdet.features.conditions import Candidates, Matcher
from streamdet.features.entities import Owners
from streamdet.features.history import History
from streamdet.features.keys import entity_keys
from streamdet.features.scaling import starting_mean
from streamdet.features.spec import Feature, FeaturePlan, Owner
from streamdet.features.timelines import MEASURES


class _Arrivals:
    """Records, and what several features need of them."""

    def __init__(self, records: Records, history: History) -> None:
        self.batch, self._stream_times = records.batch, records.stream_times
        self.owners: dict[Owner, Owners] = {
            owner: entities.look_up(entity_keys(self.batch, owner))
            for owner, entities in history.entities.items()
        }

    @cached_property
    def times(self) -> Floats:
        """Each record's own, but one from the future must not spoil its entity's history."""
        own: Ints = self.batch.columns["time"].to_numpy()
        return np.minimum(own, self._stream_times).astype(np.float64)

    @cached_property
    def _candidates(self) -> Candidates:
        return Candidates(self.batch)

    def entering(self, where: Matcher | None) -> Bools:
        return where.matches(self._candidates) if where else np.ones(len(self.batch), np.bool_)


class Extractor:
    """Owns the entity history of some of a config's features."""

    def __init__(self, plan: FeaturePlan, secret: bytes) -> None:
        self._plan, self.history = plan, History(plan)
        self._where = {
            name: Matcher(each.where, secret) for name, each in plan.features.items() if each.where
        }

    def starting_means(self, batch: Batch) -> tuple[float, ...]:
        """Learn from a warm-up what each feature expects of a new entity."""
        own = self._plan.features
        return tuple(
            starting_mean(field_values(own[name], batch)) if name in own else 1.0
            for name in self._plan.columns
        )

    def add(self, records: Records, starting_means: Sequence[float] = ()) -> Records:
        """Add records to history, and return them with its features, in the user's own units.

        Other features keep the values that they have. Without `starting_means`, a ratio is NaN.
        """
        plan, arrivals = self._plan, _Arrivals(records, self.history)
        if plan.dated:
            self.history.note_first_records(records.first, arrivals.owners[plan.dated])
        if not plan.features:
            return records
        values = np.empty((len(plan.columns), len(records)))
        if len(plan.features) < len(plan.columns):
            values[:] = records.values.T if records.values.size else np.nan
        for name, each in plan.features.items():
            column = values[place := plan.columns[name]]
            start = starting_means[place] if starting_means else None
            self._compute(name, each, arrivals, start, column)
            if each.log:
                np.copysign(np.log1p(abs(column)), column, out=column)
        return replace(records, values=values.T)

    def add_by_clock(
        self, batch: Batch, clocks: Ints, before: int | None, starting_means: Sequence[float] = ()
    ) -> Floats:
        """As `add`, by a clock that may go back. `before` is its time until now."""
        parts, nothing = [], np.empty((len(batch), 0))
        for run, earlier in runs_of(clocks, before):
            if earlier is not None:
                self.history.lower_times(int(clocks[run.start]))
            records = Records(0, batch.slice(run.start, run.stop), clocks[run], nothing[run])
            parts.append(self.add(records, starting_means).values)
        return np.concatenate(parts) if parts[1:] else parts[0]

    def _compute(
        self, name: str, feature: Feature, arrivals: _Arrivals, start: float | None, column: Floats
    ) -> None:
        batch, history, kind = arrivals.batch, self.history, feature.kind
        column[:] = field_values(feature, batch)
        if feature.time_of_day:
            angles = batch.columns["time"].to_numpy() % DAY * (2 * np.pi / DAY)
            (np.sin if feature.time_of_day == "sin" else np.cos)(angles, out=column)
        if not (owned := self._plan.owners[name]):
            return
        enters = arrivals.entering(self._where.get(name))
        owners = [(*arrivals.owners[owner], enters) for owner in owned]
        if kind in MEASURES:
            if feature.category:
                column[:] = batch.keys(feature.category)[:, 0] & (2**53 - 1)  # exact in a float
            column[:] = history.timelines[name].measure(arrivals.times, column, *owners[0])
            return
        states = [history.state(name, owner) for owner in owned]
        if kind == "ratio_to":
            if start is None:
                column[:] = np.nan
            else:
                running.over_mean(column, *owners[0], start, states[0])
        elif kind == "since_last":
            most = float(self._plan.durations[name])
            running.since_last(arrivals.times, *owners[0], most, states[0], column)
        elif feature.speed:
            places = running.on_sphere(*map(batch.numbers, feature.speed))
            running.speed(arrivals.times, places, *owners[0], states[0], column)
        elif feature.rarity:
            counts = np.empty((2, len(batch)))
            for each, state, counted in zip(owners, states, counts, strict=True):
                running.count_up(*each, state, counted)
            np.log2(np.maximum(counts[0] / counts[1], 1), out=column)
            column *= batch.keys(str(feature.category)).any(axis=1)  # a blank is no category


def field_values(feature: Feature, batch: Batch) -> Floats:
    """The numbers that a feature is made from, or zeros."""
    if not feature.number:
        return np.zeros(len(batch))
    numbers = batch.numbers(feature.number)
    return abs(numbers) if feature.abs else numbers
