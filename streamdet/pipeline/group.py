"""One group of records, with its own stream time, warm-up, calibration and window."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from streamdet.alerts.builder import AlertBuilder, Findings
from streamdet.alerts.suppression import Suppressor
from streamdet.alerts.text import iso_time
from streamdet.config.schema import Config
from streamdet.core.arrays import Ints
from streamdet.core.batch import Batch
from streamdet.core.errors import quote
from streamdet.core.events import Emitted, Notice, Suppressed
from streamdet.core.records import RecentRecords, Records
from streamdet.detectors.base import Context, Job, Outcome, Slide
from streamdet.detectors.registry import apply_config, calibrate
from streamdet.features.extractor import Extractor
from streamdet.features.history import Owned
from streamdet.pipeline.counts import GroupSummary
from streamdet.pipeline.step import ARRIVAL, PHASES, Flagged, Step
from streamdet.pipeline.stream_time import RETURN_AFTER, StreamClock
from streamdet.pipeline.warmup import Warmup
from streamdet.pipeline.window import DetectionWindow, WindowState


class GroupState(Struct):
    arrived: int
    primed: int  # the first so many records are history, and raise no alert
    alerts: int
    clock: list[int]
    warmup: int  # how many records the warm-up had
    window: WindowState | None  # None during the warm-up


class StoredGroup(NamedTuple):
    """What a state folder holds of one group."""

    state: GroupState
    records: Records  # the window's, and those since the snapshot
    snapshot: Mapping[Owned, pa.RecordBatch]  # of entity history
    snapshot_at: int  # the records that it has seen
    detectors: Mapping[str, Any]
    cooldowns: Mapping[str, int]


class Group:
    """Owns one group's clock, histories, cooldowns and window. Its methods add to a `Step`."""

    def __init__(self, config: Config, kinds: Collection[str], name: str, secret: bytes) -> None:
        self.config, self.name, self._kinds, self._secret = config, name, kinds, secret
        self.clock = StreamClock(config.window.max_jump_microseconds)
        self.extractor = Extractor(config.features, config.durations, config.history.max_entities)
        self.warmup, self._suppressor = Warmup(config.window), Suppressor(config, secret)
        self._builder = AlertBuilder(config, name)
        self.window: DetectionWindow | None = None
        self.arrived = self.primed = self.warmed_with = self.alerts = self.clock_returns = 0

    def state(self) -> GroupState:
        window, clock = self.window.state() if self.window else None, self.clock.state.tolist()
        return GroupState(self.arrived, self.primed, self.alerts, clock, self.warmed_with, window)

    def summary(self) -> GroupSummary:
        if not self.window:
            return GroupSummary(self.arrived, self.alerts, None, {})
        calibration = self.window.context.calibration
        scales = dict(zip(self.config.features, calibration.scales, strict=True))
        return GroupSummary(self.arrived, self.alerts, calibration.radius, scales)

    def restore(self, step: Step, stored: StoredGroup) -> None:
        config, state, records = self.config, stored.state, stored.records
        self.arrived, self.primed, self.alerts = state.arrived, state.primed, state.alerts
        self.clock.state[:], self.warmed_with = state.clock, state.warmup
        self._suppressor = Suppressor(config, self._secret, stored.cooldowns)
        if not state.window:
            self.warmup.refill(replace(records, values=records.values[:, :0]))
            return
        for fields, snapshot in stored.snapshot.items():
            self.extractor.history.load(fields, snapshot)
        calibration = state.window.calibration
        if since := records.between(stored.snapshot_at, records.end):
            self.extractor.values(since.batch, since.stream_times, calibration.starting_means)
        newest = records.last(config.window.warmup_records).values
        recent = RecentRecords(state.window.first)
        recent.append(records.between(state.window.first, records.end))
        context = Context(config, self.name, apply_config(config, calibration, newest), recent)
        self.window = DetectionWindow(context, self._kinds, state.window, stored.detectors)
        self.window.resubmit(step)

    def process(self, step: Step, batch: Batch, rows: Ints, *, is_history: bool) -> None:
        """Take in records, which stand at `rows` of the pipeline's batch."""
        self.primed += len(batch) if is_history else 0
        while len(batch):
            times, before = batch.times(), self.clock.now or 0
            times = np.zeros(len(batch), np.int64) if times is None else self.clock.advance(times)
            count = len(times)
            if count:
                arrivals = Records(self.arrived, batch.slice(0, count), times, np.empty((count, 0)))
                self._take_in(step, arrivals, rows[:count])
            batch, rows = batch.slice(count, len(batch)), rows[count:]
            if len(batch):
                self._go_back(step, int(times[-1]) if count else before)

    def finish(self, step: Step, row: int) -> None:
        """Judge what is still waiting, now that the input has ended."""
        if self.window:
            self.window.finish(step, row, self.primed)
        elif len(self.warmup):
            self.end_warmup(step, row)

    def complete(self, step: Step, job: Job, outcome: Outcome) -> None:
        assert self.window
        if (found := outcome.findings) and len(found.numbers):
            orders = np.full(len(found.numbers), job.slide.order)
            self._alert(step, job.context, found, orders, job.slide)
        self.window.complete(step, job, outcome)

    def _take_in(self, step: Step, records: Records, rows: Ints) -> None:
        self.arrived, first = records.end, records.first
        if not self.window:
            held = self.warmup.take(records)
            step.records.append((self.name, held))
            if len(self.warmup) == self.warmup.target:
                self.end_warmup(step, int(rows[len(held) - 1]))
            records = records.between(held.end, records.end)
        if self.window and len(records):
            means = self.window.context.calibration.starting_means
            values = self.extractor.values(records.batch, records.stream_times, means)
            records, rows = replace(records, values=values), rows[records.first - first :]
            step.records.append((self.name, records))
            for found in self.window.add(step, records, rows, self.primed):
                orders = rows[found.numbers - records.first] * PHASES + ARRIVAL
                self._alert(step, self.window.context, found, orders)

    def end_warmup(self, step: Step, row: int) -> None:
        config, records = self.config, self.warmup.records()
        self.warmup, self.warmed_with = Warmup(config.window), len(records)
        means = self.extractor.starting_means(records.batch)
        values = self.extractor.values(records.batch, records.stream_times, means)
        records, calibration = replace(records, values=values), calibrate(config, means, values)
        whose = f" for the group {quote(self.name)}" if config.window.grouped else ""
        learnt = f"after {len(records):,} records: {calibration.describe(config.features)}"
        step.notices.append(Notice(logging.INFO, f"warm-up ended{whose} {learnt}"))
        step.records.append((self.name, records))
        context = Context(config, self.name, calibration, RecentRecords())
        window = self.window = DetectionWindow(context, self._kinds, WindowState(calibration), {})
        for found in window.begin(step, records, row, self.primed):
            self._alert(step, context, found, np.full(len(found.numbers), row * PHASES + ARRIVAL))

    def _alert(
        self,
        step: Step,
        context: Context,
        found: Findings,
        orders: Ints,
        slide: Slide | None = None,
    ) -> None:
        """Turn findings into alerts. Those of a job carry its `slide`."""
        flagged = context.recent.take(found.numbers)
        if slide:
            flagged.stream_times = np.full(len(flagged), slide.stream_time)
        step.flagged.append(Flagged(self.name, found, flagged))
        history = int(np.searchsorted(found.numbers, slide.first_live if slide else self.primed))
        if "alert" not in self._kinds or history == len(flagged):
            return
        alerts = self._builder.alerts(found, flagged, context.calibration, context.recent)[history:]
        flagged, orders = flagged.last(len(alerts)), orders[history:]
        reasons, cooldowns = self._suppressor.reasons(found.detector, flagged)
        step.cooldowns.append((self.name, cooldowns))
        self.alerts += reasons.count("")
        times, resolutions = flagged.stream_times, self.clock.resolutions(flagged.stream_times)
        places = zip(orders.tolist(), times.tolist(), resolutions.tolist(), strict=True)
        for alert, reason, (order, time, resolution) in zip(alerts, reasons, places, strict=True):
            event = Suppressed(reason, alert) if reason else alert
            step.events.append(Emitted(order, time, event, resolution))

    def _go_back(self, step: Step, before: int) -> None:
        now = self.clock.now or 0
        text = f"stream time went back from {iso_time(before)} to {iso_time(now)}, after"
        cause = f"{RETURN_AFTER:,} records in a row far behind it"
        step.notices.append(Notice(logging.WARNING, f"{text} {cause}"))
        self.clock_returns += 1
        self.extractor.history.lower_times(now)
        (self.window or self.warmup).lower_times(now)
