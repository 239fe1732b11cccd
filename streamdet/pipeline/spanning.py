"""The features whose history spans a state folder's groups."""

from collections.abc import Iterable, Mapping

import numpy as np

from streamdet.config.schema import Config
from streamdet.core.arrays import Floats
from streamdet.core.batch import Batch
from streamdet.features.extractor import Extractor
from streamdet.pipeline.merging import in_order


class SpanningFeatures:
    """Owns their history, which goes by the folder's order and clock."""

    def __init__(self, config: Config, secret: bytes) -> None:
        plan = config.spanning_plan
        self._extractor, self.is_needed = Extractor(plan, secret), bool(plan.features)
        self.history, self._width = self._extractor.history, len(plan.columns)

    def add(self, batch: Batch, before: int | None) -> Floats:
        """Return (n, d) features, with NaN for the groups' own. `before` is the clock until now."""
        if not self.is_needed:
            return np.empty((len(batch), 0))
        return self._extractor.add_by_clock(batch, batch.clock(), before)

    def add_stored(self, logs: Mapping[str, Iterable[Batch]]) -> dict[str, Floats]:
        """Add the groups' stored records in the order that they came. Return their features."""
        groups, values, before = [np.empty(0, np.int32)], [np.empty((0, self._width))], None
        for columns in in_order((batch.columns for batch in log) for log in logs.values()):
            groups.append(columns["log"].to_numpy())
            values.append(self.add(batch := Batch(columns, []), before))
            before = int(batch.clock()[-1])
        owners = np.concatenate(groups)
        by_group = np.concatenate(values)[np.argsort(owners, kind="stable")]
        ends = np.bincount(owners, minlength=len(logs)).cumsum()
        return dict(zip(logs, np.split(by_group, ends[:-1]), strict=False))
