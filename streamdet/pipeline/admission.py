"""Decides which records are judged: not those that the filter leaves out, nor repeated ids."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdet.config.schema import Condition, Config, value_text
from streamdet.core.arrays import Bools, Ints
from streamdet.core.batch import Batch
from streamdet.features.repeats import Repeats
from streamdet.pipeline.counts import Counts
from streamdet.pipeline.step import Step


class Admission:
    """Owns the ids that `[dedupe]` remembers."""

    def __init__(self, config: Config) -> None:
        self._conditions, self._id = config.conditions, config.fields.id
        self._by_partition = config.window.scope == "partition"
        self._repeats = Repeats(config.dedupe.last) if config.dedupe else None

    def remember(self, ids: Iterable[Ints]) -> None:
        if self._repeats:
            for keys in ids:
                self._repeats.find(keys)

    def admit(self, step: Step, batch: Batch, counts: Counts) -> Ints:
        """Return the rows to judge, and count the others."""
        rows = np.flatnonzero(self.passes_filter(batch))
        counts.filtered += len(batch) - len(rows)
        if self._repeats and self._id:
            keys = batch.keys(self._id)[rows]
            if self._by_partition:
                keys[:, 0] *= 2 * batch.partitions()[rows] + 1
            is_new = ~self._repeats.find(keys)
            if len(remembered := keys[is_new & keys.any(axis=1)]):
                step.ids.append(remembered)
            if batch.starts_with_reread:
                is_new |= rows == 0
            counts.duplicate += len(rows) - int(is_new.sum())
            rows = rows[is_new]
        return rows

    def passes_filter(self, batch: Batch) -> Bools:
        passes = np.ones(len(batch), np.bool_)
        for field, condition in self._conditions.items():
            passes &= _passes(batch, field, condition)
        return passes


def _passes(batch: Batch, field: str, condition: Condition) -> Bools:
    passes = np.ones(len(batch), np.bool_)
    if condition.min is not None:
        passes &= batch.numbers(field) >= condition.min
    if condition.max is not None:
        passes &= batch.numbers(field) <= condition.max
    for values, wanted in ((condition.among, True), (condition.not_in, False)):
        if values is not None:
            listed = _folded(pa.array(map(value_text, values), pa.string()))
            found = pc.is_in(_folded(batch.texts(field)), listed)
            passes &= found.to_numpy(zero_copy_only=False) == wanted
    return passes


def _folded(texts: pa.StringArray) -> pa.StringArray:
    return pc.utf8_lower(pc.utf8_trim_whitespace(texts.fill_null("")))
