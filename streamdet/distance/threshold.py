"""M, the number of neighbours that a record needs, for a window of N records."""

from fractions import Fraction
from typing import NamedTuple

from streamdet.core.jit import inline
from streamdet.core.points import positive_number, whole_number
from streamdet.core.window_range import MAX_WINDOW


class Threshold(NamedTuple):
    """M = max(least, (N * numerator - bias) // denominator)."""

    least: int
    numerator: int
    denominator: int
    bias: int

    @classmethod
    def of(cls, min_neighbors: int | None, fraction: float | None) -> Threshold:
        # From the decimal text: in floats, 100,000 * (1 - 0.9999) is below 10.
        share = Fraction(0) if fraction is None else 1 - Fraction(str(fraction))
        # A long decimal would overflow int64. No window size can tell it from the closest short
        # fraction, once a fraction that lies above it is kept from reaching whole numbers.
        short = share.limit_denominator(MAX_WINDOW)
        return cls(min_neighbors or 0, short.numerator, short.denominator, int(short > share))

    def at(self, size: int) -> int:
        return max(self.least, (size * self.numerator - self.bias) // self.denominator)


threshold_at = inline(Threshold.at)


def checked_threshold(min_neighbors: int | None, fraction: float | None, most: int) -> Threshold:
    """For the Python interface, where there will be at most `most` records."""
    if min_neighbors is None and fraction is None:
        raise ValueError("give min_neighbors, fraction or both")
    if min_neighbors is not None:
        min_neighbors = whole_number("min_neighbors", min_neighbors, 0, MAX_WINDOW - 1)
    if fraction is not None and positive_number("fraction", fraction) >= 1:
        raise ValueError(f"fraction must lie between 0 and 1, not {fraction!r}")
    threshold = Threshold.of(min_neighbors, fraction)
    if most and threshold.at(most) == 0:
        raise ValueError(
            f"each of {most:,} records would need 0 neighbours, so nothing could be an outlier; "
            "lower fraction, or set min_neighbors to 1 or more"
        )
    return threshold
