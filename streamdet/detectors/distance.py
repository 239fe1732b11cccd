"""Flags a record on arrival if too few others lie within the radius."""

import logging
import math
from functools import cache, partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamdet.alerts.findings import NEAREST_SHOWN, Findings
from streamdet.config.schema import Config
from streamdet.config.tables import Distance
from streamdet.core.arrays import Floats, Ints
from streamdet.core.events import Notice, Window
from streamdet.core.records import Records
from streamdet.detectors.audit import audit
from streamdet.detectors.base import Context, Detector, Job, Outcome, Slide, Verdict
from streamdet.distance.cell_grid import colour_totals
from streamdet.distance.grid import SlidingGrid
from streamdet.distance.hiding import HidingGrid
from streamdet.distance.lattice import MAX_GRID_DIMENSIONS, MAX_RADIUS
from streamdet.distance.nearest import NUMBER, SQUARE, Evidence
from streamdet.distance.radius import learn_radius
from streamdet.distance.sliding_colours import ColouredGrid
from streamdet.distance.threshold import Threshold
from streamdet.features.calibration import Calibration

_EARLY_SCORE = 10  # from which a record of the warm-up alerts on arrival


class DistanceDetector(Detector):
    """Its state is the number and id of each outlier at the last slide."""

    name = "distance"

    def __init__(self, context: Context, window: range, state: Any) -> None:
        super().__init__(context, window, state or [])
        config, radius = context.config, context.calibration.radius
        assert config.distance
        assert radius
        threshold, dimensions = _threshold_of(config.distance), len(config.coordinates)
        self.grid = HidingGrid(radius, threshold, dimensions, window.start)
        if context.recent.end > window.start:
            self.grid.append(context.points(window.start, context.recent.end))
            self._hide_frauds(window.start, context.recent.end)
            self.grid.move(window.start, window.stop)
        self.figures["unjudged"] = 0  # records that met a window too small for M
        self._colours: ColouredGrid | None = None
        self._audited_period: int | None = None

    @classmethod
    def calibrate(cls, config: Config, calibration: Calibration, values: Floats) -> Calibration:
        assert config.distance
        radius = config.distance.radius or calibration.radius
        if not radius:
            points = calibration.points(values)
            flagging = partial(radius_flagging, config.distance, points)
            radius = learn_radius(flagging, _least_radius(points))
        return replace(calibration, radius=radius)

    @classmethod
    def may_flag_early(cls, context: Context, records: Records) -> bool:
        """Most stages need no radius: by way of the medians, every arrival has enough near it."""
        settings, calibration = context.config.distance, context.calibration
        assert settings
        needed = _threshold_of(settings).at(records.end)
        if not calibration.scales or needed > records.first or context.frauds:
            return bool(calibration.scales)
        points = context.points(max(records.first - 8 * needed, 0), records.end)
        with np.errstate(over="ignore"):
            offsets = np.linalg.norm(
                points - calibration.points(np.array([calibration.typical])), axis=1
            )
            reach = offsets[-len(records) :].max() + np.sort(offsets[: -len(records)])[needed - 1]
        least = settings.radius or _least_radius(points)
        return bool(reach > 0.99 * _EARLY_SCORE * least)

    def screen(self, records: Records) -> Findings | None:
        ends = np.arange(records.first, records.end) + 1
        found = self.add(records, np.column_stack([np.zeros_like(ends), ends])).findings
        if not found or found.squares is None:
            return None
        early = found._replace(squares=found.squares / _EARLY_SCORE**2)
        return early.only(found.scores >= _EARLY_SCORE)

    @property
    def wants_slides(self) -> bool:
        return self.context.config.audit is not None

    def add(self, records: Records, ranges: Ints) -> Outcome:
        grid, parts, wants_scores = self.grid, list[Evidence](), self.context.wants_scores
        grid.append(self.context.calibration.points(records.values))
        if ranges[0, 1] > records.first + 1:  # a warm-up, whose records are judged together
            self._hide_frauds(records.first, records.end)
            grid.move(*ranges[0].tolist())
            numbers = np.arange(records.first, records.end) if wants_scores else grid.outliers()
            parts.append(grid.standing_evidence(numbers, NEAREST_SHOWN))
        else:
            grid.judge(
                records.first,
                ranges,
                lambda numbers, own: parts.append(grid.evidence(numbers, own, NEAREST_SHOWN)),
                measure_all=wants_scores,
            )
        if not parts:
            return Outcome()
        found = Evidence(*map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]
        outcome = Outcome()
        if wants_scores:
            scores = np.sqrt(found.reach[:, SQUARE]) / grid.radius
            outcome.scores = np.where(found.reach[:, NUMBER] >= 0, scores, np.nan)
            found = found.only(found.similar < found.needed)
        if not (enough := found.reach[:, NUMBER] >= 0).all():
            outcome.notices = [] if self.figures["unjudged"] else [_too_small(found.only(~enough))]
            self.figures["unjudged"] += int(np.count_nonzero(~enough))
            found = found.only(enough)
        outcome.findings = self._findings(found) if len(found.numbers) else None
        return outcome

    def learn(self, number: int, *, is_fraud: bool) -> None:
        self.grid.set_hidden(number, is_hidden=is_fraud)

    def describe(self, slide: Slide, event: Window) -> Window:
        grid, ids = self.grid, dict(self.state)
        grid.move(slide.start, slide.end)
        needed = grid.threshold.at(event.size)
        outliers = grid.outliers().tolist() if event.size > needed else []
        entered = [number for number in outliers if number not in ids]
        entered_ids = self.context.ids(np.array(entered))
        left = [ids.pop(number) for number in sorted(ids.keys() - outliers)]
        self.state = [*ids.items(), *zip(entered, entered_ids, strict=True)]
        if grid.dimensions <= MAX_GRID_DIMENSIONS:
            event = replace(event, cells=self._cells(slide, needed))
        return replace(event, needed=needed, outliers=len(outliers), entered=entered_ids, left=left)

    def slide(self, slide: Slide) -> Job | None:
        """Ask for an audit at the first slide of each period."""
        config, grid = self.context.config, self.grid
        if not config.audit:
            return None
        every = config.audit.span(config.window)
        period = (slide.arrivals if every.records else slide.stream_time) // max(every)
        if period == self._audited_period:
            return None
        self._audited_period = period
        grid.move(slide.start, slide.end)
        needed = grid.threshold.at(slide.end - slide.start)
        return self.job(slide, partial(audit, grid.outliers(), needed), optional=True)

    def explain(self, number: int) -> Verdict:
        grid = self.grid
        evidence = grid.standing_evidence(np.array([number]), NEAREST_SHOWN)
        needed = int(evidence.needed[0])
        if evidence.reach[0, NUMBER] < 0:
            return Verdict(f"the window held too few records for the {needed:,} neighbours needed")
        findings = self._findings(evidence)
        score = float(findings.scores[0])
        reason = (
            f"at least {needed:,} of the window's {len(self.window):,} records are similar, which "
            f"is enough; a radius below {score * grid.radius:.3g} would have flagged it, and it is "
            f"{grid.radius:.3g}"
        )
        return Verdict(reason, score, findings, bool(evidence.similar[0] < needed))

    def _hide_frauds(self, start: int, end: int) -> None:
        for number in self.context.frauds_in(start, end).tolist():
            self.grid.set_hidden(number, is_hidden=True)

    def _cells(self, slide: Slide, needed: int) -> dict[str, int]:
        grid = self.grid
        if len(grid.hidden()):
            self._colours = None
            return colour_totals(grid.visible_points(), grid.radius, needed)
        self._colours = self._colours or ColouredGrid(grid.radius, grid.dimensions, slide.start)
        self._colours.update(slide.start, grid.points(slide.start, slide.end), needed)
        return self._colours.totals()

    def _findings(self, found: Evidence) -> Findings:
        sizes = found.ranges[:, 1] - found.ranges[:, 0]
        counts = zip(found.similar.tolist(), sizes.tolist(), found.needed.tolist(), strict=True)
        grounds = [
            f"{similar:,} similar record{'s' * (similar != 1)} of {size:,}, {needed:,} needed"
            for similar, size, needed in counts
        ]
        deciding = self.grid.points_of(found.reach[:, NUMBER].astype(np.int64))
        return Findings(
            self.name,
            found.numbers,
            np.sqrt(found.reach[:, SQUARE]) / self.grid.radius,
            grounds,
            self.grid.points_of(found.numbers) / 2 - deciding / 2,  # halves cannot overflow
            found.nearest[:, :, NUMBER].astype(np.int64),
            np.sqrt(found.nearest[:, :, SQUARE]),
            found.reach[:, SQUARE],
        )


def radius_flagging(settings: Distance, points: Floats, share: float, least: float) -> float:
    """The radius at which this share of the points are outliers among themselves, or `least`."""
    threshold = _threshold_of(settings)
    if len(points) <= threshold.at(len(points)):
        return least
    grid = SlidingGrid(least, threshold, points.shape[1])
    grid.append(points)
    grid.move(0, len(points))
    # The radius that each record would need, which for most is the least.
    reach, outliers = np.full(len(points), least), grid.outliers()
    reach[outliers] = np.sqrt(grid.standing_evidence(outliers, 1).reach[:, SQUARE])
    return float(np.quantile(np.minimum(reach, MAX_RADIUS), 1 - share))


def _least_radius(points: Floats) -> float:
    return math.sqrt(points.shape[1] / 2)  # so that clean data need not alert


@cache
def _threshold_of(settings: Distance) -> Threshold:
    return Threshold.of(settings.min_neighbors or 1, settings.fraction)


def _too_small(found: Evidence) -> Notice:
    size, needed = found.ranges[0, 1] - found.ranges[0, 0], found.needed[0]
    return Notice(
        logging.WARNING,
        f"no distance alerts while the window is too small: it holds {size}, and a record needs "
        f"{needed} others",
    )
