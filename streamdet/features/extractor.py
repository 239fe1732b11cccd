"""Computes the features of records in the order that they arrive."""

from collections.abc import Sequence

import numpy as np

from streamdet.core.arrays import LARGEST, Bools, Floats, Int32s
from streamdet.core.batch import Batch
from streamdet.core.jit import kernel
from streamdet.core.table import per_entry
from streamdet.features.entities import ANONYMOUS, Entities
from streamdet.features.scaling import median, spread, starting_mean
from streamdet.features.spec import Feature


class Extractor:
    """Learns from the first batch that it is given, which is the warm-up, and is then frozen."""

    def __init__(self, features: Sequence[Feature], max_entities: int) -> None:
        self._features = features
        self._entities = {feature.by: Entities(max_entities) for feature in features if feature.by}
        self._totals = [np.zeros((0, 2)) for _ in features]  # per entity: sum and count
        self.starting_means: list[float] = []
        self.typical: list[float] = []
        self.scales = np.empty(0)

    def values(self, batch: Batch) -> Floats:
        """The (n, d) features in the user's own units."""
        inputs = [field_values(feature, batch) for feature in self._features]
        if not self.starting_means:
            self.starting_means = [starting_mean(column) for column in inputs]
        owners = {by: entities.look_up(batch.texts(by)) for by, entities in self._entities.items()}
        values = np.empty((len(inputs), len(batch)))
        for index, feature in enumerate(self._features):
            values[index] = inputs[index]
            if feature.by:
                totals = per_entry(self._totals[index], self._entities[feature.by].table)
                _over_mean(values[index], *owners[feature.by], self.starting_means[index], totals)
                self._totals[index] = totals
        if not self.typical:
            self.typical = [median(column) for column in values]
            pairs = zip(self._features, values, strict=True)
            self.scales = np.array([feature.scale or spread(column) for feature, column in pairs])
        return values.T

    def points(self, values: Floats) -> Floats:
        """The scaled features. One too large for a float stays the largest there is."""
        points = np.empty(values.shape)
        with np.errstate(over="ignore"):
            for axis, scale in enumerate(self.scales):
                np.divide(values[:, axis], scale, out=points[:, axis])
        return np.clip(points, -LARGEST, LARGEST, out=points)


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
