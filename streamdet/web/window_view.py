"""A group's window, copied so that it can be drawn while the pipeline moves on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import Floats
from streamdet.core.events import Alert
from streamdet.detectors.distance import DistanceDetector
from streamdet.pipeline.group import Group
from streamdet.web.picture import Measure, Picture, draw

_MAX_OUTLIERS = 300


class WindowView(NamedTuple):
    group: str
    measures: list[Measure]
    points: Floats
    outliers: Floats  # as of the last slide
    outlier_ids: list[str]
    radius: float
    needed: int

    @classmethod
    def of(cls, group: Group, axes: Sequence[int], *, fresh: bool = False) -> WindowView | None:
        """Copy a group's window. If `fresh`, its outliers are found now, not at the last slide."""
        window = group.window
        detector = window.detectors.get(DistanceDetector.name) if window else None
        if not window or not isinstance(detector, DistanceDetector):
            return None
        grid, start, end = detector.grid, window.range.start, window.range.end
        grid.move(start, end)
        outliers = grid.outliers() if fresh else np.array([n for n, _ in detector.state], np.int64)
        outliers = np.sort(outliers[outliers >= start])[-_MAX_OUTLIERS:]
        scales = window.context.calibration.scales
        measures = list(map(Measure, group.config.coordinates, scales, strict=True))
        return cls(
            group.name,
            [measures[axis] for axis in axes],
            grid.visible_points().take(axes, axis=1),
            grid.points_of(outliers).take(axes, axis=1),
            window.context.ids(outliers),
            grid.radius,
            grid.threshold.at(end - start),
        )

    def draw(self, alerts: Sequence[Alert]) -> Picture | None:
        """Alerts are marked too, since they may not have joined the window yet, or have left it."""
        own = [
            alert
            for alert in alerts
            if (alert.group or "") == self.group
            and all(each.name in alert.features for each in self.measures)
        ]
        alerted = [[a.features[m.name].value / m.scale for m in self.measures] for a in own]
        marks = {"outlier": self.outliers, "alert": np.reshape(alerted, (-1, len(self.measures)))}
        labels = {"outlier": self.outlier_ids, "alert": [alert.record_id for alert in own]}
        return draw([self.points], self.measures, self.radius, self.needed, marks, labels)
