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
        # By detector and group, for each optional job under way, the one to run next.
        self._optional: dict[tuple[str, str], Job | None] = {}

    @property
    def waiting(self) -> int:
        """How many jobs that cannot be skipped are not yet collected."""
        return sum(map(len, self._queues.values())) - len(self._optional)

    @property
    def has_outcomes(self) -> bool:
        return any(queue[0][1].done() for queue in self._queues.values() if queue)

    def submit(self, jobs: Iterable[Job]) -> None:
        """Queue jobs. Of optional ones that find their kind under way, only the last is run."""
        for job in jobs:
            if job.optional:
                kind = job.detector, job.context.group
                self._optional[kind] = job if kind in self._optional else None
                if self._optional[kind]:
                    continue
            future = self._executors[job.detector].submit(job.work, job, self._folder)
            self._queues[job.detector].append((job, future))

    def collect(self) -> Iterator[tuple[Job, Outcome]]:
        for queue in self._queues.values():
            while queue and queue[0][1].done():
                job, future = queue.popleft()
                outcome, kind = future.result(), (job.detector, job.context.group)
                if job.optional and (later := self._optional.pop(kind)) and not outcome.is_corrupt:
                    self.submit([later])
                yield job, outcome

    def close(self) -> None:
        for executor in self._executors.values():
            executor.shutdown(cancel_futures=True)
