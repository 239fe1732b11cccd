"""Does chores beside the daemon's loop, so that no alert on arrival waits for them."""

import threading
from collections import deque
from queue import SimpleQueue
from typing import Any

from streamdet.core.events import Emitted
from streamdet.pipeline.chores import Chore
from streamdet.pipeline.group import Group


class Worker:
    def __init__(self, name: str) -> None:
        self._queue: SimpleQueue[Chore | None] = SimpleQueue()
        self._queued: set[Chore] = set()
        self._owners: dict[Chore, Group] = {}
        self._results: deque[tuple[Chore, Any]] = deque()
        self._stopped = False
        self._thread = threading.Thread(target=self._run, name=f"streamdet {name}", daemon=True)

    @property
    def has_results(self) -> bool:
        return bool(self._results)

    def attend(self, group: Group, chore: Chore) -> None:
        self._owners[chore] = group
        if chore.busy and chore not in self._queued:
            if self._thread.ident is None:
                self._thread.start()
            self._queued.add(chore)
            self._queue.put(chore)

    def collect(self) -> list[tuple[Group, list[Emitted]]]:
        """The events of the steps finished so far, which the caller must now commit."""
        emitted = []
        while self._results:
            chore, result = self._results.popleft()
            if isinstance(result, Exception):
                raise result
            emitted.append((self._owners[chore], chore.accept(result)))
        return emitted

    def stop(self) -> None:
        self._stopped = True
        self._queue.put(None)
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        while (chore := self._queue.get()) is not None:
            self._queued.discard(chore)
            try:
                while chore.busy and not self._stopped:
                    if (result := chore.step()) is not None:
                        self._results.append((chore, result))
            except Exception as error:
                self._results.append((chore, error))
                return
