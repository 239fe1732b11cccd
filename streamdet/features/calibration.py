"""What a warm-up teaches, as one value that never changes."""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from streamdet.core.arrays import LARGEST, Floats


class Calibration(Struct, frozen=True):
    """A group's scales and radius. Each tuple has a number per feature."""

    starting_means: tuple[float, ...]  # what `ratio_to` expects of a new entity
    typical: tuple[float, ...]  # medians
    spreads: tuple[float, ...]
    scales: tuple[float, ...] = ()  # the config's, or else the spreads
    radius: float | None = None

    def points(self, values: Floats) -> Floats:
        """Scale (n, d) features. One that overflows becomes the largest float."""
        points = np.empty(values.shape)
        with np.errstate(over="ignore"):
            for axis, scale in enumerate(self.scales):
                np.divide(values[:, axis], scale, out=points[:, axis])
        return np.clip(points, -LARGEST, LARGEST, out=points)

    def describe(self, features: Iterable[str]) -> str:
        scales = zip(features, self.scales, strict=True)
        listed = ", ".join(f"{name} {scale:.6g}" for name, scale in scales)
        return f"radius {self.radius:.6g}; scales: {listed}" if self.radius else f"scales: {listed}"
