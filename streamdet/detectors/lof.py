"""The LOF detector's part in the pipeline.

It takes records and slides from an inbox and shares nothing else, so the daemon can run it on
another thread and get the events that a replay gets.
"""

import logging
from collections import deque
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamdet.alerts.builder import NEAREST_SHOWN, Explainer, Findings
from streamdet.alerts.text import times_over
from streamdet.config.schema import Config, Lof
from streamdet.core.arrays import LARGEST, Floats, Ints
from streamdet.core.batch import Batch
from streamdet.core.events import INFINITE, Emitted, Ranked, Window
from streamdet.core.records import RecentRecords
from streamdet.core.ring import Ring
from streamdet.density.sliding import SlidingLof
from streamdet.features.extractor import Extractor

log = logging.getLogger(__name__)


class Slide(Struct, rename={"stream_time": "stamp"}):
    """A slide that waits for its LOF."""

    start: int
    end: int
    cause: int  # the record
    stream_time: int
    first_live: int  # earlier records are history, and raise nothing
    event: Window | None


class Finished(NamedTuple):
    emitted: list[Emitted]
    alerted: list[int]  # the window's records that have had their alert
    pruned: float


def rounded(points: Floats, settings: Lof) -> Floats:
    """So that near-copies count as copies."""
    with np.errstate(over="ignore"):
        return np.clip(np.rint(points / settings.resolution), -LARGEST, LARGEST)


class LofDetector:
    def __init__(self, config: Config, settings: Lof, extractor: Extractor, first: int) -> None:
        self._settings, self._extractor = settings, extractor
        self._inbox: deque[Slide | tuple[Batch, Floats]] = deque()
        # As of the last slide whose result was accepted:
        self.waiting: deque[Slide] = deque()
        self.alerted: list[int] = []
        self.pruned = 0.0
        self.top: list[Ranked] = []
        # For `step` alone:
        dimensions = len(config.features)
        self._lof = SlidingLof(
            settings.neighbors, settings.duplicates == "textbook", dimensions, first
        )
        self._values = Ring(np.empty((0, dimensions)), first=first)
        self._recent = RecentRecords(config.fields.id, first)
        self._explainer = Explainer(config, self._recent, extractor.learnt)
        self._told_too_few = False
        self._alerted: set[int] | None = None

    @property
    def busy(self) -> bool:
        return bool(self._inbox)

    def add(self, batch: Batch, values: Floats) -> None:
        self._inbox.append((batch, values))

    def request(self, slide: Slide) -> None:
        self.waiting.append(slide)
        self._inbox.append(slide)

    def step(self) -> Finished | None:
        """Deal with the next thing in the inbox."""
        item = self._inbox.popleft()
        if isinstance(item, Slide):
            return self._evaluate(item)
        batch, values = item
        self._recent.append(batch, self._lof.locations.start)
        self._values.append(values, self._lof.locations.start)
        return None

    def accept(self, finished: Finished) -> list[Emitted]:
        self.waiting.popleft()
        self.alerted, self.pruned = finished.alerted, finished.pruned
        for each in finished.emitted:
            if isinstance(each.event, Window):
                self.top = each.event.top
        return finished.emitted

    def _evaluate(self, slide: Slide) -> Finished:
        settings, lof = self._settings, self._lof
        arrivals = self._values.columns[0][self._values.rows(lof.locations.end, slide.end)]
        points = rounded(self._extractor.points(arrivals), settings)
        lof.slide(max(slide.start, lof.locations.start), points)
        if not lof.index and not self._told_too_few:
            self._told_too_few = True
            log.warning(
                "no LOF alerts while the window has no more than %d distinct locations",
                settings.neighbors,
            )
        before = self.alerted if self._alerted is None else self._alerted
        alerted = self._alerted = {number for number in before if number >= slide.start}
        floor = -np.inf if slide.event else settings.min_score
        numbers, scores = lof.top(settings.top + len(alerted), floor)
        ranked = list(zip(numbers.tolist(), scores.tolist(), strict=True))
        unalerted = [pair for pair in ranked if pair[0] not in alerted][: settings.top]
        due = sorted(pair for pair in unalerted if pair[1] >= settings.min_score)
        alerted.update(number for number, _ in due)
        emitted = []
        if live := [pair for pair in due if pair[0] >= slide.first_live]:
            findings = self._findings(*map(np.array, zip(*live, strict=True)))
            values = self._values.columns[0][findings.numbers - self._values.base]
            alerts = self._explainer.alerts(findings, values)
            emitted = [Emitted(slide.cause, slide.stream_time, *alert) for alert in alerts]
        if slide.event:
            top = np.sort(numbers[: settings.top])
            ids = dict(zip(top.tolist(), self._recent.ids(top), strict=True))
            listed = [
                Ranked(ids[number], min(score, INFINITE))
                for number, score in ranked[: settings.top]
            ]
            emitted.append(
                Emitted(slide.cause, slide.stream_time, replace(slide.event, top=listed))
            )
        return Finished(emitted, sorted(alerted), lof.pruned)

    def _findings(self, numbers: Ints, scores: Floats) -> Findings:
        nearest = np.full((len(numbers), NEAREST_SHOWN), -1)
        distances, gaps, grounds = np.zeros(nearest.shape), [], []
        for row, (number, score) in enumerate(zip(numbers.tolist(), scores.tolist(), strict=True)):
            others, halves = self._lof.neighbourhood(number)
            with np.errstate(over="ignore"):
                lengths = np.sqrt((halves**2).sum(axis=1)) * (2 * self._settings.resolution)
            closest = np.lexsort((-others, lengths))[:NEAREST_SHOWN]
            nearest[row, : len(closest)], distances[row, : len(closest)] = (
                others[closest],
                lengths[closest],
            )
            gaps.append((abs(halves) / len(others)).sum(axis=0))
            sparser = times_over(score) if score < np.inf else "infinitely"
            grounds.append(f"; {sparser} more isolated than its {len(others):,} nearest records")
        return Findings("lof", numbers, scores, grounds, np.array(gaps), nearest, distances)
