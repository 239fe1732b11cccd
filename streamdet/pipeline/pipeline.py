"""Batches in, steps out, with every record accounted for. It has no disk, thread or wall clock."""

from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from operator import attrgetter

import numpy as np
from msgspec.structs import asdict

from streamdet.alerts.masking import Masker
from streamdet.config.schema import Config
from streamdet.core.arrays import Ints, rows_by_code
from streamdet.core.batch import Batch
from streamdet.core.events import Alert, Audit, Emitted, Reject, Suppressed, rejects_of
from streamdet.core.labels import Labels
from streamdet.detectors.base import Job, Outcome
from streamdet.detectors.model.detector import FitJob
from streamdet.detectors.registry import detector_names
from streamdet.features.keys import NO_SECRET, with_keys
from streamdet.pipeline.admission import Admission
from streamdet.pipeline.counts import GroupSummary, Summary, Totals
from streamdet.pipeline.group import Group
from streamdet.pipeline.scope import Scope, StoredScope
from streamdet.pipeline.step import PHASES, REJECT, JobResult, Step, run_job
lazy from streamdet.pipeline.learning_stats import label_summary


class Pipeline:
    """Owns the counts, and deals records out to a scope for the stream or for each partition."""

    def __init__(self, config: Config, kinds: Collection[str], secret: bytes = NO_SECRET) -> None:
        """`kinds` are the types of event that the caller wants; others may not be made."""
        self.config, self._kinds, self._secret = config, kinds, secret
        self._admission, self.masker = Admission(config, secret), Masker(config)
        self._keyed_fields = config.keyed_fields
        self.scopes: dict[str, Scope] = {}  # by partition, or one named ""
        self.groups = ChainMap[str, Group]()  # of all scopes; without `window.by`, named as theirs
        self.counts = Totals(by_detector=dict.fromkeys(detector_names(), 0))
        self.first_reject: Reject | None = None
        self.rejects_in_a_row = 0
        self._rows = 0  # of all batches so far, so that events that wait keep their order
        self._now = 0  # the stream time of the group that had the last record

    def restore(
        self, counts: Totals, ids: Iterable[Ints], id_shapes: list[int], stored: StoredScope
    ) -> Step:
        """Take back what a checkpoint holds. The step has the jobs that were cut short."""
        step = Step()
        self.counts += counts
        self.masker = Masker(self.config, id_shapes)
        self._admission.remember(ids)
        with self._in_scope(step, stored.name) as (scope, own):
            scope.restore(own, stored)
        return self._counted(step)

    def process(self, batch: Batch) -> Step:
        """Judge a batch. Its events are in the order that its records would cause one by one."""
        step, now, first, rejects = Step(), self._now, self._rows, rejects_of(batch)
        self.counts.read += len(batch) + len(batch.rejected)
        self.counts.filtered += len(batch.rejected) - len(rejects)
        self.counts.rejected += len(rejects)
        self._deal_out(step, batch, self.counts, is_history=False)
        trailing = sum(row.before_row == len(batch) for row in batch.faults)
        self.rejects_in_a_row = trailing + (0 if len(batch) else self.rejects_in_a_row)
        self.first_reject = self.first_reject or next(iter(rejects), None)
        for row, reject in zip(batch.faults, rejects, strict=True):
            step.events.append(Emitted((first + row.before_row) * PHASES + REJECT, now, reject))
        return self._counted(step)

    def open_scopes(self, names: Iterable[str]) -> None:
        """Labels reach only the scopes that are open. A record opens its own."""
        for name in names:
            if name not in self.scopes:
                self.scopes[name] = Scope(self.config, self._kinds, name, self._secret)
                self.groups.maps.append(self.scopes[name].groups)

    def label(self, labels: Labels) -> Step:
        """Take in labels. Each applies before the first record at or past its time."""
        step = Step(events=[Emitted(0, self._now, reject) for reject in labels.rejects])
        self.open_scopes([] if self.config.window.scope == "partition" else [""])
        for name in self.scopes:
            with self._in_scope(step, name) as (scope, _):
                scope.label(labels)
        return self._counted(step)

    def prime(self, batch: Batch) -> Step:
        """Take in history, which raises no alert and is not counted."""
        self._deal_out(step := Step(), batch, Totals(), is_history=True)
        return step

    def end_warmups(self, min_records: int) -> Step:
        """End each warm-up that has at least so many records."""
        step = Step(groups=set(self.groups))
        for name, group in self.groups.items():
            if len(group.warmup) >= min_records:
                with self._in_scope(step, self.config.window.scope_of(name)) as (scope, own):
                    group.end_warmup(own, scope.cause(0))
        return self._counted(step)

    def finish(self) -> Step:
        """End the input: the warm-ups, and the slides that are under way."""
        step = Step(groups=set(self.groups))
        for row, name in enumerate(sorted(self.groups)):
            with self._in_scope(step, self.config.window.scope_of(name)) as (scope, own):
                scope.groups[name].finish(own, scope.cause(row))
        return self._counted(step)

    def complete(self, job: Job | FitJob, outcome: JobResult) -> Step:
        """Take in what `run_job` returned."""
        if isinstance(job, FitJob):
            assert not isinstance(outcome, Outcome)
            with self._in_scope(step := Step(), job.scope) as (scope, own):
                scope.complete_fit(own, outcome)
            return self._counted(step)
        assert isinstance(outcome, Outcome)
        name = job.context.group
        step = Step(groups={name})
        with self._in_scope(step, self.config.window.scope_of(name)) as (scope, own):
            scope.groups[name].complete(own, job, outcome)
        return self._counted(step)

    def run_jobs(self, step: Step) -> Step:
        """Do a step's jobs now. The result has their events too, each in its place."""
        while jobs := step.jobs:  # a fit may lead to the next
            step.jobs = []
            for job in jobs:
                step.extend(self.complete(job, run_job(job, None)))
        step.events.sort(key=attrgetter("order"))
        return step

    def summary(self) -> Summary:
        groups = self.groups.values()
        windows = [group.window for group in groups if group.window]
        each = {name: self.groups[name].summary() for name in sorted(self.groups)}
        only = next(iter(each.values())) if len(each) == 1 else GroupSummary(0, 0, None, {})
        return Summary(
            **asdict(self.counts),
            late=sum(group.clock.late for group in groups),
            ahead=sum(group.clock.ahead for group in groups),
            unjudged=int(sum(window.figures().get("unjudged", 0) for window in windows)),
            clock_returns=sum(group.clock_returns for group in groups),
            mends=sum(group.mends for group in groups),
            window_capped=any(window.ranges.is_capped for window in windows),
            radius=only.radius,
            scales=only.scales,
            labels=label_summary(self.scopes.values()) if self.config.labels else None,
            groups=each if self.config.window.grouped else None,
        )

    def _deal_out(self, step: Step, batch: Batch, counts: Totals, *, is_history: bool) -> None:
        batch = with_keys(batch, self._keyed_fields, self._secret)
        admitted = self._admission.admit(step, batch, counts)
        batch = self.masker.mask(Batch(batch.columns, batch.origins))  # no card gets past this
        counts.accepted += len(admitted)
        first, self._rows = self._rows, self._rows + len(batch)
        for name, rows in self._by_scope(batch, admitted):
            records = batch if len(rows) == len(batch) else batch.take(rows)
            with self._in_scope(step, name) as (scope, own):
                last = scope.process(own, records, first + rows, is_history=is_history)
                self._now = last.clock.now or 0

    def _by_scope(self, batch: Batch, rows: Ints) -> Iterable[tuple[str, Ints]]:
        if not len(rows):
            return []
        if self.config.window.scope != "partition":
            return [("", rows)]
        partitions, codes = np.unique(batch.partitions()[rows], return_inverse=True)
        return zip(map(str, partitions), (rows[own] for own in rows_by_code(codes)), strict=True)

    @contextmanager
    def _in_scope(self, step: Step, name: str) -> Iterator[tuple[Scope, Step]]:
        """Give a scope a step of its own, whose findings then become alerts and join `step`."""
        self.open_scopes([name])
        scope, own = self.scopes[name], Step()
        yield scope, own
        scope.conclude(own)
        # In the folder's order, as the budget must see their alerts.
        own.jobs.sort(key=lambda job: job.slide.cause.sequence if isinstance(job, Job) else 0)
        step.extend(own)

    def _counted(self, step: Step) -> Step:
        counts = self.counts
        step.events.sort(key=attrgetter("order"))
        for event in map(attrgetter("event"), step.events):
            if isinstance(event, Alert):
                counts.alerts += 1
                counts.by_detector[event.detector] += 1
            elif isinstance(event, Suppressed):
                counts.suppressed += 1
            elif isinstance(event, Audit):
                counts.audits += 1
                counts.audit_mismatches += bool(event.disagreements)
        return step
