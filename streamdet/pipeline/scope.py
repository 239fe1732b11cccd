"""All the records that share a state folder: a whole stream, or one partition of it."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from streamdet.alerts.findings import Cause
from streamdet.alerts.suppression import Suppressions, Suppressor
from streamdet.config.schema import Config
from streamdet.core.arrays import Floats, Ints, rows_by_code
from streamdet.core.batch import Batch
from streamdet.core.errors import quote
from streamdet.core.events import Emitted, Notice, Suppressed
from streamdet.core.labels import FRAUD, Labels
from streamdet.core.records import runs_of
from streamdet.detectors.model.fitting import Fitted
from streamdet.features.spec import Owner
from streamdet.pipeline.group import FraudChange, Group, StoredGroup
from streamdet.pipeline.spanning import SpanningFeatures
from streamdet.pipeline.step import PHASES, Scores, Step
from streamdet.pipeline.stream_time import StreamClock
from streamdet.storage.archive import Archive
lazy from streamdet.pipeline.learning import Learning
lazy from streamdet.pipeline.scoring import Scoring
lazy from streamdet.pipeline.stored_learning import StoredLearning, restore_learning

OTHER = "(other)"
_MAX_GROUP_NAME = 200


class ScopeState(Struct):
    clock: list[int]
    sequence: int  # how many records have been given a place in the folder's order
    name: str = ""


class StoredScope(NamedTuple):
    """What a state folder holds."""

    name: str
    state: ScopeState
    groups: Iterable[tuple[str, StoredGroup]]
    snapshot: Mapping[Owner, pa.RecordBatch]  # of the history that spans groups
    since_snapshot: Mapping[str, Iterable[Batch]]  # by group
    budget: Mapping[str, tuple[int, float]]
    learning: StoredLearning | None
    archive: Archive


class Scope:
    """Owns the folder's clock, order of records, suppressor, shared history, groups and labels."""

    def __init__(self, config: Config, kinds: Collection[str], name: str, secret: bytes) -> None:
        self._config, self._kinds, self._name, self._secret = config, kinds, name, secret
        self._clock, self._sequence = StreamClock(config.window.max_jump_microseconds), 0
        self.spanning, self._suppressor = (
            SpanningFeatures(config, secret),
            Suppressor(config, secret),
        )
        self.groups: dict[str, Group] = {}
        self._by_value: dict[str, Group] = {}  # by its value of `window.by`, in lower case
        self.learning: Learning | None = None
        self._scoring: Scoring | None = None
        self._begin_learning(Archive(), 0)

    def state(self) -> ScopeState:
        return ScopeState(self._clock.state.tolist(), self._sequence, self._name)

    def cause(self, row: int) -> Cause:
        """For events that no record causes, as at the end of the input."""
        return Cause(row * PHASES, self._sequence, self._clock.now or 0)

    def restore(self, step: Step, stored: StoredScope) -> None:
        self._clock.state[:], self._sequence = stored.state.clock, stored.state.sequence
        self._suppressor = Suppressor(self._config, self._secret, stored.budget)
        for owner, snapshot in stored.snapshot.items():
            self.spanning.history.load(owner, snapshot)
        spanning = (
            self.spanning.add_stored(stored.since_snapshot) if self.spanning.is_needed else {}
        )
        frauds = defaultdict[str, list[int]](list)
        for sequence, label in (stored.learning.standing if stored.learning else {}).items():
            if label.verdict == FRAUD:
                frauds[label.group].append(sequence)
        for name, own in stored.groups:
            records, values = own.records, spanning.get(name, ())
            is_whole = not own.state.window and len(values) == len(records)
            if is_whole and records.batch.sequence()[0] < 0:
                # Format 1 stored no features during a warm-up.
                own = own._replace(records=replace(records, values=spanning[name]))
                step.held.append((name, own.records))
            group = self._new_group(step, name)
            group.frauds.update(frauds[name])
            group.restore(step, own)
            self._suppressor.restore_cooldowns(name, own.cooldowns)
        window = self._config.window
        # Format 1 told EUR from eur. The larger now takes both, so the other's warm-up must end.
        for group in sorted(self.groups.values(), key=lambda group: -group.arrived):
            value = window.value_in(group.name).casefold() if window.by else ""
            if self._by_value.setdefault(value, group) is not group and not group.window:
                group.end_warmup(step, self.cause(0))
        self._begin_learning(
            stored.archive, stored.learning.state.kept_from if stored.learning else 0
        )
        if self.learning and stored.learning:
            restore_learning(self._config, self.learning, stored.learning, self.groups)

    def label(self, labels: Labels) -> None:
        """Take in labels, which apply from the next record on, or wait for their time."""
        assert self.learning
        self._tell_groups(self.learning.add_labels(labels, self.cause(0), self._clock.now))

    def complete_fit(self, step: Step, fitted: Fitted | Notice) -> None:
        assert self._scoring
        self._scoring.complete(step, fitted)

    def conclude(self, step: Step) -> None:
        """End a step: score what can be scored, and turn all findings into events."""
        if self._scoring:
            self._scoring.advance(step)
        self._raise_alerts(step)
        if self.learning:
            self.learning.note_alerts(step.alerted)
            self.learning.finish_step(step, self.groups)

    def process(self, step: Step, batch: Batch, rows: Ints, *, is_history: bool) -> Group:
        """Judge records, which stand at `rows` of the pipeline's batch. Return the last group."""
        before, first = self._clock.now, self._sequence
        self._sequence += len(batch)
        columns = batch.columns.append_column(
            "sequence", pa.array(np.arange(first, self._sequence))
        )
        columns = columns.append_column("clock", pa.array(self._clock.advance(batch)))
        values = self.spanning.add(batch := Batch(columns, batch.origins), before)
        if not self.learning:
            return self._deal_out(step, batch, values, rows, is_history=is_history)
        # The ledger takes one run of the clock at a time.
        for run, _ in runs_of(batch.clock(), None):
            part = batch.slice(run.start, run.stop), values[run], rows[run]
            last = self._deal_out(step, *part, is_history=is_history)
        return last

    def _deal_out(
        self, step: Step, batch: Batch, values: Floats, rows: Ints, *, is_history: bool
    ) -> Group:
        shares, changes = list(self._by_group(step, batch)), dict[str, list[FraudChange]]()
        if learning := self.learning:
            codes = np.zeros(len(batch), np.int32)
            for code, (_, own) in enumerate(shares):
                codes[own] = code
            names = pa.array([group.name for group, _ in shares], pa.string()).take(codes)
            intake = learning.take_in(learning.rows_of(batch, names), rows * PHASES)
            changes = intake.changes
        arrivals = []
        for group, own in shares:
            step.groups.add(group.name)
            part = (
                (batch, values, rows) if own is None else (batch.take(own), values[own], rows[own])
            )
            taken = group.process(step, *part, changes.pop(group.name, []), is_history=is_history)
            arrivals += [(group, records) for records in taken]
        self._tell_groups(changes)
        if learning:
            learning.add_inputs(intake, arrivals, rows * PHASES)
        return shares[-1][0]

    def _tell_groups(self, changes: Mapping[str, list[FraudChange]]) -> None:
        for name in changes.keys() & self.groups.keys():
            for change in changes[name]:
                self.groups[name].learn(change)

    def _begin_learning(self, archive: Archive, first: int) -> None:
        if self._config.labels:
            self.learning = Learning(self._config, self._kinds, self._secret, archive, first)
            if self.learning.model:
                self._scoring = Scoring(self._name, self._kinds, self.learning, self.groups)

    def _raise_alerts(self, step: Step) -> None:
        """Add an event for each alert that the step's findings have, suppressed or not."""
        flagged = [each.only(each.is_new) for each in step.flagged if each.alerts]
        if not flagged:
            return
        step.suppressions.append(changes := Suppressions())
        others, step.events = step.events, []
        for each, reasons in zip(flagged, self._suppressor.reasons(flagged, changes), strict=True):
            group, times = self.groups[each.group], each.records.stream_times
            is_raised, found = np.array([not reason for reason in reasons]), each.findings
            group.alerts += int(is_raised.sum())
            sequences = each.records.batch.sequence()[is_raised]
            step.alerted.append(
                Scores(self._name, found.detector, sequences, found.scores[is_raised])
            )
            orders, resolutions = (
                each.causes[:, 0].tolist(),
                group.clock.resolutions(times).tolist(),
            )
            for alert, reason, order, time, resolution in zip(
                each.alerts, reasons, orders, times.tolist(), resolutions, strict=True
            ):
                event = Suppressed(reason, alert) if reason else alert
                step.events.append(Emitted(order, time, event, resolution))
        step.events += others  # a slide's alerts come before its event

    def _by_group(self, step: Step, batch: Batch) -> Iterator[tuple[Group, Ints | None]]:
        """Groups come in the order of their first rows. None stands for all rows."""
        if not (by := self._config.window.by):
            yield self._group_for(step, ""), None
            return
        names = pc.utf8_trim_whitespace(batch.texts(by).fill_null(""))
        coded = pc.utf8_slice_codeunits(names, 0, _MAX_GROUP_NAME).dictionary_encode()
        groups = [self._group_for(step, value) for value in coded.dictionary.to_pylist()]
        places = {group: place for place, group in enumerate(dict.fromkeys(groups))}
        if len(places) == 1:
            yield groups[0], None
            return
        codes = np.array([places[group] for group in groups]).take(coded.indices.to_numpy())
        yield from zip(places, rows_by_code(codes), strict=True)

    def _group_for(self, step: Step, value: str) -> Group:
        if group := self._by_value.get(value.casefold()):
            return group
        window = self._config.window
        if len(self._by_value) - (OTHER in self._by_value) >= window.max_groups and value != OTHER:
            if OTHER not in self._by_value:
                cause = f"{quote(value)} is past window.max_groups ({window.max_groups:,})"
                text = f"{cause}, so it and later new values share the group {OTHER}"
                step.notices.append(Notice(logging.WARNING, text))
            return self._group_for(step, OTHER)
        name = "/".join([self._name, value]) if self._name and window.by else self._name or value
        group = self._by_value[value.casefold()] = self._new_group(step, name)
        return group

    def _new_group(self, step: Step, name: str) -> Group:
        step.groups.add(name)
        self.groups[name] = Group(self._config, self._kinds, name, self._secret)
        return self.groups[name]
