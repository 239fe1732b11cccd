"""All the records that share a state folder: a whole stream, or one partition of it."""

import logging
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
from streamdet.core.arrays import Ints, rows_by_code
from streamdet.core.batch import Batch
from streamdet.core.errors import quote
from streamdet.core.events import Emitted, Notice, Suppressed
from streamdet.features.spec import Owner
from streamdet.pipeline.group import Group, StoredGroup
from streamdet.pipeline.spanning import SpanningFeatures
from streamdet.pipeline.step import PHASES, Step
from streamdet.pipeline.stream_time import StreamClock

OTHER = "(other)"
_MAX_GROUP_NAME = 200


class ScopeState(Struct):
    clock: list[int]
    sequence: int  # how many records have been given a place in the folder's order


class StoredScope(NamedTuple):
    """What a state folder holds."""

    name: str
    state: ScopeState
    groups: Iterable[tuple[str, StoredGroup]]
    snapshot: Mapping[Owner, pa.RecordBatch]  # of the history that spans groups
    since_snapshot: Mapping[str, Iterable[Batch]]  # by group
    budget: Mapping[str, tuple[int, float]]


class Scope:
    """Owns the folder's clock, order of records, suppressor, spanning history and groups."""

    def __init__(self, config: Config, kinds: Collection[str], name: str, secret: bytes) -> None:
        self._config, self._kinds, self._name, self._secret = config, kinds, name, secret
        self._clock, self._sequence = StreamClock(config.window.max_jump_microseconds), 0
        self.spanning, self._suppressor = (
            SpanningFeatures(config, secret),
            Suppressor(config, secret),
        )
        self.groups: dict[str, Group] = {}
        self._by_value: dict[str, Group] = {}  # by its value of `window.by`, in lower case

    def state(self) -> ScopeState:
        return ScopeState(self._clock.state.tolist(), self._sequence)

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
        for name, own in stored.groups:
            records, values = own.records, spanning.get(name, ())
            is_whole = not own.state.window and len(values) == len(records)
            if (
                is_whole and records.batch.sequence()[0] < 0
            ):  # format 1 had no features in a warm-up
                own = own._replace(records=replace(records, values=spanning[name]))
                step.held.append((name, own.records))
            self._new_group(step, name).restore(step, own)
            self._suppressor.restore_cooldowns(name, own.cooldowns)
        window = self._config.window
        # Format 1 told EUR from eur. The larger now takes both, so the other's warm-up must end.
        for group in sorted(self.groups.values(), key=lambda group: -group.arrived):
            value = window.value_in(group.name).casefold() if window.by else ""
            if self._by_value.setdefault(value, group) is not group and not group.window:
                group.end_warmup(step, self.cause(0))

    def process(self, step: Step, batch: Batch, rows: Ints, *, is_history: bool) -> Group:
        """Judge records, which stand at `rows` of the pipeline's batch. Return the last group."""
        before, first = self._clock.now, self._sequence
        self._sequence += len(batch)
        columns = batch.columns.append_column(
            "sequence", pa.array(np.arange(first, self._sequence))
        )
        columns = columns.append_column("clock", pa.array(self._clock.advance(batch)))
        values = self.spanning.add(batch := Batch(columns, batch.origins), before)
        for group, own in self._by_group(step, batch):
            step.groups.add(group.name)
            if own is None:
                group.process(step, batch, values, rows, is_history=is_history)
            else:
                group.process(step, batch.take(own), values[own], rows[own], is_history=is_history)
        return group

    def raise_alerts(self, step: Step) -> None:
        """Add an event for each alert that the step's findings have, suppressed or not."""
        flagged = [each.only(each.is_new) for each in step.flagged if each.alerts]
        if not flagged:
            return
        step.suppressions.append(changes := Suppressions())
        others, step.events = step.events, []
        for each, reasons in zip(flagged, self._suppressor.reasons(flagged, changes), strict=True):
            group, times = self.groups[each.group], each.records.stream_times
            group.alerts += reasons.count("")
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
