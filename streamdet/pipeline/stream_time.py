"""Stream time: the latest event time accepted, guarded against clocks that are far off."""

import numpy as np

from streamdet.core.arrays import Ints
from streamdet.core.batch import DAY, SECOND, Batch
from streamdet.core.jit import kernel

JUMP_AFTER = 3
RETURN_AFTER = 1000
_UNSET = np.iinfo(np.int64).min
_NOW, _AHEAD_RUN, _BEHIND_RUN, _BEHIND_LATEST, _LATE, _AHEAD = range(6)
_UNITS = (DAY, 3600 * SECOND, 60 * SECOND, SECOND)
_FINER_FROM = 6  # then for each unit, the first stream time that was no multiple of it
_NEVER = np.iinfo(np.int64).max


class StreamClock:
    """Owns the stream time of one group, or of a whole state folder."""

    def __init__(self, max_jump: int) -> None:
        self.max_jump = max_jump
        self.state = np.array([_UNSET, 0, 0, 0, 0, 0, *[_NEVER] * len(_UNITS)])

    @property
    def now(self) -> int | None:
        return None if self.state[_NOW] == _UNSET else int(self.state[_NOW])

    @property
    def late(self) -> int:
        """How many records were behind stream time."""
        return int(self.state[_LATE])

    @property
    def ahead(self) -> int:
        """How many were too far ahead to move it."""
        return int(self.state[_AHEAD])

    def resolutions(self, times: Ints) -> Ints:
        """For each, the largest of a day, hour, minute and second that divides all until then."""
        units = np.array(_UNITS if self.now is not None else [0] * len(_UNITS))
        divides = (times[:, None] < self.state[_FINER_FROM:]) & (times[:, None] % _UNITS == 0)
        coarsest: Ints = (units * divides).max(axis=1)
        return coarsest

    def advance(self, batch: Batch) -> Ints:
        """The stream time at which each record enters; 0 for records without times."""
        if (times := batch.times()) is None:
            return np.zeros(len(batch), np.int64)
        _advance(self.state, self.max_jump, stream_times := times.copy())
        return stream_times


@kernel
def _advance(state: Ints, max_jump: int, times: Ints) -> None:
    unit = 0
    for row, time in enumerate(times):
        now = time if state[_NOW] == _UNSET else state[_NOW]
        state[_AHEAD_RUN] = state[_AHEAD_RUN] + 1 if time - now > max_jump else 0
        state[_BEHIND_RUN] = state[_BEHIND_RUN] + 1 if now - time > max_jump else 0
        if state[_BEHIND_RUN]:
            if state[_BEHIND_RUN] == 1 or time > state[_BEHIND_LATEST]:
                state[_BEHIND_LATEST] = time
            if state[_BEHIND_RUN] == RETURN_AFTER:
                now, state[_BEHIND_RUN] = state[_BEHIND_LATEST], 0
        if 0 < state[_AHEAD_RUN] < JUMP_AFTER:
            state[_AHEAD] += 1
        else:
            state[_AHEAD_RUN] = 0
            state[_LATE] += time < now
            now = max(now, time)
        times[row] = state[_NOW] = now
        while unit < len(_UNITS) and (state[_FINER_FROM + unit] != _NEVER or now % _UNITS[unit]):
            if state[_FINER_FROM + unit] == _NEVER:
                state[_FINER_FROM + unit] = now
            unit += 1
