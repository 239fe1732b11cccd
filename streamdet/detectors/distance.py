"""The distance detector's part in the pipeline: its radius, verdicts and findings."""

import logging
import math

import numpy as np

from streamdet.alerts.builder import NEAREST_SHOWN, Findings
from streamdet.config.schema import Distance
from streamdet.core.arrays import Floats, Ints
from streamdet.distance.grid import SlidingGrid
from streamdet.distance.lattice import MAX_RADIUS
from streamdet.distance.nearest import NUMBER, SQUARE, Evidence
from streamdet.distance.threshold import Threshold

_FLAGGED_IN_WARMUP = 0.02

log = logging.getLogger(__name__)


class DistanceDetector:
    def __init__(self, config: Distance, radius: float, dimensions: int, first: int = 0) -> None:
        self.grid = SlidingGrid(radius, threshold_of(config), dimensions, first)
        self.unjudged = 0  # records that met a window too small for M
        self._evidence: list[Evidence] = []

    @classmethod
    def over(cls, config: Distance, radius: float, points: Floats) -> DistanceDetector:
        """A detector whose window is all of `points`."""
        detector = cls(config, radius, points.shape[1])
        detector.grid.append(points)
        detector.grid.move(0, len(points))
        return detector

    def judge_together(self) -> None:
        """Judge every record against the window as it stands."""
        self._evidence.append(self.grid.standing_evidence(self.grid.outliers(), NEAREST_SHOWN))

    def judge(self, first: int, ranges: Ints) -> None:
        """Judge the records from number `first` on, each against its window on arrival."""
        self.grid.judge(first, ranges, self._gather)

    def flagged(self) -> Evidence | None:
        """What was flagged since the last call, which must come before more records do."""
        if not self._evidence:
            return None
        found = Evidence(*map(np.concatenate, zip(*self._evidence, strict=True)))
        self._evidence = []
        enough = found.reach[:, NUMBER] >= 0
        if not enough.all():
            self._note_too_few(found.only(~enough))
            found = found.only(enough)
        return found if len(found.numbers) else None

    def findings(self, found: Evidence) -> Findings:
        sizes = found.ranges[:, 1] - found.ranges[:, 0]
        counts = zip(found.similar.tolist(), sizes.tolist(), found.needed.tolist(), strict=True)
        grounds = [
            f"; {similar:,} similar record{'s' * (similar != 1)} of {size:,}, {needed:,} needed"
            for similar, size, needed in counts
        ]
        deciding = self.grid.points_of(found.reach[:, NUMBER].astype(np.int64))
        return Findings(
            "distance",
            found.numbers,
            np.sqrt(found.reach[:, SQUARE]) / self.grid.radius,
            grounds,
            self.grid.points_of(found.numbers) / 2 - deciding / 2,  # halves cannot overflow
            found.nearest[:, :, NUMBER].astype(np.int64),
            np.sqrt(found.nearest[:, :, SQUARE]),
        )

    def _gather(self, numbers: Ints, ranges: Ints) -> None:
        self._evidence.append(self.grid.evidence(numbers, ranges, NEAREST_SHOWN))

    def _note_too_few(self, found: Evidence) -> None:
        if not self.unjudged:
            log.warning(
                "no distance alerts while the window is too small: it holds %d, and a record "
                "needs %d others",
                found.ranges[0, 1] - found.ranges[0, 0],
                found.needed[0],
            )
        self.unjudged += len(found.numbers)


def threshold_of(config: Distance) -> Threshold:
    return Threshold.of(config.min_neighbors or 1, config.fraction)


def choose_radius(config: Distance | None, points: Floats) -> float | None:
    return (config.radius or _learn_radius(config, points)) if config else None


def _learn_radius(config: Distance, points: Floats) -> float:
    """The radius that flags 2% of the warm-up, but not so small that clean data must alert."""
    return radius_flagging(_FLAGGED_IN_WARMUP, config, points, math.sqrt(points.shape[1] / 2))


def radius_flagging(share: float, config: Distance, points: Floats, least: float) -> float:
    """The radius at which this share of the points are outliers among themselves, or `least`."""
    if len(points) <= threshold_of(config).at(len(points)):
        return least
    grid = DistanceDetector.over(config, least, points).grid
    # The radius that each record would need, which for most is the least.
    reach = np.full(len(points), least)
    outliers = grid.outliers()
    reach[outliers] = np.sqrt(grid.standing_evidence(outliers, 1).reach[:, SQUARE])
    return float(np.quantile(np.minimum(reach, MAX_RADIUS), 1 - share))
