"""Computes the features of records in the order that they arrive."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from msgspec import Struct

from streamdet.core.arrays import LARGEST, Bools, Floats, Int32s
from streamdet.core.batch import Batch
from streamdet.core.jit import kernel
from streamdet.core.table import per_entry
from streamdet.features.entities import ANONYMOUS, Entities
from streamdet.features.scaling import median, spread, starting_mean
from streamdet.features.spec import Feature


class Learnt(Struct):
    """What the warm-up taught, per feature."""

    starting_means: list[float] = []
    typical: list[float] = []
    spreads: list[float] = []


class Extractor:
    """Learns from the first batch that it is given, which is the warm-up, and is then frozen."""

    def __init__(self, features: Mapping[str, Feature], max_entities: int) -> None:
        self._features = features
        owners = {feature.by for feature in features.values()}
        self._entities = {by: Entities(max_entities) for by in owners if by}
        self._totals = {name: np.zeros((0, 2)) for name in features}  # per entity: sum and count
        self.learnt = Learnt()

    @property
    def scales(self) -> list[float]:
        pairs = zip(self._features.values(), self.learnt.spreads, strict=False)
        return [feature.scale or learnt for feature, learnt in pairs]

    @property
    def entity_count(self) -> int:
        return sum(map(len, self._entities.values()))

    def values(self, batch: Batch) -> Floats:
        """The (n, d) features in the user's own units."""
        values = np.array([field_values(feature, batch) for feature in self._features.values()])
        starts = self.learnt.starting_means or [starting_mean(column) for column in values]
        owners = {by: entities.look_up(batch.texts(by)) for by, entities in self._entities.items()}
        for (name, feature), column, start in zip(
            self._features.items(), values, starts, strict=True
        ):
            if feature.by:
                self._totals[name] = per_entry(self._totals[name], self._entities[feature.by].table)
                _over_mean(column, *owners[feature.by], start, self._totals[name])
        if not self.learnt.starting_means:
            self.learnt = learn(starts, values.T)
        return values.T

    def points(self, values: Floats) -> Floats:
        """The scaled features. One too large for a float stays the largest there is."""
        points = np.empty(values.shape)
        with np.errstate(over="ignore"):
            for axis, scale in enumerate(self.scales):
                np.divide(values[:, axis], scale, out=points[:, axis])
        return np.clip(points, -LARGEST, LARGEST, out=points)

    def history(self) -> dict[str, pa.RecordBatch]:
        """For each `by` field, a row per entity."""
        tables = {}
        for by, entities in self._entities.items():
            columns = entities.columns()
            for name in (name for name, feature in self._features.items() if feature.by == by):
                sums, counts = self._totals[name][: len(entities)].T
                columns |= {f"sum:{name}": sums, f"count:{name}": counts}
            tables[by] = pa.record_batch(columns)
        return tables

    def load_history(self, by: str, table: pa.RecordBatch) -> None:
        table = self._entities[by].load(table)
        for name in (name for name, feature in self._features.items() if feature.by == by):
            self._totals[name] = np.column_stack([table[f"sum:{name}"], table[f"count:{name}"]])


def learn(starting_means: list[float], values: Floats) -> Learnt:
    return Learnt(starting_means, list(map(median, values.T)), list(map(spread, values.T)))


def field_values(feature: Feature, batch: Batch) -> Floats:
    numbers = batch.numbers(feature.field)
    return abs(numbers) if feature.abs else numbers


@kernel
def _over_mean(values: Floats, entries: Int32s, fresh: Bools, start: float, totals: Floats) -> None:
    """Divide each value by its entity's mean so far, in which `start` counts as one record."""
    for row, entry in enumerate(entries):
        value = values[row]
        total, count = (start, 1.0) if fresh[row] else (totals[entry, 0], totals[entry, 1])
        mean = total / count
        values[row] = min(max(value / (mean if mean else start), -LARGEST), LARGEST)
        if entry != ANONYMOUS:
            totals[entry, 0] = min(max(total + value, -LARGEST), LARGEST)
            totals[entry, 1] = count + 1
