"""One group of records, with its own stream time, warm-up, scales, window and detectors."""

import logging
from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from streamdet.core.arrays import Floats, Ints
from streamdet.core.batch import Batch
from streamdet.core.events import Event
from streamdet.core.extent import Extent, Limits
from streamdet.features.extractor import Extractor
from streamdet.pipeline.clock import RETURN_AFTER, StreamClock
from streamdet.pipeline.config import Config
from streamdet.pipeline.distance_detector import DistanceDetector, learn_radius
from streamdet.pipeline.explain import Explainer
from streamdet.pipeline.recent import RecentRecords
from streamdet.pipeline.slides import Slides
from streamdet.pipeline.survey import Survey
from streamdet.pipeline.warmup import Warmup
from streamdet.pipeline.wording import iso_time

log = logging.getLogger(__name__)

# An event, with the number of the record that caused it.
Raised = tuple[int, Event]


class Group:
    def __init__(self, config: Config, surveying: bool) -> None:
        """Slides are only worked out when `surveying`: no alert depends on them."""
        self._config, self._surveying = config, surveying
        window = config.window
        self.clock = StreamClock(window.max_jump_microseconds)
        self.warmup: Warmup | None = Warmup(window)
        self.extractor = Extractor(list(config.features.values()), config.history.max_entities)
        self.extent = Extent(_limits(config))
        self.arrived = self.clock_returns = 0
        self.capped = False
        self.distance: DistanceDetector | None = None
        self._recent = RecentRecords(config.fields.id)
        self._slides = Slides(window.slide_span)
        self._stamp = 0  # of the newest record

    def process(self, batch: Batch) -> Iterator[Raised]:
        while len(batch):
            times, before = batch.times(), self.clock.now
            stamps = np.zeros(len(batch), np.int64) if times is None else self.clock.advance(times)
            taken = 0
            if self.warmup is not None and len(stamps):
                taken = self.warmup.take(batch, stamps)
                if self.warmup.complete:
                    yield from self._end_warmup(self.warmup)
            if taken < len(stamps):
                yield from self._judge(batch.slice(taken, len(stamps)), stamps[taken:])
            self.arrived += len(stamps)
            batch = batch.slice(len(stamps), len(batch))
            if len(batch) and self.clock.now is not None:
                self._lower_stamps(int(stamps[-1]) if len(stamps) else before or 0, self.clock.now)

    def finish(self) -> Iterator[Raised]:
        """The input has ended."""
        if self.warmup:
            yield from self._end_warmup(self.warmup)
        elif self._surveying and self._slides.evaluated_arrivals < self.arrived:
            yield self.arrived, self._slide(self.arrived)

    def _end_warmup(self, warmup: Warmup) -> Iterator[Raised]:
        config, batch, count = self._config, warmup.records(), len(warmup)
        values = self.extractor.values(batch)
        points = self.extractor.points(values)
        radius = config.distance.radius or learn_radius(config.distance, points)
        scales = zip(config.features, self.extractor.scales.tolist(), strict=True)
        log.info(
            "warm-up ended after %s records: radius %.6g; scales: %s",
            f"{count:,}",
            radius,
            ", ".join(f"{name} {scale:.6g}" for name, scale in scales),
        )
        self.warmup, self._stamp = None, int(warmup.stamps[-1])
        self._recent.append(batch, 0)
        self._explainer = Explainer(config, self._recent, self.extractor)

        # The warm-up is one window, even where it is longer than the window that follows.
        together = DistanceDetector.over(config.distance, radius, points)
        together.judge_together()
        for _, alert in self._alerts(together, 0, values):
            yield count - 1, alert

        self.distance = DistanceDetector(config.distance, radius, points.shape[1])
        self.distance.unjudged = together.unjudged
        self.distance.grid.append(points)
        self.extent.trace(count, warmup.stamps.astype(np.float64), delayed=False)
        self.distance.grid.move(self.extent.start, self.extent.end)
        if self._surveying:
            self._survey = Survey(self.distance.grid, self._recent, config.digest)
            yield count - 1, self._slide(count)

    def _judge(self, batch: Batch, stamps: Ints) -> Iterator[Raised]:
        assert self.distance
        first, values = self.extent.arrived, self.extractor.values(batch)
        self._recent.append(batch, self.extent.start)
        self.distance.grid.append(self.extractor.points(values))
        ranges = self.extent.trace(len(batch), stamps.astype(np.float64))
        self._note_cap(ranges)
        starts = ranges[:, 0].copy()
        row, slides = 0, []
        while row < len(batch):
            due = None
            if self._surveying:
                due = self._slides.next_in(first + row, starts[row:], stamps[row:], self._stamp)
            stop = len(batch) if due is None else row + due
            if stop > row:
                self.distance.judge(first + row, ranges[row:stop])
                row, self._stamp = stop, int(stamps[stop - 1])
            if due is not None:
                # A slide follows the record that completes its count, and precedes any other cause.
                cause = first + row - self._slides.completes_count(first + row)
                slides.append((first + row - 0.5, cause, self._slide(first + row)))
        alerts = [
            (number, number, alert) for number, alert in self._alerts(self.distance, first, values)
        ]
        for _, cause, event in sorted([*alerts, *slides], key=itemgetter(0)):
            yield cause, event

    def _alerts(self, detector: DistanceDetector, first: int, values: Floats) -> Iterator[Raised]:
        if findings := detector.findings():
            alerts = self._explainer.alerts(findings, values[findings.numbers - first])
            yield from zip(findings.numbers.tolist(), alerts, strict=True)

    def _slide(self, arrivals: int) -> Event:
        assert self.distance
        self._slides.note(arrivals, self.distance.grid.end)
        return self._survey.slide(arrivals, self._stamp if self._config.fields.time else None)

    def _lower_stamps(self, before: int, now: int) -> None:
        log.warning(
            "stream time went back from %s to %s, after %s records in a row far behind it",
            iso_time(before),
            iso_time(now),
            f"{RETURN_AFTER:,}",
        )
        self.clock_returns += 1
        self._stamp = min(self._stamp, now)
        self.extent.lower_stamps(now)
        if self.warmup:
            np.minimum(self.warmup.stamps, now, out=self.warmup.stamps)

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


def _limits(config: Config) -> Limits:
    window, delay = config.window, config.distance.delay_span
    return Limits(
        window.capacity,
        window.min_records,
        float(window.span.microseconds),
        delay.records,
        float(delay.microseconds),
    )
