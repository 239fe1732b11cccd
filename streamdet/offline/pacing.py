"""Releases records no faster than a multiple of the pace at which they happened."""

import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from streamdet.core.batch import SECOND, Batch
from streamdet.pipeline.stream_time import StreamClock

_TICK_SECONDS = 0.01


def paced(
    batches: Iterable[Batch],
    speed: float,
    max_jump: int,
    read_clock: Callable[[], float] = time.monotonic,
    sleep: Callable[[float], None] = time.sleep,
) -> Iterator[Batch]:
    """Follows stream time, but does not wait out a jump, which may be to the year 2099."""
    clock, began, played = StreamClock(max_jump), None, 0.0
    for batch in batches:
        times = batch.times()
        if times is None or not len(times):
            yield batch
            continue
        began = read_clock() if began is None else began
        before = times[0] if clock.now is None else clock.now
        steps = np.diff(clock.advance(batch), prepend=before)
        steps[(steps < 0) | (steps > max_jump)] = 0
        due = played + np.cumsum(steps) / SECOND / speed
        played, row = due[-1], 0
        while row < len(times):
            elapsed = read_clock() - began
            ready = int(np.searchsorted(due, elapsed, side="right"))
            if ready > row:
                yield batch.slice(row, ready)
                row = ready
            else:
                sleep(min(max(due[row] - elapsed, _TICK_SECONDS), 60))
