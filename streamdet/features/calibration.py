"""What a warm-up teaches, as one value. Mending a change of unit makes a new one."""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from streamdet.core.arrays import LARGEST, Floats


class Calibration(Struct, frozen=True):
    """A group's scales and radius. Before any is learnt, its tuples are empty."""

    starting_means: tuple[float, ...] = ()  # per feature, what `ratio_to` expects of a new entity
    typical: tuple[float, ...] = ()  # per feature, the median
    spreads: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()  # per coordinate: the config's, or else the spread
    radius: float | None = None
    amount: str | None = None  # the field that the percentiles are of
    percentiles: tuple[float, ...] = ()  # the 10th, 50th and 90th, of amounts other than 0
    since: int = 0  # after a change of unit was mended, the first record that it holds for
    factor: float = 1.0  # of that mend
    unit: float = 1.0  # the product of all mends' factors
    mended: dict[str, tuple[float, float]] = {}  # by feature, its scale before any mend, and now

    def points(self, values: Floats) -> Floats:
        """Scale the coordinates among (n, d) features. One that overflows is the largest float."""
        points = np.empty((len(values), len(self.scales)))
        with np.errstate(over="ignore"):
            for axis, scale in enumerate(self.scales):
                np.divide(values[:, axis], scale, out=points[:, axis])
        return np.clip(points, -LARGEST, LARGEST, out=points)

    def describe(self, coordinates: Iterable[str]) -> str:
        scales = zip(coordinates, self.scales, strict=True)
        listed = ", ".join(f"{name} {scale:.6g}" for name, scale in scales) or "none"
        return f"radius {self.radius:.6g}; scales: {listed}" if self.radius else f"scales: {listed}"
