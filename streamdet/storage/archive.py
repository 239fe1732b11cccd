"""The rows that labels refer to: a record's id, and the model's inputs as they were on arrival."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from streamdet.core.arrays import Ints
from streamdet.storage.record_log import RecordLog, join_pages

Page = tuple[int, pa.RecordBatch]  # with its first row's number


class Archive:
    """Owns numbered rows: in memory, or in a log from each `flush` on. Any thread may `take`."""

    def __init__(self, log: RecordLog | None = None) -> None:
        self._log, self._held = log, list[Page]()

    def append(self, first: int, rows: pa.RecordBatch) -> None:
        self._held.append((first, rows))

    def drop_before(self, number: int) -> None:
        """Let go of the rows in memory. Those in the log go at the next `flush`."""
        while not self._log and self._held and self._held[0][0] + len(self._held[0][1]) <= number:
            del self._held[0]

    def flush(self, needed_from: int) -> None:
        """Call it inside a transaction."""
        assert self._log
        if self._held:
            self._log.append(self._held[0][0], join_pages(rows for _, rows in self._held))
            self._held = []
            self._log.drop_before(needed_from)

    def take(self, numbers: Ints) -> pa.RecordBatch:
        """The rows with these ascending numbers. A column that some lack is null there."""
        parts = []
        for first, rows in self._pages(numbers):
            low, high = np.searchsorted(numbers, [first, first + len(rows)])
            if high > low:
                parts.append(rows.take(numbers[low:high] - first))
        return join_pages(parts)

    def _pages(self, numbers: Ints) -> Iterator[Page]:
        held = list(self._held)  # before the log is read, since a flush may move them there
        stored = numbers[numbers < held[0][0]] if held else numbers
        if self._log and len(stored):
            for first, rows in self._log.read(int(stored[0]), holding=stored):
                yield first, rows[: stored[-1] + 1 - first]
        yield from held
