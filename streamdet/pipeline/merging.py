"""Puts the groups' stored records back in the order of their state folder."""

import heapq
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

_MERGED_ROWS = 1 << 16


def in_order(logs: Iterable[Iterable[pa.RecordBatch]]) -> Iterator[pa.RecordBatch]:
    """Merge by sequence, with about one page of each in memory. Column `log` says which."""

    def numbered(group: int, log: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, pa.RecordBatch]]:
        latest = np.iinfo(np.int64).min
        for batch in log:
            # Format 1 has only times to go by, which may have gone back.
            ranks = np.maximum.accumulate(np.maximum(batch["sequence"].to_numpy(), latest))
            latest, own = ranks[-1], np.full(len(batch), group, np.int32)
            columns = batch.append_column("log", pa.array(own))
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
