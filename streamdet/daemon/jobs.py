"""Runs jobs beside the daemon's loop, so that no alert on arrival waits for them."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from streamdet.detectors.base import Job, Outcome


class JobRunner:
    """Owns a thread and a queue for each detector that has had a job."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._executors = defaultdict[str, ThreadPoolExecutor](lambda: ThreadPoolExecutor(1, "job"))
        self._queues = defaultdict[str, deque[tuple[Job, Future[Outcome]]]](deque)
        self._optional: set[tuple[str, str]] = set()  # by detector and group, those under way

    @property
    def waiting(self) -> int:
        """How many jobs that cannot be skipped are not yet collected."""
        return sum(map(len, self._queues.values())) - len(self._optional)

    @property
    def has_outcomes(self) -> bool:
        return any(queue[0][1].done() for queue in self._queues.values() if queue)

    def submit(self, jobs: Iterable[Job]) -> None:
        """An optional job is skipped while the last of its kind is under way."""
        for job in jobs:
            if job.optional:
                if (job.detector, job.context.group) in self._optional:
                    continue
                self._optional.add((job.detector, job.context.group))
            future = self._executors[job.detector].submit(job.work, job, self._folder)
            self._queues[job.detector].append((job, future))

    def collect(self) -> Iterator[tuple[Job, Outcome]]:
        for queue in self._queues.values():
            while queue and queue[0][1].done():
                job, future = queue.popleft()
                if job.optional:
                    self._optional.remove((job.detector, job.context.group))
                yield job, future.result()

    def close(self) -> None:
        for executor in self._executors.values():
            executor.shutdown(cancel_futures=True)
