"""A group's window, copied so that it can be drawn while the pipeline moves on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import Floats
from streamdet.core.events import Alert
from streamdet.pipeline.group import Group
from streamdet.web.picture import Measure, Picture, draw


class WindowView(NamedTuple):
    group: str
    measures: list[Measure]
    points: Floats
    outliers: Floats  # as of the last slide
    radius: float
    needed: int

    @classmethod
    def of(cls, group: Group, axes: Sequence[int], *, fresh: bool = False) -> WindowView | None:
        """If `fresh`, the outliers are worked out now."""
        if not (judging := group.judging) or not judging.distance:
            return None
        grid, start, end = judging.distance.grid, judging.extent.start, judging.extent.end
        standing = grid.outliers() if fresh else judging.survey.standing
        measures = list(map(Measure, group.config.features, group.extractor.scales, strict=False))
        return cls(
            group.name,
            [measures[axis] for axis in axes],
            grid.points(start, end).take(axes, axis=1),
            grid.points_of(standing[standing >= start]).take(axes, axis=1),
            grid.radius,
            grid.threshold.at(end - start),
        )

    def draw(self, alerts: Sequence[Alert]) -> Picture | None:
        """Alerts are marked too, since they may not have joined the window yet, or have left it."""
        alerted = [
            [alert.features[each.name].value / each.scale for each in self.measures]
            for alert in alerts
            if (alert.group or "") == self.group
            and all(each.name in alert.features for each in self.measures)
        ]
        marks = {"outlier": self.outliers, "alert": np.reshape(alerted, (-1, len(self.measures)))}
        return draw([self.points], self.measures, self.radius, self.needed, marks)
