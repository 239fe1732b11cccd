"""A group's window and detectors, from the end of its warm-up on."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamdet.alerts.findings import Cause, Findings
from streamdet.alerts.text import iso_time
from streamdet.core.arrays import Ints
from streamdet.core.events import Emitted, Event, Notice, Window
from streamdet.core.records import RecentRecords, Records
from streamdet.core.window_range import WindowRange
from streamdet.detectors.base import Context, Detector, Job, Outcome, Slide
from streamdet.detectors.registry import enabled
from streamdet.features.calibration import Calibration
from streamdet.pipeline import drift, mending
from streamdet.pipeline.ranges import Ranges
from streamdet.pipeline.slides import Slides
from streamdet.pipeline.step import (
    DRIFT,
    LAST_WINDOW,
    MEND,
    PHASES,
    SLIDE_AFTER,
    SLIDE_BEFORE,
    Scores,
    Step,
    cause_of,
    in_phase,
)

_MAX_EARLIER = 50


class WindowState(Struct):
    """What a restart needs besides the records. The plain integers are record numbers."""

    calibration: Calibration
    first: int = 0  # the oldest record that is needed
    start: int = 0
    end: int = 0
    undelayed_start: int | None = 0  # None while no detector ignores the delay
    evaluated_arrivals: int = 0
    evaluated_end: int = 0
    waiting: list[tuple[str, Slide]] = []  # for a job of the detector named
    drift: dict[str, float] = {}
    drifting: list[str] = []
    last_event: Window | None = None
    run: mending.Run = mending.Run()
    earlier: list[Calibration] = []  # from before the last mends, oldest first

    def calibration_at(self, number: int) -> Calibration:
        """The one that a record was judged with."""
        known = [*self.earlier, self.calibration]
        return next((each for each in reversed(known) if each.since <= number), known[0])


class DetectionWindow:
    """Owns the window's range, its slides and its detectors, and hands them the records."""

    def __init__(
        self,
        context: Context,
        kinds: Collection[str],
        state: WindowState,
        detector_states: Mapping[str, Any],
    ) -> None:
        """`context.recent` has the records that `state` needs, or none before the warm-up's."""
        config, recent = context.config, context.recent
        self.context, self._kinds, self._digest = context, kinds, config.digest
        with_undelayed = any(kind.ignores_delay for kind in enabled(config))
        self.ranges = Ranges(config, recent.first, with_undelayed=with_undelayed)
        self._slides = Slides(
            config.window.slide_span, state.evaluated_arrivals, state.evaluated_end
        )
        self.drift, self.run = drift.DriftWatch(state.drift, state.drifting), state.run
        self._first, self._now, self.last_event = recent.first, 0, state.last_event
        self._first_stored = state.first
        self._waiting, self._earlier = list(state.waiting), list(state.earlier)
        if recent.end:
            records = recent.between(recent.first, recent.end)
            self.ranges.restore(records, state.start, state.end, state.undelayed_start)
            self._now = int(records.stream_times[-1])
        self._idle_states = dict(detector_states)  # so that one turned on again repeats no alert
        self.detectors = {
            kind.name: kind(
                context,
                self.ranges.of(ignores_delay=kind.ignores_delay),
                self._idle_states.pop(kind.name, None),
            )
            for kind in enabled(config)
        }

    @property
    def range(self) -> WindowRange:
        return self.ranges.delayed

    @property
    def oldest_needed(self) -> int:
        """The start of the window's block, or of the last whole block if that is older."""
        oldest = min(self.range.start, self.range.arrived - mending.BLOCK)
        return max(_block_start(oldest), self._first)

    def state(self) -> WindowState:
        # A slide from before a mend may need all of an earlier mend's block.
        waiting = (_block_start(slide.undelayed_start) for _, slide in self._waiting[:1])
        return WindowState(
            calibration=self.context.calibration,
            first=max(min([self.oldest_needed, *waiting]), self._first_stored),
            start=self.range.start,
            end=self.range.end,
            undelayed_start=self.ranges.undelayed.start if self.ranges.with_undelayed else None,
            evaluated_arrivals=self._slides.evaluated_arrivals,
            evaluated_end=self._slides.evaluated_end,
            waiting=list(self._waiting),
            drift=self.drift.factors,
            drifting=self.drift.drifting,
            last_event=self.last_event,
            run=self.run,
            earlier=self._earlier,
        )

    @property
    def _describes(self) -> bool:
        return "window" in self._kinds or LAST_WINDOW in self._kinds

    @property
    def calibrations(self) -> list[Calibration]:
        return [*self._earlier, self.context.calibration]

    def detector_states(self) -> dict[str, Any]:
        return self._idle_states | {name: each.state for name, each in self.detectors.items()}

    def figures(self) -> dict[str, float]:
        return {name: n for each in self.detectors.values() for name, n in each.figures.items()}

    def resubmit(self, step: Step, stored: Records) -> None:
        """Ask again for the jobs that a restart cut short."""
        waiting, state, self._waiting = self._waiting, self.state(), []
        for name, slide in waiting:
            context, calibration = self.context, state.calibration_at(slide.arrivals - 1)
            if calibration.since != context.calibration.since:
                context = mending.as_judged(context._replace(calibration=calibration), stored)
            self._submit(step, slide, filter(None, [self.detectors.get(name)]), context)
        if dropped := [name for name, _ in waiting if name not in self.detectors]:
            text = f"[{dropped[0]}] was turned off with {len(dropped)} slides not yet scored"
            step.notices.append(Notice(logging.WARNING, text))

    def begin(self, step: Step, records: Records, cause: Cause, first_live: int) -> list[Findings]:
        """Judge the warm-up as one window, even where it is longer than the one that follows."""
        self.context.recent.append(records)
        self.ranges.fill(records)
        self._now = int(records.stream_times[-1])
        ranges = np.tile([0, len(records)], (len(records), 1))
        found = list(self._judge(step, self.detectors.values(), records, ranges))
        ends = self.range.start, self.range.end, 0, len(records)
        self._slide(step, ends, first_live, in_phase(cause, SLIDE_AFTER))
        return found

    def add(self, step: Step, records: Records, rows: Ints, first_live: int) -> list[Findings]:
        """Judge arrivals, and slide among them. `rows` are theirs in the pipeline's batch."""
        first, times = records.first, records.stream_times
        before: tuple[int, ...] = self.ranges.ends[:3]
        self.context.recent.drop_before(self.oldest_needed)
        self.context.recent.append(records)
        ranges, undelayed = self.ranges.advance(records)
        step.notices += self.ranges.notices(first, ranges)
        starts = ranges[:, 0].copy()
        windowed = [each for each in self.detectors.values() if not each.ignores_window]
        sliding = self._describes or any(each.wants_slides for each in windowed)

        def next_slide(done: int) -> int | None:
            if not sliding or done == len(records):
                return None
            ahead = starts[done:], undelayed[done:], times[done:]
            return self._slides.next_in(first + done, *ahead, self._now)

        done, due, found = 0, next_slide(0), defaultdict[str, list[Findings]](list)
        while done < len(records):
            stop = len(records) if due is None else done + due
            if stop > done:
                part, self._now = records.between(first + done, first + stop), int(times[stop - 1])
                for each in self._judge(step, windowed, part, ranges[done:stop]):
                    found[each.detector].append(each)
                done, before = stop, (*ranges[stop - 1].tolist(), int(undelayed[stop - 1]))
            if due is not None:
                # A slide follows the record that completes its count, and precedes any other cause.
                follows = done > 0 and self._slides.completes_count(first + done)
                cause = cause_of(
                    records, rows, done - follows, SLIDE_AFTER if follows else SLIDE_BEFORE
                )
                self._slides.note(first + done, before[1])
                due = next_slide(done)
                self._slide(step, (*before, first + done), first_live, cause, is_last=due is None)
        others = (each for each in self.detectors.values() if each.ignores_window)
        return [*map(Findings.join, found.values()), *self._judge(step, others, records, ranges)]

    def finish(self, step: Step, cause: Cause, first_live: int) -> None:
        """Evaluate the records that have come since the last slide."""
        if self._slides.evaluated_arrivals < self.range.arrived:
            self._slide(step, self.ranges.ends, first_live, in_phase(cause, SLIDE_AFTER))

    def measure_drift(self, step: Step, records: Records, rows: Ints) -> None:
        """Measure the blocks that these records, which have just been added, complete."""
        config, calibration, recent = (
            self.context.config,
            self.context.calibration,
            self.context.recent,
        )
        size = drift.BLOCK
        for end in range((records.first // size + 1) * size, records.end + 1, size):
            # After `relearn` or a mend, a block may lack its start.
            if end - size >= max(self._first, calibration.since):
                block, row = recent.between(end - size, end), int(rows[end - 1 - records.first])
                for event in self.drift.measure(config, calibration, block):
                    self._emit(step, row * PHASES + DRIFT, int(block.stream_times[-1]), event)

    def mend(self, step: Step, cause: Cause, calibration: Calibration, block: Records) -> None:
        """Make a block the whole window, with the calibration for its unit."""
        old, first, end = self.context, block.first, block.end
        as_it_came = old.recent.between(first, end)
        event = mending.mend_event(old.config, old.calibration, calibration.factor, as_it_came)
        self._emit(step, in_phase(cause, MEND).order, self._now, event)
        whose = f"{old.group}: " if old.group else ""
        step.notices.append(Notice(logging.WARNING, whose + event.summary))
        self._earlier = [*self._earlier[-_MAX_EARLIER:], old.calibration]
        self.context = old._replace(calibration=calibration, recent=RecentRecords(first))
        self.context.recent.append(block)
        self.ranges = Ranges(old.config, first, with_undelayed=self.ranges.with_undelayed)
        self.ranges.fill(block)
        self._slides.note(end, end)
        self._first, self.drift, self.run = first, drift.DriftWatch({}, []), mending.Run()
        for name in self.detectors:
            self._rebuild(name)

    def complete(self, step: Step, job: Job, outcome: Outcome) -> None:
        detector, slide = self.detectors[job.detector], job.slide
        if not job.optional:
            self._waiting.remove((job.detector, slide))
        detector.complete(outcome)
        if outcome.is_corrupt:
            self._rebuild(job.detector)
        step.notices += outcome.notices
        for event in outcome.events:
            self._emit(step, slide.cause.order + job.optional, slide.stream_time, event)

    def lower_times(self, latest: int) -> None:
        """Stream time has gone back to `latest`."""
        self._now = min(self._now, latest)
        self.ranges.lower_times(latest)

    def _rebuild(self, name: str) -> None:
        detector = self.detectors[name]
        own = self.ranges.of(ignores_delay=detector.ignores_delay)
        self.detectors[name] = detector.rebuilt(self.context, own)

    def _judge(
        self, step: Step, detectors: Iterable[Detector], records: Records, ranges: Ints
    ) -> Iterable[Findings]:
        for detector in detectors:
            outcome = detector.add(records, ranges)
            step.notices += outcome.notices
            if outcome.scores is not None:
                scope = self.context.config.window.scope_of(self.context.group)
                step.scores.append(
                    Scores(scope, detector.name, records.batch.sequence(), outcome.scores)
                )
            if outcome.findings and len(outcome.findings.numbers):
                yield outcome.findings

    def _slide(
        self, step: Step, ends: tuple[int, ...], first_live: int, cause: Cause, is_last: bool = True
    ) -> None:
        """`is_last` says that no other follows among the records at hand."""
        start, end, undelayed_start, arrivals = ends
        self._slides.note(arrivals, end)
        # A mend's block is judged once.
        first_live = max(first_live, self.context.calibration.since)
        slide = Slide(start, end, undelayed_start, arrivals, self._now, first_live, cause, None)
        if "window" in self._kinds or (self._describes and is_last):
            time = iso_time(self._now) if self.context.config.fields.time else None
            size, waiting = end - start, arrivals - end
            event = Window(time, arrivals, size, waiting, None, None, 0, [], [], [], self._digest)
            for detector in self.detectors.values():
                event = detector.describe(slide, event)
            slide = replace(slide, event=event)
        self._submit(step, slide, self.detectors.values(), self.context)

    def _submit(
        self, step: Step, slide: Slide, detectors: Iterable[Detector], context: Context
    ) -> None:
        for detector in detectors:
            if job := detector.slide(slide):
                step.jobs.append(job if context is self.context else job._replace(context=context))
                if not job.optional:
                    self._waiting.append((job.detector, slide))
                    slide = replace(slide, event=None)
        if slide.event:
            self._emit(step, slide.cause.order, slide.stream_time, slide.event)

    def _emit(self, step: Step, order: int, stream_time: int, event: Event) -> None:
        if self.context.config.window.grouped:
            event = replace(event, group=self.context.group)
        if isinstance(event, Window):
            self.last_event = replace(event, entered=[], left=[])
        step.events.append(Emitted(order, stream_time, event))


def _block_start(number: int) -> int:
    return number // mending.BLOCK * mending.BLOCK
