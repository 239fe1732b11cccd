"""A group's window and detectors, from the end of its warm-up on."""

import logging
from collections.abc import Callable, Collection
from operator import itemgetter

import numpy as np
from msgspec import Struct

from streamdet.alerts.builder import Explainer
from streamdet.config.schema import Config
from streamdet.config.units import Span
from streamdet.core.arrays import Floats, Ints
from streamdet.core.batch import Batch
from streamdet.core.events import Emitted, Window
from streamdet.core.records import RecentRecords
from streamdet.core.window_range import WindowRange
from streamdet.detectors.audit import Auditor, Claim
from streamdet.detectors.distance import DistanceDetector
from streamdet.detectors.lof import LofDetector, Slide
from streamdet.detectors.window_summary import Survey
from streamdet.distance.grid import SlidingGrid
from streamdet.distance.nearest import SQUARE
from streamdet.features.extractor import Extractor
from streamdet.pipeline.chores import catch_up
from streamdet.pipeline.drift import BLOCK, DriftWatch
from streamdet.pipeline.slides import Slides, limits_of

log = logging.getLogger(__name__)


# Takes flagged records, their stamps and their squared distances to the M-th nearest.
Divert = Callable[[Batch, Ints, Floats], None]


class SavedJudging(Struct):
    radius: float | None
    first: int  # the oldest record that is needed
    start: int
    end: int
    lof_start: int | None
    lof_waiting: list[Slide]
    lof_alerted: list[int]
    evaluated_arrivals: int
    evaluated_end: int
    drift: dict[str, float]
    drifting: list[str]
    last_slide: Window | None


