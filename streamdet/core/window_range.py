"""Which records a window holds. They are always one range of record numbers, [start, end)."""

from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import Floats, Ints
from streamdet.core.jit import kernel
from streamdet.core.ring import Ring

MAX_WINDOW = 2**31 - 1
_NO_TIMES = np.empty(0)


class Limits(NamedTuple):
    """A window's size and delay. Durations are in the times' unit, or 0 for none."""

    max_records: int
    min_records: int = 0
    duration: float = 0.0
    delay_records: int = 0
    delay_duration: float = 0.0
    max_waiting: int = 0  # one more makes the oldest join early; at least `max_records` may wait

    @property
    def most_waiting(self) -> int:
        room = max(self.max_waiting, self.max_records)
        return room if self.delay_duration > 0 else min(self.delay_records, room)


class WindowRange:
    """Follows the window's range as records arrive, wait out their delay, join and expire."""

    def __init__(self, limits: Limits, first: int = 0) -> None:
        self.limits = limits
        self.timed = limits.duration > 0 or limits.delay_duration > 0
        self.start = self.end = self.arrived = first
        self._times = Ring(np.empty(0), first=first)

    def skip(self, count: int, times: Floats | None) -> None:
        """Take in `count` records, without working out each one's window."""
        if self.timed:
            self.advance(count, times)
        else:
            self.arrived += count
            self.end = max(self.end, self.arrived - self.limits.most_waiting)
            self.start = max(0, self.end - self.limits.max_records)

    def advance(self, count: int, times: Floats | None, *, delayed: bool = True) -> Ints:
        """Take in `count` records; return the (start, end) that each one's arrival leads to."""
        held = _NO_TIMES
        if self.timed:
            assert times is not None
            self._times.append(times, self.start)
            held = self._times.columns[0]
        limits = self.limits if delayed else Limits(*self.limits[:3])
        ranges = np.empty((count, 2), np.int64)
        settings = *limits[:3], limits.most_waiting, limits.delay_duration
        self.start, self.end = _advance(
            *settings, held, self._times.base, self.arrived, self.start, self.end, ranges
        )
        self.arrived += count
        return ranges

    def restore(self, times: Floats, start: int, end: int) -> None:
        """Take in stored records, whose window was [start, end)."""
        self._times.append(times, self.start)
        self.start, self.end, self.arrived = start, end, self.arrived + len(times)

    def lower_times(self, latest: float) -> None:
        """Stream time has gone back to `latest`."""
        times = self._times.columns[0]
        np.minimum(times, latest, out=times)


@kernel
def _advance(
    max_records: int,
    min_records: int,
    duration: float,
    most_waiting: int,
    delay_duration: float,
    times: Floats,
    base: int,
    arrived: int,
    start: int,
    end: int,
    ranges: Ints,
) -> tuple[int, int]:
    for index in range(len(ranges)):
        arrived += 1
        end = max(end, arrived - most_waiting)
        if delay_duration > 0:
            now = times[arrived - 1 - base]
            while now - times[end - base] >= delay_duration:
                end += 1
        start = max(start, end - max_records)
        if duration > 0:
            while (
                end - start > min_records
                and times[end - 1 - base] - times[start - base] >= duration
            ):
                start += 1
        ranges[index, 0] = start
        ranges[index, 1] = end
    return start, end
