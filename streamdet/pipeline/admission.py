"""Decides which records are judged: not those that the filter leaves out, nor repeated ids."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdet.config.schema import Condition, Config, value_text
from streamdet.core.arrays import Bools, Ints
from streamdet.core.batch import Batch
from streamdet.features.repeats import Repeats
from streamdet.pipeline.counts import Counts


class Admission:
    def __init__(self, config: Config) -> None:
        self._conditions, self._id = config.conditions, config.fields.id
        self._by_partition = config.window.scope == "partition"
        self.repeats = Repeats(config.dedupe.last) if config.dedupe else None
        self.unsaved_ids: list[Ints] | None = None  # a checkpoint sets this to collect them

    def admit(self, batch: Batch, counts: Counts) -> Ints:
        """The rows to judge. The others are counted."""
        rows = (
            np.flatnonzero(self.passes_filter(batch)) if self._conditions else np.arange(len(batch))
        )
        counts.filtered += len(batch) - len(rows)
        if self.repeats and self._id:
            keys = batch.keys(self._id)[rows]
            if self._by_partition:
                keys[:, 0] *= 2 * batch.partitions()[rows] + 1
            first = ~self.repeats.find(keys)
            if self.unsaved_ids is not None:
                self.unsaved_ids.append(keys[first & keys.any(axis=1)])
            if batch.starts_with_reread:
                first |= rows == 0
            counts.duplicate += len(rows) - int(first.sum())
            rows = rows[first]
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
