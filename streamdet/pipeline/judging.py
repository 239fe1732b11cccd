"""A group's window and detectors, from the end of its warm-up on."""

import logging
from collections.abc import Collection
from operator import itemgetter

import numpy as np

from streamdet.core.arrays import Floats, Ints
from streamdet.core.batch import Batch
from streamdet.core.events import Raised
from streamdet.core.extent import Extent, Limits
from streamdet.features.extractor import Extractor
from streamdet.pipeline.config import Config
from streamdet.pipeline.distance_detector import DistanceDetector
from streamdet.pipeline.drift import BLOCK, DriftWatch
from streamdet.pipeline.explain import Explainer
from streamdet.pipeline.recent import RecentRecords
from streamdet.pipeline.slides import Slides
from streamdet.pipeline.survey import Survey

log = logging.getLogger(__name__)


class Judging:
    def __init__(
        self,
        config: Config,
        kinds: Collection[str],
        extractor: Extractor,
        radius: float,
        first: int = 0,
    ) -> None:
        """Slides and drift are worked out only if they are among the `kinds` of event wanted.

        `first` is the number of the first record that it will be given.
        """
        self._config, self._kinds, self._extractor = config, kinds, extractor
        self.extent = Extent(_limits(config), first)
        self.distance = DistanceDetector(config.distance, radius, len(config.features), first)
        self.slides = Slides(config.window.slide_span)
        self.drift = DriftWatch(list(config.features), extractor.learnt, bool(config.fields.time))
        self.capped = False
        self.stamp = 0  # of the newest record
        self._recent = RecentRecords(config.fields.id, first)
        self._explainer = Explainer(config, self._recent, extractor.learnt)
        self.survey = Survey(self.distance.grid, self._recent, config.digest)

    @property
    def oldest_needed(self) -> int:
        """The first record that a restart needs."""
        return min(self.extent.start, self.extent.arrived // BLOCK * BLOCK)

    def begin(self, batch: Batch, stamps: Ints, values: Floats, primed: int) -> list[Raised]:
        """Judge the warm-up as one window, even where it is longer than the one that follows.

        The first `primed` records are history, and raise no alerts.
        """
        points = self._take_in(batch, stamps, values)
        together = DistanceDetector.over(self._config.distance, self.distance.grid.radius, points)
        together.judge_together()
        raised = [
            each for each in self._alerts(together, 0, stamps, values) if each.record >= primed
        ]
        self.distance.unjudged = together.unjudged
        self.extent.trace(len(batch), stamps.astype(np.float64), delayed=False)
        self.distance.grid.move(self.extent.start, self.extent.end)
        raised += self.finish()
        return [event._replace(record=len(batch) - 1) for event in raised]

    def resume(self, batch: Batch, stamps: Ints, values: Floats, start: int, end: int) -> None:
        """Take back the stored records, of which those numbered [start, end) were the window."""
        self._take_in(batch, stamps, values)
        self.extent.restore(stamps.astype(np.float64), start, end)
        self.distance.grid.move(start, end)

    def judge(self, batch: Batch, stamps: Ints, values: Floats) -> list[Raised]:
        first, surveying = self.extent.arrived, "window" in self._kinds
        self._recent.append(batch, self.extent.start)
        self.distance.grid.append(self._extractor.points(values))
        ranges = self.extent.trace(len(batch), stamps.astype(np.float64))
        self._note_cap(ranges)
        starts = ranges[:, 0].copy()
        row, placed = 0, []
        while row < len(batch):
            due = None
            if surveying:
                due = self.slides.next_in(first + row, starts[row:], stamps[row:], self.stamp)
            stop = len(batch) if due is None else row + due
            if stop > row:
                self.distance.judge(first + row, ranges[row:stop])
                row, self.stamp = stop, int(stamps[stop - 1])
            if due is not None:
                placed.append((first + row - 0.5, self._slide(first + row)))
        others = self._alerts(self.distance, first, stamps, values)
        if "drift" in self._kinds:
            others += self.drift.add(first, values, stamps)
        placed += [(event.record, event) for event in others]
        return [event for _, event in sorted(placed, key=itemgetter(0))]

    def finish(self) -> list[Raised]:
        arrived = self.extent.arrived
        due = "window" in self._kinds and self.slides.evaluated_arrivals < arrived
        return [self._slide(arrived)] if due else []

    def lower_stamps(self, latest: int) -> None:
        self.stamp = min(self.stamp, latest)
        self.extent.lower_stamps(latest)

    def _take_in(self, batch: Batch, stamps: Ints, values: Floats) -> Floats:
        points, end = self._extractor.points(values), self.extent.arrived + len(batch)
        self._recent.append(batch, 0)
        self.distance.grid.append(points)
        self.drift.hold(end - end % BLOCK, values[len(values) - end % BLOCK :])
        self.stamp = int(stamps[-1])
        return points

    def _alerts(
        self, detector: DistanceDetector, first: int, stamps: Ints, values: Floats
    ) -> list[Raised]:
        if not (findings := detector.findings()):
            return []
        rows = findings.numbers - first
        alerts = self._explainer.alerts(findings, values[rows])
        return list(map(Raised, findings.numbers.tolist(), stamps[rows].tolist(), alerts))

    def _slide(self, arrivals: int) -> Raised:
        self.slides.note(arrivals, self.distance.grid.end)
        event = self.survey.slide(arrivals, self.stamp if self._config.fields.time else None)
        # A slide follows the record that completes its count, and precedes any other cause.
        return Raised(arrivals - self.slides.completes_count(arrivals), self.stamp, event)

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