class Judging:
    def __init__(
        self,
        config: Config,
        kinds: Collection[str],
        extractor: Extractor,
        radius: float | None,
        first: int = 0,
    ) -> None:
        """Surveys and drift are worked out only if they are among the `kinds` of event wanted.

        `first` is the number of the first record that it will be given.
        """
        self._config, self._kinds, self._extractor = config, kinds, extractor
        self.extent = WindowRange(limits_of(config.window, config.delay), first)
        self.lof_extent = WindowRange(limits_of(config.window, Span()), first)  # LOF has no delay
        self.radius, self._first = radius, first
        self.distance = self.lof = self.auditor = None
        if config.distance and radius:
            self.distance = DistanceDetector(config.distance, radius, len(config.features), first)
            if config.audit:
                self.auditor = Auditor(config, config.audit, first)
        if config.lof:
            self.lof = LofDetector(config, config.lof, extractor, first)
        self.slides = Slides(config.window.slide_span)
        self.drift = DriftWatch(config.features, extractor.learnt, bool(config.fields.time))
        self.capped = False
        self.deferred = False  # whether someone else does the chores
        self.stream_time = 0  # of the newest record
        self.first_live = 0  # earlier records are history, and raise no alerts
        self.divert: Divert | None = None  # in place of distance alerts, for `tune`
        self._lof_alerted: list[int] = []  # kept while LOF is off, so that none alerts again
        self._recent = RecentRecords(config.fields.id, first)
        self._explainer = Explainer(config, self._recent, extractor.learnt)
        self.survey = Survey(
            self.distance.grid if self.distance else None, self._recent, config.digest
        )

    @property
    def oldest_needed(self) -> int:
        """The first record that a restart needs."""
        waiting = [self.lof.waiting[0].start] if self.lof and self.lof.waiting else []
        block = max(self.extent.arrived // BLOCK * BLOCK, self._first)
        return min(self.extent.start, block, *waiting)

    def begin(self, batch: Batch, stream_times: Ints, values: Floats) -> list[Emitted]:
        """Judge the warm-up as one window, even where it is longer than the one that follows."""
        points, emitted = self._take_in(batch, values), []
        self.stream_time = int(stream_times[-1])
        self.drift.resume(len(batch), values)
        for extent in (self.extent, self.lof_extent):
            extent.advance(len(batch), stream_times.astype(np.float64), delayed=False)
        if self.distance and self._config.distance:
            together = DistanceDetector.over(
                self._config.distance, self.distance.grid.radius, points
            )
            together.judge_together()
            emitted = self._alerts(together, 0, stream_times, values)
            self.distance.unjudged = together.unjudged
            self.distance.grid.move(self.extent.start, self.extent.end)
        emitted += self._slide(len(batch), self.extent.start, self.extent.end, 0)
        return [event._replace(order=len(batch) - 1) for event in emitted]

    def save(self) -> SavedJudging:
        return SavedJudging(
            radius=self.radius,
            first=self.oldest_needed,
            start=self.extent.start,
            end=self.extent.end,
            lof_start=self.lof_extent.start if self.lof else None,
            lof_waiting=list(self.lof.waiting) if self.lof else [],
            lof_alerted=self.lof.alerted if self.lof else self._lof_alerted,
            evaluated_arrivals=self.slides.evaluated_arrivals,
            evaluated_end=self.slides.evaluated_end,
            drift=self.drift.factors,
            drifting=self.drift.drifting,
            last_slide=self.survey.last,
        )

    def resume(
        self, saved: SavedJudging, batch: Batch, stream_times: Ints, values: Floats
    ) -> list[Emitted]:
        """Take back the stored records. Returns any slides that waited for a LOF now off."""
        self._take_in(batch, values)
        self.stream_time, moments = int(stream_times[-1]), stream_times.astype(np.float64)
        self.extent.restore(moments, saved.start, saved.end)
        if saved.lof_start is None:  # LOF was off
            self.lof_extent.advance(len(batch), moments)
        else:
            self.lof_extent.restore(moments, saved.lof_start, self.extent.arrived)
        self.drift.resume(self.extent.arrived, values)
        self.drift.factors, self.drift.drifting = saved.drift, saved.drifting
        self.slides.note(saved.evaluated_arrivals, saved.evaluated_end)
        self.survey.last, self._lof_alerted = saved.last_slide, saved.lof_alerted
        if self.distance:
            self.distance.grid.move(saved.start, saved.end)
        if not self.lof:
            return [Emitted(s.cause, s.stream_time, s.event) for s in saved.lof_waiting if s.event]
        self.lof.alerted = saved.lof_alerted
        for slide in saved.lof_waiting:
            self.lof.request(slide)
        return []

    def judge(self, batch: Batch, stream_times: Ints, values: Floats) -> list[Emitted]:
        self._rebuild_if_distrusted()
        first, sliding = self.extent.arrived, self.lof or self.auditor or "window" in self._kinds
        window = self.extent.start, self.extent.end, self.lof_extent.start
        self._take_in(batch, values)
        ranges = self.extent.advance(len(batch), stream_times.astype(np.float64))
        self._note_cap(ranges)
        starts = lof_starts = ranges[:, 0].copy()
        if self.lof:
            lof_starts = self.lof_extent.advance(len(batch), stream_times.astype(np.float64))[
                :, 0
            ].copy()
        row, placed = 0, []
        while row < len(batch):
            due = None
            if sliding:
                lof_ahead = lof_starts[row:] if self.lof else None
                due = self.slides.next_in(
                    first + row, starts[row:], lof_ahead, stream_times[row:], self.stream_time
                )
            stop = len(batch) if due is None else row + due
            if stop > row:
                if self.distance:
                    self.distance.judge(first + row, ranges[row:stop])
                row, self.stream_time = stop, int(stream_times[stop - 1])
                window = int(starts[row - 1]), int(ranges[row - 1, 1]), int(lof_starts[row - 1])
            if due is not None:
                placed += [
                    (first + row - 0.5, event) for event in self._slide(first + row, *window)
                ]
        others = self._alerts(self.distance, first, stream_times, values) if self.distance else []
        if "drift" in self._kinds:
            others += self.drift.add(first, values, stream_times)
        placed += [(event.order, event) for event in others]
        return [event for _, event in sorted(placed, key=itemgetter(0))]

    def finish(self) -> list[Emitted]:
        extent = self.extent
        if self.slides.evaluated_arrivals == extent.arrived:
            return []
        self._rebuild_if_distrusted()
        return self._slide(extent.arrived, extent.start, extent.end, self.lof_extent.start)

    def lower_times(self, latest: int) -> None:
        self.stream_time = min(self.stream_time, latest)
        self.extent.lower_times(latest)
        self.lof_extent.lower_times(latest)

    def _take_in(self, batch: Batch, values: Floats) -> Floats:
        points = self._extractor.points(values)
        self._recent.append(batch, self.extent.start)
        if self.distance:
            self.distance.grid.append(points)
        if self.auditor:
            self.auditor.add(points, self.extent.start)
        if self.lof:
            self.lof.add(batch, values)
        return points

    def _alerts(
        self, detector: DistanceDetector, first: int, stream_times: Ints, values: Floats
    ) -> list[Emitted]:
        if not (found := detector.flagged()):
            return []
        rows = found.numbers - first
        if self.divert:
            self.divert(
                self._recent.take(found.numbers), stream_times[rows], found.reach[:, SQUARE]
            )
            return []
        alerts = self._explainer.alerts(detector.findings(found), values[rows])
        return [
            Emitted(number, stream_time, *alert)
            for number, stream_time, alert in zip(
                found.numbers.tolist(), stream_times[rows].tolist(), alerts, strict=True
            )
            if number >= self.first_live
        ]

    def _slide(self, arrivals: int, start: int, end: int, lof_start: int) -> list[Emitted]:
        self.slides.note(arrivals, end)
        event, now = None, self.stream_time if self._config.fields.time else None
        if "window" in self._kinds:
            event = self.survey.slide(arrivals, start, end, now)
        # A slide follows the record that completes its count, and precedes any other cause.
        cause = arrivals - self.slides.completes_count(arrivals)
        if self.lof:
            self.lof.request(
                Slide(lof_start, arrivals, cause, self.stream_time, self.first_live, event)
            )
        if self.auditor and self.distance and self.auditor.is_due(arrivals, self.stream_time):
            grid = self.distance.grid
            claim = Claim(
                cause,
                self.stream_time,
                arrivals,
                start,
                grid.outliers(),
                event.cells if event else None,
            )
            self.auditor.request(claim, end, grid, self._recent)
        emitted = [Emitted(cause, self.stream_time, event)] if event and not self.lof else []
        return emitted if self.deferred else emitted + self.do_chores()

    def do_chores(self) -> list[Emitted]:
        return [each for chore in (self.lof, self.auditor) if chore for each in catch_up(chore)]

    def _rebuild_if_distrusted(self) -> None:
        if self.auditor and self.auditor.distrusted and self.distance:
            start, old = self.extent.start, self.distance.grid
            grid = SlidingGrid(old.radius, old.threshold, old.dimensions, start)
            grid.append(self.auditor.points(start, self.extent.arrived))
            grid.move(start, self.extent.end)
            self.survey.follow(grid)
            self.distance.grid, self.auditor.distrusted = grid, False

    def _note_cap(self, ranges: Ints) -> None:
        limits = self.extent.limits
        if limits.duration and not self.capped:
            self.capped = bool((ranges[:, 1] - ranges[:, 0] == limits.max_records).any())
            if self.capped:
                log.warning(
                    "the window reached window.max_records (%s), so it spans less than "
                    "window.length",
                    f"{limits.max_records:,}",
                )
