"""Runs an iterator on another thread, so that parsing overlaps with detection."""

import queue
import threading
from collections.abc import Iterable, Iterator


class ReadAhead[Item]:
    """Starts at once, and stays at most `depth` items ahead. Its errors reach the reader."""

    def __init__(self, items: Iterable[Item], depth: int = 2) -> None:
        self._queue: queue.Queue[tuple[Item] | BaseException | None] = queue.Queue(depth)
        self._closed = False
        self._thread = threading.Thread(target=self._fill, args=[items], daemon=True)
        self._thread.start()

    def __iter__(self) -> Iterator[Item]:
        while (entry := self._queue.get()) is not None:
            if isinstance(entry, BaseException):
                raise entry
            yield entry[0]

    def close(self) -> None:
        """Let the thread end: Arrow aborts a process that exits under it."""
        self._closed = True
        while not self._queue.empty():
            self._queue.get()
        self._thread.join(timeout=1)  # it may be waiting on a pipe, which is harmless

    def _fill(self, items: Iterable[Item]) -> None:
        try:
            for item in items:
                self._queue.put((item,))
                if self._closed:
                    return
            self._queue.put(None)
        except BaseException as error:
            self._queue.put(error)
