"""One group of records, with its own stream time, warm-up, calibration and window."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from streamdet.alerts.builder import AlertBuilder
from streamdet.alerts.findings import EARLIEST, Cause, Findings, Flagged
from streamdet.alerts.text import iso_time
from streamdet.config.schema import Config
from streamdet.core.arrays import Floats, Ints
from streamdet.core.batch import Batch
from streamdet.core.errors import quote
from streamdet.core.events import Notice
from streamdet.core.records import RecentRecords, Records
from streamdet.detectors.base import Context, Job, Outcome, Slide
from streamdet.detectors.registry import apply_config
from streamdet.features.extractor import Extractor
from streamdet.features.spec import Owner
from streamdet.pipeline import mending
from streamdet.pipeline.counts import GroupSummary
from streamdet.pipeline.step import ARRIVAL, Step, cause_of, causes_of, in_phase
from streamdet.pipeline.stream_time import RETURN_AFTER, StreamClock, runs_of
from streamdet.pipeline.warmup import Warmup
from streamdet.pipeline.window import DetectionWindow, WindowState


class GroupState(Struct):
    arrived: int
    primed: int  # the first so many records are history, and raise no alert
    alerts: int
    clock: list[int]
    warmup: int  # how many records the warm-up had
    window: WindowState | None  # None during the warm-up
    alerted: dict[str, list[int]] = {}  # during the warm-up, by detector
    mends: int = 0


class StoredGroup(NamedTuple):
    """What a state folder holds of one group."""

    state: GroupState
    records: Records  # the window's, and those since the snapshot
    snapshot: Mapping[Owner, pa.RecordBatch]  # of entity history
    snapshot_at: int  # the records that it has seen
    detectors: Mapping[str, Any]
    cooldowns: Mapping[str, int]


class Group:
    """Owns one group's clock, history of amounts and window. Its methods add to a `Step`."""

    def __init__(self, config: Config, kinds: Collection[str], name: str, secret: bytes) -> None:
        self.config, self.name, self._kinds, self._secret = config, name, kinds, secret
        self.clock = StreamClock(config.window.max_jump_microseconds)
        self.extractor = Extractor(config.group_plan, secret)
        self.warmup, self._builder = Warmup(config, name, secret), AlertBuilder(config, name)
        self.window: DetectionWindow | None = None
        self.arrived = self.primed = self.warmed_with = 0
        self.alerts = self.clock_returns = self.mends = 0

    def state(self) -> GroupState:
        window, clock = self.window.state() if self.window else None, self.clock.state.tolist()
        counts = self.arrived, self.primed, self.alerts
        return GroupState(*counts, clock, self.warmed_with, window, self.warmup.alerted, self.mends)

    def summary(self) -> GroupSummary:
        if not self.window:
            return GroupSummary(self.arrived, self.alerts, None, {})
        calibration = self.window.context.calibration
        scales = dict(zip(self.config.coordinates, calibration.scales, strict=True))
        return GroupSummary(self.arrived, self.alerts, calibration.radius, scales)

    def restore(self, step: Step, stored: StoredGroup) -> None:
        config, state, records = self.config, stored.state, stored.records
        self.arrived, self.primed, self.alerts = state.arrived, state.primed, state.alerts
        self.clock.state[:], self.warmed_with, self.mends = state.clock, state.warmup, state.mends
        if not state.window:
            self.warmup.refill(records, state.alerted)
            return
        for owner, snapshot in stored.snapshot.items():
            self.extractor.history.load(owner, snapshot)
        calibration = state.window.calibration
        if since := records.between(stored.snapshot_at, records.end):
            self.extractor.add(since, calibration.starting_means)
        needed = records.between(state.window.first, records.end)
        context = Context(config, self.name, calibration, RecentRecords(), self._secret)
        context = mending.as_judged(context, needed)
        newest = context.recent.between(records.end - config.window.warmup_records, records.end)
        context = context._replace(calibration=apply_config(config, calibration, newest))
        for name in calibration.mended.keys() - context.calibration.mended.keys():
            before, now = calibration.mended[name]
            text = f"a change of unit had taken the scale of {name} from {before:.6g} to {now:.6g}"
            step.notices.append(Notice(logging.WARNING, f"{text}; the edited one is used as it is"))
        self.window = DetectionWindow(context, self._kinds, state.window, stored.detectors)
        self.window.resubmit(step, needed)

    def process(
        self, step: Step, batch: Batch, values: Floats, rows: Ints, *, is_history: bool
    ) -> None:
        """Take in records, which have the features that span groups and stand at `rows`."""
        self.primed += len(batch) if is_history else 0
        before = self.clock.now
        times = self.clock.advance(batch)
        for run, earlier in runs_of(times, before):
            if earlier is not None:
                self._go_back(step, earlier, int(times[run.start]))
            own = Records(self.arrived, batch.slice(run.start, run.stop), times[run], values[run])
            self._take_in(step, own, rows[run])

    def finish(self, step: Step, cause: Cause) -> None:
        """Judge what is still waiting, now that the input has ended."""
        if self.window:
            self.window.finish(step, cause, self.primed)
        elif len(self.warmup):
            self.end_warmup(step, cause)

    def complete(self, step: Step, job: Job, outcome: Outcome) -> None:
        assert self.window
        if found := outcome.findings:
            causes = np.tile(job.slide.cause, (len(found.numbers), 1))
            self._flag(step, job.context, found, causes, job.slide)
        self.window.complete(step, job, outcome)

    def end_warmup(self, step: Step, cause: Cause) -> None:
        config, warmup = self.config, self.warmup
        self.extractor, records, calibration = warmup.end()
        self.warmup, self.warmed_with = Warmup(config, self.name, self._secret), len(records)
        whose = f" for the group {quote(self.name)}" if config.window.grouped else ""
        learnt = f"after {len(records):,} records: {calibration.describe(config.coordinates)}"
        step.notices.append(Notice(logging.INFO, f"warm-up ended{whose} {learnt}"))
        step.records.append((self.name, records))
        context = Context(config, self.name, calibration, RecentRecords(), self._secret)
        window = self.window = DetectionWindow(context, self._kinds, WindowState(calibration), {})
        for found in window.begin(step, records, cause, self.primed):
            causes = np.tile(in_phase(cause, ARRIVAL), (len(found.numbers), 1))
            alerted, now = warmup.alerted.get(found.detector, ()), int(records.stream_times[-1])
            self._flag(step, context, found, causes, alerted=alerted, not_before=now)

    def _take_in(self, step: Step, records: Records, rows: Ints) -> None:
        while len(records):
            take = self._judge if self.window else self._hold
            count = take(step, records, rows)
            self.arrived += count
            records, rows = records.between(self.arrived, records.end), rows[count:]

    def _hold(self, step: Step, records: Records, rows: Ints) -> int:
        """Add the first of these records to the warm-up, and return how many."""
        warmup = self.warmup
        step.held.append((self.name, held := warmup.take(records)))
        for found in warmup.screen(held):
            causes = causes_of(held, rows, found.numbers - held.first, ARRIVAL)
            self._flag(step, warmup.context, found, causes)
        if len(warmup) == warmup.target:
            self.end_warmup(step, cause_of(held, rows, len(held) - 1))
        return len(held)

    def _judge(self, step: Step, records: Records, rows: Ints) -> int:
        """Judge records up to where their unit may have changed, and return how many."""
        window = self.window
        assert window
        context, history = window.context, self.extractor.history
        check_at = mending.next_check(context, records)
        records = records.between(records.first, check_at or records.end)
        records = self.extractor.add(records, context.calibration.starting_means)
        step.records.append((self.name, records))
        for found in window.add(step, records, rows, self.primed):
            causes = causes_of(records, rows, found.numbers - records.first, ARRIVAL)
            self._flag(step, context, found, causes)
        factor = None
        if check_at:
            window.run, factor = mending.check(context, history, window.run)
        if "drift" in self._kinds:  # a mend has its own event
            window.measure_drift(step, records.between(0, records.end - bool(factor)), rows)
        if factor:
            cause, end = cause_of(records, rows, len(records) - 1), records.end
            window.finish(step, cause, self.primed)
            calibration = mending.mended(self.config, context.calibration, factor, end)
            history.start_again()
            block = context.recent.between(end - mending.BLOCK, end)
            window.mend(
                step, cause, calibration, mending.recomputed(self.extractor, calibration, block)
            )
            self.mends += 1
        return len(records)

    def _flag(
        self,
        step: Step,
        context: Context,
        found: Findings,
        causes: Ints,
        slide: Slide | None = None,
        alerted: Sequence[int] = (),
        not_before: int = EARLIEST,
    ) -> None:
        """Hand findings on. A job's carry its `slide`, and `alerted` ones get no second alert."""
        is_live = found.numbers >= (slide.first_live if slide else self.primed)
        found, causes = found.only(is_live), causes[is_live]
        if not len(found.numbers):
            return
        records = context.recent.take(found.numbers)
        times = causes[:, 2] if slide else records.batch.clock()
        if slide:
            records.stream_times = np.full(len(records), slide.stream_time)
        is_new = ~np.isin(found.numbers, alerted) if alerted else np.ones(len(records), np.bool_)
        flagged = Flagged(self.name, found, records, causes, times, is_new, [], not_before)
        if "alert" in self._kinds and is_new.any():
            new = flagged.only(is_new)
            alerts = self._builder.alerts(
                new.findings, new.records, context.calibration, context.recent
            )
            flagged = flagged._replace(alerts=alerts)
        step.flagged.append(flagged)

    def _go_back(self, step: Step, before: int, now: int) -> None:
        text = f"stream time went back from {iso_time(before)} to {iso_time(now)}, after"
        cause = f"{RETURN_AFTER:,} records in a row far behind it"
        step.notices.append(Notice(logging.WARNING, f"{text} {cause}"))
        self.clock_returns += 1
        self.extractor.history.lower_times(now)
        (self.window or self.warmup).lower_times(now)
