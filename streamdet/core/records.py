"""The fields of the records that events may still mention, by record number."""

from itertools import pairwise

import numpy as np

from streamdet.core.arrays import Ints
from streamdet.core.batch import Batch

_MERGE_BELOW = 4096


class RecentRecords:
    def __init__(self, id_field: str | None, first: int) -> None:
        self._id_field = id_field
        self._batches: list[Batch] = []
        self._bounds = [first]  # each batch's first record number, and then the end

    def append(self, batch: Batch, keep_from: int) -> None:
        batches, bounds = self._batches, self._bounds
        while batches and bounds[1] <= keep_from:
            del batches[0], bounds[0]
        batches.append(batch)
        bounds.append(bounds[-1] + len(batch))
        # A trickle of records would otherwise leave a batch for each.
        while len(batches) > 1 and len(batches[-2]) < min(2 * len(batches[-1]), _MERGE_BELOW):
            batches[-2:] = [Batch.join(batches[-2:])]
            del bounds[-2]

    def copy(self) -> RecentRecords:
        """As it stands now, for another thread."""
        other = RecentRecords(self._id_field, 0)
        other._batches, other._bounds = list(self._batches), list(self._bounds)
        return other

    def take(self, numbers: Ints) -> Batch:
        """The records with these ascending numbers, of which there is at least one."""
        cuts = pairwise(np.searchsorted(numbers, self._bounds).tolist())
        return Batch.join(
            [
                batch.take(numbers[low:high] - first)
                for batch, first, (low, high) in zip(
                    self._batches, self._bounds, cuts, strict=False
                )
                if high > low
            ]
        )

    def ids(self, numbers: Ints) -> list[str]:
        return self.take(numbers).record_ids(self._id_field) if len(numbers) else []
