"""A group's window and detectors, from the end of its warm-up on."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamdet.alerts.builder import Findings
from streamdet.alerts.text import iso_time
from streamdet.config.units import Span
from streamdet.core.arrays import Ints
from streamdet.core.events import Emitted, Event, Notice, Window
from streamdet.core.records import Records
from streamdet.core.window_range import WindowRange
from streamdet.detectors.base import Context, Detector, Job, Outcome, Slide
from streamdet.detectors.registry import enabled
from streamdet.features.calibration import Calibration
from streamdet.pipeline.drift import BLOCK, DriftWatch
from streamdet.pipeline.slides import Slides, limits_of
from streamdet.pipeline.step import DRIFT, PHASES, SLIDE_AFTER, SLIDE_BEFORE, Step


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


class DetectionWindow:
    """Owns the window's range, its slides and its detectors, and hands them the records."""

    def __init__(
        self,
        context: Context,
        kinds: Collection[str],
        state: WindowState,
        detector_states: Mapping[str, Any],
    ) -> None:
        """`context.recent` has the records from `state.first` on, or none before the warm-up's."""
        config = context.config
        self.context, self._kinds, self._digest = context, kinds, config.digest
        self.range = WindowRange(limits_of(config.window, config.delay), state.first)
        self._undelayed = WindowRange(limits_of(config.window, Span()), state.first)
        every = config.window.slide_span
        self._slides = Slides(every, state.evaluated_arrivals, state.evaluated_end)
        self.drift = DriftWatch(state.drift, state.drifting)
        self.last_event, self.capped = state.last_event, False
        self._first, self._now, self._waiting = state.first, 0, list(state.waiting)
        if context.recent.end:
            self._resume(context.recent.between(state.first, context.recent.end), state)
        self._idle_states = dict(detector_states)  # so that one turned on again repeats no alert
        self.detectors = {
            kind.name: self._build(kind, self._idle_states.pop(kind.name, None))
            for kind in enabled(config)
        }
        self._has_undelayed = any(each.ignores_delay for each in self.detectors.values())

    @property
    def _oldest_needed(self) -> int:
        """The start of the window, or of the block that drift is measured on if that is older."""
        return min(self.range.start, max(self.range.arrived // BLOCK * BLOCK, self._first))

    def state(self) -> WindowState:
        waiting = (slide.undelayed_start for _, slide in self._waiting[:1])
        return WindowState(
            calibration=self.context.calibration,
            first=min([self._oldest_needed, *waiting]),
            start=self.range.start,
            end=self.range.end,
            undelayed_start=self._undelayed.start if self._has_undelayed else None,
            evaluated_arrivals=self._slides.evaluated_arrivals,
            evaluated_end=self._slides.evaluated_end,
            waiting=list(self._waiting),
            drift=self.drift.factors,
            drifting=self.drift.drifting,
            last_event=self.last_event,
        )

    def detector_states(self) -> dict[str, Any]:
        return self._idle_states | {name: each.state for name, each in self.detectors.items()}

    def figures(self) -> dict[str, float]:
        return {name: n for each in self.detectors.values() for name, n in each.figures.items()}

    def resubmit(self, step: Step) -> None:
        """Ask again for the jobs that a restart cut short."""
        waiting, self._waiting = self._waiting, []
        for name, slide in waiting:
            self._submit(step, slide, filter(None, [self.detectors.get(name)]))
        if dropped := [name for name, _ in waiting if name not in self.detectors]:
            text = f"[{dropped[0]}] was turned off with {len(dropped)} slides not yet scored"
            step.notices.append(Notice(logging.WARNING, text))

    def begin(self, step: Step, records: Records, row: int, first_live: int) -> list[Findings]:
        """Judge the warm-up as one window, even where it is longer than the one that follows."""
        self.context.recent.append(records)
        for each in (self.range, self._undelayed):
            each.advance(len(records), records.stream_times.astype(np.float64), delayed=False)
        found = list(self._judge(step, records, np.tile([0, len(records)], (len(records), 1))))
        ends = self.range.start, self.range.end, 0, len(records)
        self._slide(step, ends, first_live, row * PHASES + SLIDE_AFTER)
        return found

    def add(self, step: Step, records: Records, rows: Ints, first_live: int) -> list[Findings]:
        """Judge arrivals, and slide among them. `rows` are theirs in the pipeline's batch."""
        first, times = records.first, records.stream_times
        before: tuple[int, ...] = self.range.start, self.range.end, self._undelayed.start
        self.context.recent.drop_before(self._oldest_needed)
        self.context.recent.append(records)
        moments = times.astype(np.float64)
        ranges = self.range.advance(len(records), moments)
        self._note_cap(step, ranges)
        starts = undelayed = ranges[:, 0].copy()
        if self._has_undelayed:
            undelayed = self._undelayed.advance(len(records), moments)[:, 0].copy()
        sliding = "window" in self._kinds or any(d.wants_slides for d in self.detectors.values())
        done, found = 0, defaultdict[str, list[Findings]](list)
        while done < len(records):
            ahead = starts[done:], undelayed[done:], times[done:]
            due = self._slides.next_in(first + done, *ahead, self._now) if sliding else None
            stop = len(records) if due is None else done + due
            if stop > done:
                part = records.between(first + done, first + stop)
                for each in self._judge(step, part, ranges[done:stop]):
                    found[each.detector].append(each)
                done, before = stop, (*ranges[stop - 1].tolist(), int(undelayed[stop - 1]))
            if due is not None:
                # A slide follows the record that completes its count, and precedes any other cause.
                follows = done > 0 and self._slides.completes_count(first + done)
                order = rows[done - follows] * PHASES + (SLIDE_AFTER if follows else SLIDE_BEFORE)
                self._slide(step, (*before, first + done), first_live, int(order))
        if "drift" in self._kinds:
            self._measure_drift(step, records, rows)
        return [Findings.join(parts) for parts in found.values()]

    def finish(self, step: Step, row: int, first_live: int) -> None:
        """Evaluate the records that have come since the last slide."""
        if self._slides.evaluated_arrivals < self.range.arrived:
            ends = self.range.start, self.range.end, self._undelayed.start, self.range.arrived
            self._slide(step, ends, first_live, row * PHASES + SLIDE_AFTER)

    def complete(self, step: Step, job: Job, outcome: Outcome) -> None:
        detector, slide = self.detectors[job.detector], job.slide
        if not job.optional:
            self._waiting.remove((job.detector, slide))
        detector.complete(outcome)
        if outcome.is_corrupt:
            rebuilt = self.detectors[job.detector] = self._build(type(detector), detector.state)
            rebuilt.complete(Outcome(figures=detector.figures))
        step.notices += outcome.notices
        for event in outcome.events:
            self._emit(step, slide.order + job.optional, slide.stream_time, event)

    def lower_times(self, latest: int) -> None:
        """Stream time has gone back to `latest`."""
        self._now = min(self._now, latest)
        self.range.lower_times(latest)
        self._undelayed.lower_times(latest)

    def _resume(self, records: Records, state: WindowState) -> None:
        self._now, times = int(records.stream_times[-1]), records.stream_times.astype(np.float64)
        self.range.restore(times, state.start, state.end)
        if state.undelayed_start is None:
            self._undelayed.advance(len(records), times)
        else:
            self._undelayed.restore(times, state.undelayed_start, records.end)

    def _build(self, kind: type[Detector], state: Any) -> Detector:
        own = self._undelayed if kind.ignores_delay else self.range
        return kind(self.context, range(own.start, own.end), state)

    def _judge(self, step: Step, records: Records, ranges: Ints) -> Iterable[Findings]:
        self._now = int(records.stream_times[-1])
        for detector in self.detectors.values():
            outcome = detector.add(records, ranges)
            step.notices += outcome.notices
            if outcome.findings and len(outcome.findings.numbers):
                yield outcome.findings

    def _slide(self, step: Step, ends: tuple[int, ...], first_live: int, order: int) -> None:
        start, end, undelayed_start, arrivals = ends
        self._slides.note(arrivals, end)
        slide = Slide(start, end, undelayed_start, arrivals, self._now, first_live, order, None)
        if "window" in self._kinds:
            time = iso_time(self._now) if self.context.config.fields.time else None
            size, waiting = end - start, arrivals - end
            event = Window(time, arrivals, size, waiting, None, None, 0, [], [], [], self._digest)
            for detector in self.detectors.values():
                event = detector.describe(slide, event)
            slide = replace(slide, event=event)
        self._submit(step, slide, self.detectors.values())

    def _submit(self, step: Step, slide: Slide, detectors: Iterable[Detector]) -> None:
        for detector in detectors:
            if job := detector.slide(slide):
                step.jobs.append(job)
                if not job.optional:
                    self._waiting.append((job.detector, slide))
                    slide = replace(slide, event=None)
        if slide.event:
            self._emit(step, slide.order, slide.stream_time, slide.event)

    def _emit(self, step: Step, order: int, stream_time: int, event: Event) -> None:
        if self.context.config.window.grouped:
            event = replace(event, group=self.context.group)
        if isinstance(event, Window):
            self.last_event = replace(event, entered=[], left=[])
        step.events.append(Emitted(order, stream_time, event))

    def _measure_drift(self, step: Step, records: Records, rows: Ints) -> None:
        config, _, calibration, recent = self.context
        for end in range((records.first // BLOCK + 1) * BLOCK, records.end + 1, BLOCK):
            if end - BLOCK >= self._first:  # after `relearn`, a block may lack its start
                block, row = recent.between(end - BLOCK, end), int(rows[end - 1 - records.first])
                for event in self.drift.measure(config, calibration, block):
                    self._emit(step, row * PHASES + DRIFT, int(block.stream_times[-1]), event)

    def _note_cap(self, step: Step, ranges: Ints) -> None:
        limits = self.range.limits
        if limits.duration and not self.capped:
            self.capped = bool((ranges[:, 1] - ranges[:, 0] == limits.max_records).any())
            if self.capped:
                cause = f"the window reached window.max_records ({limits.max_records:,})"
                text = f"{cause}, so it spans less than window.length"
                step.notices.append(Notice(logging.WARNING, text))
