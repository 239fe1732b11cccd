"""What the daemon's loop tells the threads that answer for it."""

import logging
import time
from dataclasses import dataclass, field

from msgspec.structs import replace
from prometheus_client import Histogram

from streamdet.core.events import Audit, Window
from streamdet.pipeline.config import Config
from streamdet.pipeline.pipeline import Totals
from streamdet.service.delivery import Courier
from streamdet.service.engine import Engine
from streamdet.sources.live import Health, Polled

_STUCK_SECONDS = 60
_REJECTS_IN_A_ROW = 10
_NOTICE_SECONDS = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Snapshot:
    """The pipeline as of its last commit."""

    drift: dict[str, float]
    stage: str = "starting"
    counts: Totals = field(default_factory=Totals)
    late: int = 0
    stream_time: float = 0
    warmup: float = 0
    size: int = 0
    waiting: int = 0
    entities: int = 0
    slide: Window | None = None
    audit: Audit | None = None
    lof_pruned: float = 0
    waiting_slides: int = 0
    rejects_in_a_row: int = 0
    journal_end: int = 0
    committed_at: float = field(default_factory=time.time)
    max_backlog: int = 1


class Status:
    def __init__(self, config: Config) -> None:
        self.now = Snapshot(dict.fromkeys(config.features, 1.0))
        self.source = Health()
        self.couriers: list[Courier] = []
        self.failed_reloads = 0
        self.latency = Histogram(
            "streamdet_batch_duration_seconds",
            "From receiving a batch to committing its alerts.",
            buckets=[0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5],
            registry=None,
        )
        self._heard: float | None = None
        self._noticed: dict[str, float] = {}

    def publish(self, engine: Engine) -> None:
        pipeline, group = engine.pipeline, engine.pipeline.group
        judging = group.judging
        self.now = Snapshot(
            drift=dict(judging.drift.factors) if judging else self.now.drift,
            stage=pipeline.status,
            counts=replace(pipeline.counts),
            late=group.clock.late,
            stream_time=(group.clock.now or 0) / 1e6,
            warmup=1 if judging else len(group.warmup) / group.warmup.target,
            size=judging.extent.end - judging.extent.start if judging else 0,
            waiting=group.arrived - (judging.extent.end if judging else 0),
            entities=group.extractor.entity_count,
            slide=judging.survey.last if judging else None,
            audit=pipeline.last_audit,
            lof_pruned=judging.lof.pruned if judging and judging.lof else 0,
            waiting_slides=engine.waiting_slides,
            rejects_in_a_row=pipeline.rejects_in_a_row,
            journal_end=engine.journal_end,
            committed_at=engine.committed_at,
            max_backlog=engine.config.state.max_backlog,
        )
        self._heard = time.monotonic()

    def note_batch(self, engine: Engine, polled: Polled, seconds: float) -> None:
        if (batch := polled.batch) is None:
            return
        self.latency.observe(seconds)
        if batch.rejected and self._may_notice("reject"):
            row = batch.rejected[0]
            place = f"{batch.origins[row.origin].name}:{row.position}"
            log.warning("rejected %d, the first at %s: %s", len(batch.rejected), place, row.reason)
        blank = batch.blank_fields(engine.config.layout.keys)
        if blank and self._may_notice("blank"):
            log.warning("records without %r are judged without any history", blank[0])
        if not engine.pipeline.group.judging and self._may_notice("warm-up"):
            log.info("%s", engine.pipeline.status)

    def backlog(self, courier: Courier) -> int:
        return max(0, self.now.journal_end - courier.cursor.number)

    @property
    def backlog_full(self) -> bool:
        return any(self.backlog(courier) >= self.now.max_backlog for courier in self.couriers)

    def faults(self) -> list[str]:
        """Why a restart would help."""
        stuck = self._heard is not None and time.monotonic() - self._heard > _STUCK_SECONDS
        return [f"the main loop has been stuck for over {_STUCK_SECONDS} s"] * stuck

    def problems(self) -> list[str]:
        """Why records are not turning into delivered alerts. The log has the details."""
        checks = {
            "starting": self._heard is None,
            "the source cannot be read": bool(self.source.problems),
            "recent records were all rejected": self.now.rejects_in_a_row >= _REJECTS_IN_A_ROW,
            "a sink's backlog is full, so reading has paused": self.backlog_full,
            **{f"the sink {each.name} is failing": bool(each.problem) for each in self.couriers},
        }
        return self.faults() + [problem for problem, present in checks.items() if present]

    def _may_notice(self, topic: str) -> bool:
        now = time.monotonic()
        if topic in self._noticed and now - self._noticed[topic] < _NOTICE_SECONDS:
            return False
        self._noticed[topic] = now
        return True
