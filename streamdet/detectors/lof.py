"""Flags, at each slide, the records with the highest local outlier factors."""

import logging
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamdet.alerts.findings import NEAREST_SHOWN, Findings
from streamdet.alerts.text import times_over
from streamdet.core.arrays import LARGEST, Floats, Ints
from streamdet.core.events import INFINITE, Notice, Ranked
from streamdet.detectors.base import Context, Detector, Job, Outcome, Slide, Verdict
lazy from streamdet.density.sliding import SlidingLof


class LofDetector(Detector):
    """Its state is the numbers of the window's records that have had their alert."""

    name, ignores_delay = "lof", True

    def __init__(self, context: Context, window: range, state: Any) -> None:
        super().__init__(context, window, state or [])
        assert context.config.lof
        self._settings = context.config.lof
        # Only its jobs touch these, which may run ahead of `state`.
        self._lof: SlidingLof | None = None
        self._alerted, self._told_too_few, self._since = set(self.state), False, 0

    def rebuilt(self, context: Context, window: range) -> Detector:
        self.context, self.window = context, window  # earlier jobs may still be at work on it
        return self

    @property
    def wants_slides(self) -> bool:
        return True

    def slide(self, slide: Slide) -> Job:
        return self.job(slide, self._evaluate)

    def explain(self, number: int) -> Verdict:
        settings, start = self._settings, min(self.window.start, number)
        scores = self._move(self.context, start, self.context.recent.end).scores()
        if not len(scores):
            return Verdict(f"the window had no more than {settings.neighbors} distinct locations")
        score = min(float(scores[number - start]), INFINITE)
        return Verdict(
            f"its LOF on arrival was {score:.3g}; an alert takes {settings.min_score:g} and a "
            f"place among the top {settings.top} at a slide",
            score,
        )

    def _move(self, context: Context, start: int, end: int) -> SlidingLof:
        """Make the window the records numbered from `start` up to `end`."""
        settings, lof = self._settings, self._lof
        if not lof or start > lof.locations.end or context.calibration.since != self._since:
            self._since = context.calibration.since
            textbook, dimensions = (
                settings.duplicates == "textbook",
                len(context.calibration.scales),
            )
            lof = self._lof = SlidingLof(settings.neighbors, textbook, dimensions, start)
        with np.errstate(over="ignore"):  # rounded, so that near-copies count as copies
            points = np.rint(context.points(lof.locations.end, end) / settings.resolution)
        lof.slide(max(start, lof.locations.start), np.clip(points, -LARGEST, LARGEST))
        return lof

    def _evaluate(self, job: Job, folder: str | None) -> Outcome:
        settings, slide, outcome = self._settings, job.slide, Outcome()
        lof = self._move(job.context, slide.undelayed_start, slide.arrivals)
        if not lof.index and not self._told_too_few:
            self._told_too_few = True
            text = f"no LOF alerts while the window has no more than {settings.neighbors} distinct"
            outcome.notices.append(Notice(logging.WARNING, f"{text} locations"))
        alerted = self._alerted = {each for each in self._alerted if each >= slide.undelayed_start}
        floor = -np.inf if slide.event else settings.min_score
        numbers, scores = lof.top(settings.top + len(alerted), floor)
        ranked = list(zip(numbers.tolist(), scores.tolist(), strict=True))
        unalerted = [pair for pair in ranked if pair[0] not in alerted][: settings.top]
        if due := sorted(pair for pair in unalerted if pair[1] >= settings.min_score):
            alerted.update(number for number, _ in due)
            outcome.findings = self._findings(lof, *map(np.array, zip(*due, strict=True)))
        if slide.event:
            top = np.sort(numbers[: settings.top])
            ids = dict(zip(top.tolist(), job.context.ids(top), strict=True))
            listed = [Ranked(ids[n], min(score, INFINITE)) for n, score in ranked[: settings.top]]
            outcome.events.append(replace(slide.event, top=listed))
        outcome.state, outcome.figures = sorted(alerted), {"lof_pruned": lof.pruned}
        return outcome

    def _findings(self, lof: SlidingLof, numbers: Ints, scores: Floats) -> Findings:
        nearest = np.full((len(numbers), NEAREST_SHOWN), -1)
        distances, gaps, grounds = np.zeros(nearest.shape), [], []
        for row, (number, score) in enumerate(zip(numbers.tolist(), scores.tolist(), strict=True)):
            others, halves = lof.neighbourhood(number)
            with np.errstate(over="ignore"):
                lengths = np.sqrt((halves**2).sum(axis=1)) * (2 * self._settings.resolution)
            closest = np.lexsort((-others, lengths))[:NEAREST_SHOWN]
            nearest[row, : len(closest)] = others[closest]
            distances[row, : len(closest)] = lengths[closest]
            gaps.append((abs(halves) / len(others)).sum(axis=0))
            sparser = times_over(score) if score < np.inf else "infinitely"
            grounds.append(f"{sparser} more isolated than its {len(others):,} nearest records")
        return Findings(self.name, numbers, scores, grounds, np.array(gaps), nearest, distances)
