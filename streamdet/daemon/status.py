"""The daemon's health and progress, for the HTTP threads to read."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from operator import add
from queue import SimpleQueue
from typing import Any, NamedTuple

from prometheus_client import Histogram

from streamdet.core.batch import Batch
from streamdet.daemon.partitions import Partitions
from streamdet.pipeline.counts import Totals
from streamdet.pipeline.stats import GroupStats, stage_of
from streamdet.sources.live import Health, Polled
lazy from streamdet.pipeline.learning_stats import LearningStats, notes_on

_STUCK_SECONDS = 60
_REJECTS_IN_A_ROW = 10
_NOTICE_SECONDS = 10
_RECENT_ROWS = 1000


log = logging.getLogger(__name__)


class SinkStatus(NamedTuple):
    """One sink's counts, summed over the state folders."""

    backlog: int = 0
    errors: int = 0
    refused: int = 0
    set_aside: int = 0
    failing: int = 0
    stuck: int = 0
    refusing: int = 0

    @property
    def trouble(self) -> str | None:
        if self.stuck:
            return "stuck, as its receiver takes nothing"
        return "failing" if self.failing else "refusing every event" if self.refusing else None


class RecentRejects(NamedTuple):
    """Among about the last `_RECENT_ROWS` rows; earlier ones fade out."""

    read: int
    rejected: float
    reason: str  # of the latest

    def after(self, batch: Batch) -> RecentRejects:
        faults, rows = batch.faults, len(batch) + len(batch.rejected)
        kept = min(self.read, max(_RECENT_ROWS - rows, 0))
        rejected = self.rejected * kept / max(self.read, 1) + len(faults)
        return RecentRejects(kept + rows, rejected, faults[-1].reason if faults else self.reason)


