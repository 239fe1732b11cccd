"""Holds a group's first records until there are enough to learn from."""

import numpy as np

from streamdet.config.schema import Window
from streamdet.core.arrays import Ints
from streamdet.core.batch import DAY, Batch
from streamdet.core.records import RecentRecords

ENOUGH_RECORDS, _ENOUGH_TIME = 1000, 7 * DAY


class Warmup:
    def __init__(self, window: Window) -> None:
        self.target = window.warmup_records
        self.complete = False
        self.stream_times = np.empty(0, np.int64)
        self._may_end_early = window.warmup is None
        self._records = RecentRecords(None, 0)

    def __len__(self) -> int:
        return len(self.stream_times)

    def take(self, batch: Batch, stream_times: Ints) -> int:
        """Hold as many of the records as belong to the warm-up, and return how many that is."""
        held = len(self)
        self.stream_times = np.concatenate([self.stream_times, stream_times[: self.target - held]])
        if self._may_end_early:
            spanning = (
                int(np.searchsorted(self.stream_times, self.stream_times[0] + _ENOUGH_TIME)) + 1
            )
            if (enough := max(spanning, ENOUGH_RECORDS, held + 1)) <= len(self):
                self.target, self.stream_times = enough, self.stream_times[:enough]
        self.complete = len(self) == self.target
        self._records.append(batch.slice(0, len(self) - held), 0)
        return len(self) - held

    def refill(self, batch: Batch, stream_times: Ints) -> None:
        """Take back stored records. Only a new one can end the warm-up, however short it is now."""
        self.target = max(self.target, len(batch) + 1)
        self.stream_times = stream_times
        self._records.append(batch, 0)

    def records(self) -> Batch:
        return self._records.take(np.arange(len(self)))
