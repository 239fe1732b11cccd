"""Batches in, events out, with every record accounted for."""

from operator import attrgetter

from msgspec.structs import astuple

from streamdet.core.batch import Batch
from streamdet.core.events import Alert, Audit, Raised, Reject, rejects_of
from streamdet.pipeline.counts import Counts
from streamdet.pipeline.group import Group


class Totals(Counts):
    audits: int = 0
    audit_mismatches: int = 0  # these are among `audits`


class Summary(Totals, kw_only=True):
    late: int
    ahead: int
    unjudged: int
    clock_returns: int
    window_capped: bool
    radius: float | None
    scales: dict[str, float]


class Pipeline:
    def __init__(self, group: Group, counts: Totals | None = None) -> None:
        self.group, self.counts = group, counts or Totals()
        self.first_reject: Reject | None = None
        self.last_audit: Audit | None = None
        self.rejects_in_a_row = 0

    @property
    def status(self) -> str:
        if self.group.judging:
            return "judging"
        return f"warming up ({len(self.group.warmup):,} of {self.group.warmup.target:,} records)"

    def process(self, batch: Batch) -> list[Raised]:
        """The events of a batch, in the order that its records would cause them one by one."""
        first, now = self.group.arrived, self.group.clock.now or 0
        rejects = rejects_of(batch)
        self.first_reject = self.first_reject or next(iter(rejects), None)
        trailing = sum(row.before_row == len(batch) for row in batch.rejected)
        self.rejects_in_a_row = trailing + (0 if len(batch) else self.rejects_in_a_row)
        self.counts.read += len(batch) + len(rejects)
        self.counts.accepted += len(batch)
        self.counts.rejected += len(rejects)
        raised = self.count(self.group.process(Batch(batch.columns, batch.origins)))
        if not rejects:
            return raised
        pairs = zip(batch.rejected, rejects, strict=True)
        placed = [Raised(first + row.before_row, now, reject) for row, reject in pairs]
        return sorted([*placed, *raised], key=attrgetter("record"))

    def finish(self) -> list[Raised]:
        """The events that the end of the input causes."""
        return self.count(self.group.finish())

    def summary(self) -> Summary:
        group, judging = self.group, self.group.judging
        return Summary(
            *astuple(self.counts),
            late=group.clock.late,
            ahead=group.clock.ahead,
            unjudged=judging.distance.unjudged if judging and judging.distance else 0,
            clock_returns=group.clock_returns,
            window_capped=bool(judging and judging.capped),
            radius=judging.radius if judging else None,
            scales=dict(zip(group.config.features, group.extractor.scales, strict=False)),
        )

    def count(self, raised: list[Raised]) -> list[Raised]:
        detectors = [event.detector for _, _, event in raised if isinstance(event, Alert)]
        self.counts.alerts += len(detectors)
        self.counts.lof_alerts += detectors.count("lof")
        if audits := [event for _, _, event in raised if isinstance(event, Audit)]:
            self.last_audit = audits[-1]
            self.counts.audits += len(audits)
            self.counts.audit_mismatches += sum(bool(audit.disagreements) for audit in audits)
        return raised
