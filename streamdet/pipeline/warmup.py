"""Holds a group's first records until there are enough to learn from."""

import numpy as np

from streamdet.config.schema import Window
from streamdet.core.batch import DAY
from streamdet.core.records import RecentRecords, Records

ENOUGH_RECORDS, _ENOUGH_TIME = 1000, 7 * DAY


class Warmup:
    """Owns the records that wait to be judged together."""

    def __init__(self, window: Window) -> None:
        self.target = window.warmup_records
        self._may_end_early = window.warmup is None
        self._held, self._times = RecentRecords(), np.empty(0, np.int64)

    def __len__(self) -> int:
        return len(self._times)

    def take(self, records: Records) -> Records:
        """Hold as many of the records as belong to the warm-up, and return those."""
        times = np.concatenate([self._times, records.stream_times[: self.target - len(self)]])
        if self._may_end_early:
            spanning = int(np.searchsorted(times, times[0] + _ENOUGH_TIME)) + 1
            if (enough := max(spanning, ENOUGH_RECORDS, len(self) + 1)) <= len(times):
                self.target = enough
        self._times = times[: self.target]
        self._held.append(held := records.between(0, self.target))
        return held

    def refill(self, records: Records) -> None:
        """Take back stored records. Only a new one can end the warm-up, however short it is now."""
        self.target, self._times = max(self.target, len(records) + 1), records.stream_times
        self._held.append(records)

    def lower_times(self, latest: int) -> None:
        self._times = np.minimum(self._times, latest)

    def records(self) -> Records:
        held = self._held.between(0, len(self))
        return Records(0, held.batch, self._times, held.values)
