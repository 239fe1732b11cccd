"""Computes the features of records in the order that they arrive."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from streamdet.core.arrays import Floats, Ints
from streamdet.core.batch import DAY, Batch
from streamdet.features import running
from streamdet.features.entities import Entities, Owners
from streamdet.features.history import History, Owned
from streamdet.features.scaling import starting_mean
from streamdet.features.spec import Feature
from streamdet.features.timelines import MEASURES


class _Arrivals:
    """A batch, and what several features need of it."""

    def __init__(self, batch: Batch, stream_times: Ints) -> None:
        self.batch, self._stream_times = batch, stream_times
        self._owners: dict[Owned, Owners] = {}

    @cached_property
    def times(self) -> Floats:
        """Each record's own, but one from the future must not spoil its entity's history."""
        times: Ints = self.batch.columns["time"].to_numpy()
        return np.minimum(times, self._stream_times).astype(np.float64)

    def owners(self, fields: Owned, entities: Entities) -> Owners:
        if fields not in self._owners:
            keys = self.batch.keys(fields[0]) if fields else np.ones((len(self.batch), 2), np.int64)
            for field in fields[1:]:
                keys = (keys * 3 + self.batch.keys(field)) * keys.any(axis=1, keepdims=True)
            self._owners[fields] = entities.look_up(keys)
        return self._owners[fields]


class Extractor:
    """Owns a group's entity history."""

    def __init__(
        self, features: Mapping[str, Feature], durations: Mapping[str, int], max_entities: int
    ) -> None:
        """`durations` are those of the features that have one, in microseconds."""
        self._features, self._durations = features, durations
        self.history = History(features, durations, max_entities)

    def starting_means(self, batch: Batch) -> tuple[float, ...]:
        """Learn from a warm-up what each feature expects of a new entity."""
        return tuple(starting_mean(field_values(each, batch)) for each in self._features.values())

    def values(self, batch: Batch, stream_times: Ints, starting_means: Sequence[float]) -> Floats:
        """Return the (n, d) features in the user's own units, and add the records to history."""
        features, arrivals = self._features, _Arrivals(batch, stream_times)
        values = np.empty((len(features), len(batch)))
        for (name, each), column, start in zip(
            features.items(), values, starting_means, strict=True
        ):
            self._compute(name, each, arrivals, start, column)
            if each.log:
                np.copysign(np.log1p(abs(column)), column, out=column)
        return values.T

    def _compute(
        self, name: str, feature: Feature, arrivals: _Arrivals, start: float, column: Floats
    ) -> None:
        batch, history, kind = arrivals.batch, self.history, feature.kind
        column[:] = field_values(feature, batch)
        owned = history.owned[name]
        owners = [arrivals.owners(fields, history.entities[fields]) for fields in owned]
        if kind in MEASURES:
            if feature.category:
                column[:] = batch.keys(feature.category)[:, 0] & (2**53 - 1)  # exact in a float
            column[:] = history.timelines[name].measure(arrivals.times, column, *owners[0])
            return
        states = [history.state(name, fields) for fields in owned]
        if kind == "ratio_to":
            running.over_mean(column, *owners[0], start, states[0])
        elif kind == "since_last":
            most = float(self._durations[name])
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
        elif feature.time_of_day:
            angles = batch.columns["time"].to_numpy() % DAY * (2 * np.pi / DAY)
            (np.sin if feature.time_of_day == "sin" else np.cos)(angles, out=column)


def field_values(feature: Feature, batch: Batch) -> Floats:
    """The numbers that a feature is made from, or zeros."""
    if not feature.number:
        return np.zeros(len(batch))
    numbers = batch.numbers(feature.number)
    return abs(numbers) if feature.abs else numbers
