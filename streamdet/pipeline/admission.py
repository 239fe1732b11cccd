"""Decides which records are judged: not those that the filter leaves out, nor repeated ids."""

from collections.abc import Iterable

import numpy as np

from streamdet.config.schema import Config
from streamdet.core.arrays import Ints
from streamdet.core.batch import Batch
from streamdet.features.conditions import Candidates, Matcher
from streamdet.features.repeats import Repeats
from streamdet.pipeline.counts import Counts
from streamdet.pipeline.step import Step


class Admission:
    """Owns the ids that `[dedupe]` remembers."""

    def __init__(self, config: Config, secret: bytes) -> None:
        self._filter, self._id = Matcher(config.filter, secret), config.fields.id
        self._by_partition = config.window.scope == "partition"
        self._repeats = Repeats(config.dedupe.last) if config.dedupe else None

    def remember(self, ids: Iterable[Ints]) -> None:
        if self._repeats:
            for keys in ids:
                self._repeats.find(keys)

    def admit(self, step: Step, batch: Batch, counts: Counts) -> Ints:
        """Return the rows to judge, and count the others."""
        rows = np.flatnonzero(self._filter.matches(Candidates(batch)))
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