class Status:
    """Owns what the probes, the metrics and the live page read, as of the last commit."""

    def __init__(self, partitions: Partitions) -> None:
        self.partitions, self.source = partitions, Health()
        self.failed_reloads, self._clock = 0, partitions.clock
        self.latency = Histogram(
            "streamdet_batch_duration_seconds",
            "From receiving a batch to committing its alerts.",
            buckets=[0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5],
            registry=None,
        )
        self.deaths: list[str] = []
        self.reload_fault: str | None = None
        self.recent_rejects = RecentRejects(0, 0, "")
        self._heard: float | None = None
        self._noticed: dict[str, float] = {}
        self._questions: SimpleQueue[tuple[Callable[[], Any], Future[Any], bool]] = SimpleQueue()

    @property
    def groups(self) -> dict[str, GroupStats]:
        return {**each.engine.stats for each in self.partitions}

    @property
    def counts(self) -> Totals:
        return sum((each.engine.counts for each in self.partitions), Totals())

    @property
    def seconds_since_commit(self) -> float:
        now = self._clock.now()
        return now - max((each.engine.committed_at for each in self.partitions), default=now)

    @property
    def silent_seconds(self) -> float | None:
        """Since the loop last showed that it is alive, or None while the daemon starts."""
        return None if self._heard is None else self._clock.monotonic() - self._heard

    @property
    def stage(self) -> str:
        window = self.partitions.config.window
        if self._heard is None:
            return "starting"
        notes = notes_on(self.learning) if self.learning else []
        return "; ".join([stage_of(self.groups.values(), window), *notes])

    @property
    def learning(self) -> list[LearningStats]:
        return [stats for each in self.partitions for stats in each.engine.learning]

    @property
    def label_problems(self) -> list[str]:
        feeds = filter(None, (each.label_feed for each in self.partitions))
        return sorted(
            {problem for feed in feeds for problem in list(feed.health.problems.values())}
        )

    @property
    def sinks(self) -> dict[str, SinkStatus]:
        sinks = dict.fromkeys(self.partitions.config.sink_names, SinkStatus())
        for partition in self.partitions:
            for worker in partition.sink_workers:
                own = SinkStatus(
                    backlog=max(0, partition.engine.journal_end - worker.cursor.number),
                    errors=worker.errors,
                    refused=worker.cursor.refused,
                    set_aside=worker.set_aside_count,
                    failing=bool(worker.problem),
                    stuck=worker.is_stuck,
                    refusing=worker.cursor.refused_in_a_row >= _REJECTS_IN_A_ROW,
                )
                others = sinks.get(worker.name, SinkStatus())
                sinks[worker.name] = SinkStatus(*map(add, others, own, strict=True))
        return sinks

    @property
    def backlog_full(self) -> bool:
        most = self.partitions.config.state.max_backlog
        return any(sink.backlog >= most for sink in self.sinks.values())

    def publish(self) -> None:
        """Show that the loop is alive, and answer questions. Call it between commits."""
        self._heard = self._clock.monotonic()
        while not self._questions.empty():
            question, answer, writes = self._questions.get()
            if answer.set_running_or_notify_cancel():
                try:
                    answer.set_result(question())
                except Exception as error:
                    answer.set_exception(error)
                    if writes:  # memory may now be ahead of the disk
                        raise

    def ask[Answer](
        self, question: Callable[[], Answer], *, writes: bool = False
    ) -> Future[Answer]:
        """Have the loop call `question` between commits, while the pipelines stand still."""
        answer: Future[Answer] = Future()
        self._questions.put((question, answer, writes))
        return answer

    def note_batch(self, polled: Polled, seconds: float) -> None:
        if (batch := polled.batch) is None:
            return
        self.latency.observe(seconds)
        self.recent_rejects = self.recent_rejects.after(batch)
        if (faults := batch.faults) and self._may_notice("reject"):
            row = faults[0]
            place = batch.origins[row.origin].record_id(row.position)
            log.warning("rejected %d, the first at %s: %s", len(faults), place, row.reason)
        blank = batch.blank_fields(self.partitions.config.history_fields)
        if blank and self._may_notice("blank"):
            log.warning("records without %r are judged without any history", blank[0])
        if self._may_notice("warm-up") and any(not group.judging for group in self.groups.values()):
            log.info("%s", self.stage)

    def watch(self, source: Health) -> None:
        self.source = source

    def note_reload(self, fault: str | None) -> None:
        self.failed_reloads, self.reload_fault = self.failed_reloads + bool(fault), fault

    def note_death(self, death: threading.ExceptHookArgs) -> None:
        """Log a thread that an exception has ended; a `threading.excepthook`."""
        name = death.thread.name if death.thread else ""
        log.error("the thread %r has died: %r", name, death.exc_value)
        if name.startswith("streamdet"):  # a library's are replaced when it connects again
            self.deaths.append(f"the thread {name!r} has died")

    def faults(self) -> list[str]:
        """The reasons for /healthz to fail, which a restart would mend."""
        if (self.silent_seconds or 0) > _STUCK_SECONDS:
            return [f"the main loop has been stuck for over {_STUCK_SECONDS} s", *self.deaths]
        return list(self.deaths)

    def problems(self) -> list[str]:
        """The reasons for /readyz to fail: why records are not becoming delivered alerts."""
        all_rejected = self.partitions.rejects_in_a_row >= _REJECTS_IN_A_ROW
        checks = {
            "starting": self._heard is None,
            "the source cannot be read": bool(self.source.problems),
            "the labels cannot be read": bool(self.label_problems),
            "recent records were all rejected": all_rejected,
            "a sink's backlog is full, so reading has paused": self.backlog_full,
            **{f"the sink {name} is {it.trouble}": it.trouble for name, it in self.sinks.items()},
        }
        return self.faults() + [problem for problem, present in checks.items() if present]

    def _may_notice(self, topic: str) -> bool:
        now = self._clock.monotonic()
        if topic in self._noticed and now - self._noticed[topic] < _NOTICE_SECONDS:
            return False
        self._noticed[topic] = now
        return True
