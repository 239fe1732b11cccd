"""Batches in, steps out, with every record accounted for. It has no disk, thread or wall clock."""

import logging
from collections.abc import Collection, Iterable, Iterator
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import asdict

from streamdet.alerts.masking import Masker
from streamdet.config.schema import Config
from streamdet.core.arrays import Ints
from streamdet.core.batch import Batch, Rejected
from streamdet.core.errors import quote
from streamdet.core.events import Alert, Audit, Emitted, Notice, Reject, Suppressed, rejects_of
from streamdet.detectors.base import Job, Outcome
from streamdet.detectors.registry import DETECTORS
from streamdet.features.keys import NO_SECRET, with_keys
from streamdet.pipeline.admission import Admission
from streamdet.pipeline.counts import GroupSummary, Summary, Totals
from streamdet.pipeline.group import Group, StoredGroup
from streamdet.pipeline.step import PHASES, REJECT, Step

_MAX_GROUP_NAME = 200


class Pipeline:
    """Owns the counts and the groups, and deals records out to them."""

    def __init__(self, config: Config, kinds: Collection[str], secret: bytes = NO_SECRET) -> None:
        """`kinds` are the types of event that the caller wants; others may not be made."""
        self.config, self._kinds, self._secret = config, kinds, secret
        self._admission, self.masker = Admission(config), Masker(config)
        self._keyed_fields = config.keyed_fields
        self.groups: dict[str, Group] = {}  # without `window.by`, one named ""
        self.counts = Totals(by_detector=dict.fromkeys((each.name for each in DETECTORS), 0))
        self.first_reject: Reject | None = None
        self.rejects_in_a_row = 0
        self._told_full = False
        self._now = 0  # the stream time of the group that had the last record

    def restore(
        self,
        counts: Totals,
        ids: Iterable[Ints],
        id_shapes: list[int],
        groups: Iterable[tuple[str, StoredGroup]],
    ) -> Step:
        """Take back what a checkpoint holds. The step has the jobs that were cut short."""
        step = Step()
        self.counts += counts
        self.masker = Masker(self.config, id_shapes)
        self._admission.remember(ids)
        for name, stored in groups:
            self._group(step, name).restore(step, stored)
        return step

    def process(self, batch: Batch) -> Step:
        """Judge a batch. Its events are in the order that its records would cause one by one."""
        step, now = Step(), self._now
        self.counts.read += len(batch) + len(batch.rejected)
        turned_away = self._deal_out(step, batch, self.counts, is_history=False)
        rejected = sorted([*batch.rejected, *turned_away], key=attrgetter("before_row"))
        self._count_run_of_rejects(len(batch), rejected, {row.before_row for row in turned_away})
        rejects = rejects_of(Batch(batch.columns, batch.origins, rejected))
        self.first_reject = self.first_reject or next(iter(rejects), None)
        self.counts.rejected += len(rejects)
        for row, reject in zip(rejected, rejects, strict=True):
            step.events.append(Emitted(row.before_row * PHASES + REJECT, now, reject))
        return self._counted(step)

    def prime(self, batch: Batch) -> Step:
        """Take in history, which raises no alert and is not counted."""
        self._deal_out(step := Step(), batch, Totals(), is_history=True)
        return step

    def end_warmups(self, min_records: int) -> Step:
        """End each warm-up that has at least so many records."""
        step = Step(groups=set(self.groups))
        for group in self.groups.values():
            if len(group.warmup) >= min_records:
                group.end_warmup(step, 0)
        return self._counted(step)

    def finish(self) -> Step:
        """End the input: the warm-ups, and the slides that are under way."""
        step = Step(groups=set(self.groups))
        for row, name in enumerate(sorted(self.groups)):
            self.groups[name].finish(step, row)
        return self._counted(step)

    def complete(self, job: Job, outcome: Outcome) -> Step:
        """Take in what a job's `work` returned."""
        step = Step(groups={job.context.group})
        self.groups[job.context.group].complete(step, job, outcome)
        return self._counted(step)

    def run_jobs(self, step: Step) -> Step:
        """Do a step's jobs now. The result has their events too, each in its place."""
        jobs, step.jobs = step.jobs, []
        for job in jobs:
            step.extend(self.complete(job, job.work(job, None)))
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
            window_capped=any(window.capped for window in windows),
            radius=only.radius,
            scales=only.scales,
            groups=each if self.config.window.grouped else None,
        )

    def _deal_out(
        self, step: Step, batch: Batch, counts: Totals, *, is_history: bool
    ) -> list[Rejected]:
        """Give each group its records, and return those for which there is no group."""
        batch, turned_away = with_keys(batch, self._keyed_fields, self._secret), []
        admitted = self._admission.admit(step, batch, counts)
        batch = self.masker.mask(Batch(batch.columns, batch.origins))  # no card gets past this
        for name, rows in self._by_group(batch, admitted):
            if name not in self.groups and len(self.groups) >= self.config.window.max_groups:
                turned_away += self._turn_away(step, batch, name, rows)
                continue
            group = self._group(step, name)
            own = batch if len(rows) == len(batch) else batch.take(rows)
            group.process(step, own, rows, is_history=is_history)
            counts.accepted, self._now = counts.accepted + len(rows), group.clock.now or 0
        return turned_away

    def _group(self, step: Step, name: str) -> Group:
        step.groups.add(name)
        if name not in self.groups:
            self.groups[name] = Group(self.config, self._kinds, name, self._secret)
        return self.groups[name]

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

    def _by_group(self, batch: Batch, rows: Ints) -> Iterator[tuple[str, Ints]]:
        """Groups come in the order of their first rows."""
        if len(rows) and self.config.window.scope == "partition":
            for partition, own in _runs(pa.array(batch.partitions()[rows]), rows):
                for value, part in self._by_value(batch, own):
                    yield f"{partition}/{value}" if self.config.window.by else str(partition), part
        elif len(rows):
            yield from self._by_value(batch, rows)

    def _by_value(self, batch: Batch, rows: Ints) -> Iterable[tuple[str, Ints]]:
        if not (by := self.config.window.by):
            return [("", rows)]
        names = pc.utf8_trim_whitespace(batch.texts(by).take(rows).fill_null(""))
        return _runs(pc.utf8_slice_codeunits(names, 0, _MAX_GROUP_NAME), rows)

    def _count_run_of_rejects(self, rows: int, rejected: list[Rejected], refused: set[int]) -> None:
        last_valid = next((row for row in reversed(range(rows)) if row not in refused), -1)
        run = sum(row.before_row > last_valid for row in rejected)
        self.rejects_in_a_row = run if last_valid >= 0 else self.rejects_in_a_row + run

    def _turn_away(self, step: Step, batch: Batch, name: str, rows: Ints) -> list[Rejected]:
        limit = self.config.window.max_groups
        reason = f"the group {quote(name)} is past the limit of {limit:,} groups"
        if not self._told_full:
            self._told_full = True
            text = f"{reason}, so its records are rejected; raise window.max_groups"
            step.notices.append(Notice(logging.ERROR, text))
        origins, positions = (batch.columns[key].to_numpy()[rows] for key in ("origin", "position"))
        places = zip(origins.tolist(), positions.tolist(), rows.tolist(), strict=True)
        return [
            Rejected(origin, position, f"{reason} (window.max_groups)", row)
            for origin, position, row in places
        ]


def _runs(values: pa.Array, rows: Ints) -> Iterable[tuple[Any, Ints]]:
    """Each distinct value, with the rows that have it."""
    coded = values.dictionary_encode()
    codes = coded.indices.to_numpy()
    order = np.argsort(codes.astype(np.min_scalar_type(len(coded.dictionary))), kind="stable")
    runs = np.split(rows[order], np.bincount(codes).cumsum()[:-1])
    return zip(coded.dictionary.to_pylist(), runs, strict=True)
