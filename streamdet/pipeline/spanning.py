"""The features whose history spans a state folder's groups."""

import heapq
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from streamdet.config.schema import Config
from streamdet.core.arrays import Floats
from streamdet.core.batch import Batch
from streamdet.core.records import Records
from streamdet.features.extractor import Extractor
from streamdet.pipeline.stream_time import runs_of

_MERGED_ROWS = 1 << 16


class SpanningFeatures:
    """Owns their history, which goes by the folder's order and clock."""

    def __init__(self, config: Config, secret: bytes) -> None:
        plan = config.spanning_plan
        self._extractor, self.is_needed = Extractor(plan, secret), bool(plan.features)
        self.history, self._width = self._extractor.history, len(plan.columns)

    def add(self, batch: Batch, before: int | None) -> Floats:
        """Return (n, d) features, with NaN for the groups' own. `before` is the clock until now."""
        times, nothing = batch.clock(), np.empty((len(batch), 0))
        if not self.is_needed:
            return nothing
        parts = []
        for run, earlier in runs_of(times, before):
            if earlier is not None:
                self.history.lower_times(int(times[run.start]))
            records = Records(0, batch.slice(run.start, run.stop), times[run], nothing[run])
            parts.append(self._extractor.add(records).values)
        return np.concatenate(parts) if parts[1:] else parts[0]

    def add_stored(self, logs: Mapping[str, Iterable[Batch]]) -> dict[str, Floats]:
        """Add the groups' stored records in the order that they came. Return their features."""
        groups, values, before = [np.empty(0, np.int32)], [np.empty((0, self._width))], None
        for columns in _in_order(logs.values()):
            groups.append(columns["group"].to_numpy())
            values.append(self.add(batch := Batch(columns, []), before))
            before = int(batch.clock()[-1])
        owners = np.concatenate(groups)
        by_group = np.concatenate(values)[np.argsort(owners, kind="stable")]
        ends = np.bincount(owners, minlength=len(logs)).cumsum()
        return dict(zip(logs, np.split(by_group, ends[:-1]), strict=False))


def _in_order(logs: Iterable[Iterable[Batch]]) -> Iterator[pa.RecordBatch]:
    """Merge the logs by sequence, with about one page of each in memory."""

    def numbered(group: int, log: Iterable[Batch]) -> Iterator[tuple[int, pa.RecordBatch]]:
        latest = np.iinfo(np.int64).min
        for batch in log:
            # Format 1 has only times to go by, which may have gone back.
            ranks = np.maximum.accumulate(np.maximum(batch.sequence(), latest))
            latest, own = ranks[-1], np.full(len(batch), group, np.int32)
            columns = batch.columns.append_column("group", pa.array(own))
            yield int(ranks[0]), columns.append_column("rank", pa.array(ranks))

    held, count, limit = list[pa.RecordBatch](), 0, _MERGED_ROWS
    pages = (numbered(*each) for each in enumerate(logs))
    for first, page in heapq.merge(*pages, key=lambda each: each[0]):
        if count >= limit:
            merged = pa.concat_batches(held).sort_by("rank")
            if ready := int(np.searchsorted(merged["rank"].to_numpy(), first)):
                yield merged[:ready]
            held, count = [merged[ready:]], len(merged) - ready
            limit = max(2 * count, _MERGED_ROWS)
        held.append(page)
        count += len(page)
    if held:
        yield pa.concat_batches(held).sort_by("rank")
