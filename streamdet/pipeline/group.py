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
from streamdet.core.records import RecentRecords, Records, runs_of
from streamdet.detectors.base import Context, Job, Outcome, Slide
from streamdet.detectors.registry import apply_config
from streamdet.features.calibration import Calibration
from streamdet.features.extractor import Extractor
from streamdet.features.spec import Owner
from streamdet.pipeline import mending
from streamdet.pipeline.counts import GroupSummary
from streamdet.pipeline.step import ARRIVAL, Step, cause_of, causes_of, in_phase
from streamdet.pipeline.stream_time import RETURN_AFTER, StreamClock
from streamdet.pipeline.warmup import Warmup
from streamdet.pipeline.window import DetectionWindow, WindowState

_PRUNE_EVERY = 256  # confirmed frauds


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


class FraudChange(NamedTuple):
    """A record has been confirmed as fraud, or is so no longer. The integers are sequences."""

    seen_from: int  # the first record to be judged in that light
    record: int
    is_fraud: bool


class Group:
    """Owns one group's clock, history of amounts and window. Its methods add to a `Step`."""

    def __init__(self, config: Config, kinds: Collection[str], name: str, secret: bytes) -> None:
        self.config, self.name, self._kinds, self._secret = config, name, kinds, secret
        self.clock = StreamClock(config.window.max_jump_microseconds)
        self.extractor = Extractor(config.group_plan, secret)
        self.frauds: set[int] = set()  # the confirmed ones among its records, by sequence
        self.warmup, self._builder = (
            Warmup(self._context(Calibration())),
            AlertBuilder(config, name),
        )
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
        context = self._context(calibration)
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
        self,
        step: Step,
        batch: Batch,
        values: Floats,
        rows: Ints,
        changes: Sequence[FraudChange],
        *,
        is_history: bool,
    ) -> list[Records]:
        """Take in records, which have the features that span groups and stand at `rows`.

        Each of the `changes` applies at its place among them. They come back with all features.
        """
        self.primed += len(batch) if is_history else 0
        before, first = self.clock.now, self.arrived
        records, taken = Records(first, batch, self.clock.advance(batch), values), []

        def take_until(end: int) -> None:
            part = records.between(self.arrived, end)
            earlier = (
                before if part.first == first else int(records.stream_times[part.first - first - 1])
            )
            for run, left in runs_of(part.stream_times, earlier):
                if left is not None:
                    self._go_back(step, left, int(part.stream_times[run.start]))
                own = part.between(part.first + run.start, part.first + run.stop)
                taken.extend(self._take_in(step, own, rows[own.first - first :]))

        for change in changes:
            if change.record >= batch.sequence()[0] or self.holds(change.record):
                end = first + int(batch.sequence().searchsorted(change.seen_from))
                if end > self.arrived:
                    take_until(end)
                self.learn(change)
        if records.end > self.arrived:
            take_until(records.end)
        return taken

    def holds(self, sequence: int) -> bool:
        return (self.window or self.warmup).context.recent.number_at(sequence) is not None

    def learn(self, change: FraudChange) -> None:
        owner = self.window or self.warmup
        if (number := owner.context.recent.number_at(change.record)) is None:
            return
        if not change.is_fraud:
            self.frauds.discard(change.record)
        else:
            self.frauds.add(change.record)
            if len(self.frauds) % _PRUNE_EVERY == 0:
                first = owner.context.recent.first
                oldest = owner.context.recent.between(first, first + 1).batch.sequence()[0]
                self.frauds.intersection_update([each for each in self.frauds if each >= oldest])
        for detector in owner.detectors.values():
            detector.learn(number, is_fraud=change.is_fraud)

    def units(self, records: Records) -> Floats:
        """For each record, the product of the factors of the mends before it."""
        calibrations = self.window.calibrations if self.window else [Calibration()]
        starts = [each.since for each in calibrations[1:]]
        places = np.searchsorted(starts, np.arange(records.first, records.end), "right")
        return np.array([each.unit for each in calibrations]).take(places)

    def flag_scored(self, step: Step, found: Findings, records: Records, orders: Ints) -> None:
        """Hand on the model's findings, each of which its own record has caused."""
        # A warm-up's ratios change when it ends, which may be before or after a fit does.
        in_warmup = found.numbers < (self.warmed_with if self.window else self.arrived)
        is_ratio = [bool(each.ratio_to) for each in self.config.features.values()]
        records.values[np.ix_(in_warmup, is_ratio)] = np.nan
        batch, is_new = records.batch, np.ones(len(records), np.bool_)
        records.stream_times = batch.clock()  # the model goes by the folder's clock
        causes = np.column_stack([orders, batch.sequence(), batch.clock()])
        alerts = []
        if "alert" in self._kinds:
            alerts = self._builder.alerts(found, records, Calibration(), RecentRecords())
        step.flagged.append(
            Flagged(self.name, found, records, causes, batch.clock(), is_new, alerts)
        )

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
        self.warmup, self.warmed_with = Warmup(self._context(Calibration())), len(records)
        whose = f" for the group {quote(self.name)}" if config.window.grouped else ""
        learnt = f"after {len(records):,} records: {calibration.describe(config.coordinates)}"
        step.notices.append(Notice(logging.INFO, f"warm-up ended{whose} {learnt}"))
        step.records.append((self.name, records))
        context = self._context(calibration)
        window = self.window = DetectionWindow(context, self._kinds, WindowState(calibration), {})
        for found in window.begin(step, records, cause, self.primed):
            causes = np.tile(in_phase(cause, ARRIVAL), (len(found.numbers), 1))
            alerted, now = warmup.alerted.get(found.detector, ()), int(records.stream_times[-1])
            self._flag(step, context, found, causes, alerted=alerted, not_before=now)

    def _context(self, calibration: Calibration) -> Context:
        wants_scores = "scores" in self._kinds
        return Context(
            self.config,
            self.name,
            calibration,
            RecentRecords(),
            self._secret,
            self.frauds,
            wants_scores,
        )

    def _take_in(self, step: Step, records: Records, rows: Ints) -> list[Records]:
        taken = []
        while len(records):
            taken.append((self._judge if self.window else self._hold)(step, records, rows))
            self.arrived = taken[-1].end
            records, rows = records.between(self.arrived, records.end), rows[len(taken[-1]) :]
        return taken

    def _hold(self, step: Step, records: Records, rows: Ints) -> Records:
        """Add the first of these records to the warm-up, and return those."""
        warmup = self.warmup
        step.held.append((self.name, held := warmup.take(records)))
        for found in warmup.screen(held):
            causes = causes_of(held, rows, found.numbers - held.first, ARRIVAL)
            self._flag(step, warmup.context, found, causes)
        if len(warmup) == warmup.target:
            self.end_warmup(step, cause_of(held, rows, len(held) - 1))
        return held

    def _judge(self, step: Step, records: Records, rows: Ints) -> Records:
        """Judge records up to where their unit may have changed, and return those."""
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
        return records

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
