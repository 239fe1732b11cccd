"""Says where among arriving records the whole window is evaluated."""

import numpy as np

from streamdet.config.units import Span
from streamdet.core.arrays import Ints


class Slides:
    """Owns where the last slide was."""

    def __init__(self, every: Span, evaluated_arrivals: int, evaluated_end: int) -> None:
        self._every = every
        self.note(evaluated_arrivals, evaluated_end)

    def next_in(
        self, first: int, starts: Ints, undelayed_starts: Ints, stream_times: Ints, now: int
    ) -> int | None:
        """How many records from number `first` on enter before the next slide, if it is among them.

        The starts are where the windows begin as each enters; `now` is the stream time before.
        """
        # No slide follows another at once, so a gap of any length causes one.
        skipped = int(first == self.evaluated_arrivals)
        due = skipped + min(
            int(np.searchsorted(starts[skipped:], self.evaluated_end, "right")),
            int(np.searchsorted(undelayed_starts[skipped:], self.evaluated_arrivals, "right")),
        )
        if self._every.microseconds:
            period = (int(stream_times[0]) if skipped else now) // self._every.microseconds
            period_end = (period + 1) * self._every.microseconds
            due = min(due, int(np.searchsorted(stream_times, period_end)))
        else:
            # A count is known to be complete with its last record, so it need not wait for more.
            to_multiple = self._every.records - first % self._every.records
            if to_multiple <= due:
                return to_multiple
        return due if due < len(starts) else None

    def completes_count(self, arrivals: int) -> bool:
        return self._every.records > 0 and arrivals % self._every.records == 0

    def note(self, arrivals: int, end: int) -> None:
        """`arrivals` records have come, and the delayed window ends at number `end`."""
        self.evaluated_arrivals, self.evaluated_end = arrivals, end
