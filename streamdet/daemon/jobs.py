"""Runs jobs beside the daemon's loop, so that no alert on arrival waits for them."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from streamdet.detectors.base import Job, Outcome
from streamdet.detectors.model.detector import FitJob
from streamdet.pipeline.step import JobResult, run_job


class JobRunner:
    """Owns a thread and a queue for each detector that has had a job."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._executors = defaultdict[str, ThreadPoolExecutor](lambda: ThreadPoolExecutor(1, "job"))
        self._queues = defaultdict[str, deque[tuple[Job | FitJob, Future[JobResult]]]](deque)
        # By detector and group, for each optional job under way, the one to run next.
        self._optional: dict[tuple[str, str], Job | None] = {}

    @property
    def waiting(self) -> int:
        """How many jobs that cannot be skipped are not yet collected."""
        return sum(map(len, self._queues.values())) - len(self._optional)

    @property
    def has_outcomes(self) -> bool:
        return any(queue[0][1].done() for queue in self._queues.values() if queue)

    def submit(self, jobs: Iterable[Job | FitJob]) -> None:
        """Queue jobs. Of optional ones that find their kind under way, only the last is run."""
        for job in jobs:
            if isinstance(job, Job) and job.optional:
                kind = job.detector, job.context.group
                self._optional[kind] = job if kind in self._optional else None
                if self._optional[kind]:
                    continue
            future = self._executors[job.detector].submit(run_job, job, self._folder)
            self._queues[job.detector].append((job, future))

    def collect(self) -> Iterator[tuple[Job | FitJob, JobResult]]:
        for queue in self._queues.values():
            while queue and queue[0][1].done():
                job, future = queue.popleft()
                outcome = future.result()
                if isinstance(job, Job) and job.optional and isinstance(outcome, Outcome):
                    later = self._optional.pop((job.detector, job.context.group))
                    self.submit([later] if later and not outcome.is_corrupt else [])
                yield job, outcome

    def close(self) -> None:
        for executor in self._executors.values():
            executor.shutdown(cancel_futures=True)
