"""Batches in, events out, with every record accounted for."""

from collections.abc import Collection
from operator import itemgetter

from msgspec import Struct

from streamdet.core.batch import Batch
from streamdet.core.events import Alert, Event, Reject
from streamdet.pipeline.config import Config
from streamdet.pipeline.group import Group, Raised


class Summary(Struct):
    """`accepted`, `rejected`, `duplicate` and `filtered` add up to `read`."""

    read: int
    accepted: int
    rejected: int
    duplicate: int
    filtered: int
    alerts: int
    late: int
    ahead: int
    unjudged: int
    clock_returns: int
    window_capped: bool
    radius: float | None
    scales: dict[str, float]


class Pipeline:
    def __init__(self, config: Config, kinds: Collection[str]) -> None:
        """`kinds` are the types of event that anyone wants."""
        self.config = config
        self.group = Group(config, surveying="window" in kinds)
        self.alerts = self.rejected = 0
        self.first_reject: Reject | None = None

    @property
    def status(self) -> str:
        if (warmup := self.group.warmup) is not None:
            return f"warming up ({len(warmup):,} of {warmup.target:,} records)"
        return "judging"

    def process(self, batch: Batch) -> list[Event]:
        """The events of a batch, in the order that its records would cause them one by one."""
        first = self.group.arrived
        rejects = [
            (
                first + row.before_row,
                Reject(batch.origins[row.origin].describe(row.position), row.reason),
            )
            for row in batch.rejected
        ]
        self.rejected += len(rejects)
        if rejects and not self.first_reject:
            self.first_reject = rejects[0][1]
        raised = list(self.group.process(Batch(batch.columns, batch.origins)))
        if rejects:
            raised = sorted([*rejects, *raised], key=itemgetter(0))
        return self._count(raised)

    def finish(self) -> list[Event]:
        """The events that the end of the input causes."""
        return self._count(list(self.group.finish()))

    def summary(self) -> Summary:
        group = self.group
        return Summary(
            read=group.arrived + self.rejected,
            accepted=group.arrived,
            rejected=self.rejected,
            duplicate=0,
            filtered=0,
            alerts=self.alerts,
            late=group.clock.late,
            ahead=group.clock.ahead,
            unjudged=group.distance.unjudged if group.distance else 0,
            clock_returns=group.clock_returns,
            window_capped=group.capped,
            radius=group.distance.grid.radius if group.distance else None,
            scales=dict(zip(self.config.features, group.extractor.scales.tolist(), strict=False)),
        )

    def _count(self, raised: list[Raised]) -> list[Event]:
        events = [event for _, event in raised]
        self.alerts += sum(isinstance(event, Alert) for event in events)
        return events
