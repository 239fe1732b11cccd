"""Which records a group's window holds, with `distance.delay` and without."""

import logging
from collections.abc import Iterator

import numpy as np

from streamdet.config.schema import Config
from streamdet.config.tables import Window
from streamdet.config.units import Span
from streamdet.core.arrays import Ints
from streamdet.core.events import Notice
from streamdet.core.records import Records
from streamdet.core.window_range import Limits, WindowRange

MAX_WAITING = 1_000_000


def limits_of(window: Window, delay: Span) -> Limits:
    size = window.capacity, window.min_records, float(window.span.microseconds)
    return Limits(*size, delay.records, float(delay.microseconds), MAX_WAITING)


class Ranges:
    """Owns both ranges. The undelayed one is followed only if a detector needs it."""

    def __init__(self, config: Config, first: int, *, with_undelayed: bool) -> None:
        self.delayed = WindowRange(limits_of(config.window, config.delay), first)
        self.undelayed = WindowRange(limits_of(config.window, Span()), first)
        self.with_undelayed = with_undelayed
        self.is_capped = self._is_crowded = False

    @property
    def ends(self) -> tuple[int, int, int, int]:
        """The window's start and end, its start without the delay, and the arrivals so far."""
        return self.delayed.start, self.delayed.end, self.undelayed.start, self.delayed.arrived

    def of(self, *, ignores_delay: bool) -> range:
        own = self.undelayed if ignores_delay else self.delayed
        return range(own.start, own.end)

    def restore(self, records: Records, start: int, end: int, undelayed_start: int | None) -> None:
        times = records.stream_times.astype(np.float64)
        self.delayed.restore(times, start, end)
        if undelayed_start is None:
            self.undelayed.advance(len(times), times)
        else:
            self.undelayed.restore(times, undelayed_start, records.end)

    def fill(self, records: Records) -> None:
        """Let the first records join at once, whatever the delay."""
        for each in (self.delayed, self.undelayed):
            each.advance(len(records), records.stream_times.astype(np.float64), delayed=False)

    def advance(self, records: Records) -> tuple[Ints, Ints]:
        """Return the (start, end) that each arrival leads to, and each start without the delay."""
        times = records.stream_times.astype(np.float64)
        ranges = undelayed = self.delayed.advance(len(times), times)
        if self.with_undelayed:
            undelayed = self.undelayed.advance(len(times), times)
        return ranges, undelayed[:, 0].copy()

    def lower_times(self, latest: int) -> None:
        self.delayed.lower_times(latest)
        self.undelayed.lower_times(latest)

    def notices(self, first: int, ranges: Ints) -> Iterator[Notice]:
        """Say once that the window, or the wait for it, holds as many records as it may."""
        limits, ends = self.delayed.limits, ranges[:, 1]
        if limits.duration and not self.is_capped:
            self.is_capped = bool((ends - ranges[:, 0] == limits.max_records).any())
            if self.is_capped:
                cause = f"the window reached window.max_records ({limits.max_records:,})"
                yield Notice(logging.WARNING, f"{cause}, so it spans less than window.length")
        most, may_bind = limits.most_waiting, limits.most_waiting != limits.delay_records
        if may_bind and not self._is_crowded and self.delayed.arrived - ends[0] >= most:
            self._is_crowded = bool((first + 1 + np.arange(len(ends)) - ends == most).any())
            if self._is_crowded:
                cause = f"{most:,} records wait to join the window, which is the most that may"
                yield Notice(
                    logging.WARNING, f"{cause}, so some join before distance.delay is over"
                )
