"""Runs an iterator on another thread, so that parsing overlaps with detection."""

import queue
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress


class ReadAhead[Item]:
    """Starts at once, and stays at most `depth` items ahead. Its errors reach the reader."""

    def __init__(self, items: Iterable[Item], depth: int = 2) -> None:
        self._queue = queue.Queue[Item](depth)
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._fill, args=[items], daemon=True)
        self._thread.start()

    def __iter__(self) -> Iterator[Item]:
        with suppress(queue.ShutDown):
            while True:
                yield self._queue.get()
        if self._error:
            raise self._error

    def close(self) -> None:
        """Let the thread end: Arrow aborts a process that exits under it."""
        self._queue.shutdown(immediate=True)
        self._thread.join(timeout=1)  # it may be waiting on a pipe, which is harmless

    def _fill(self, items: Iterable[Item]) -> None:
        try:
            for item in items:
                self._queue.put(item)
        except BaseException as error:
            self._error = error
        self._queue.shutdown()
