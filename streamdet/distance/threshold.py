"""M, the number of neighbours that a record needs, for a window of N records."""

from fractions import Fraction
from typing import NamedTuple

from streamdet.core.extent import MAX_WINDOW
from streamdet.core.jit import inline


class Threshold(NamedTuple):
    """M = max(least, (N * numerator - bias) // denominator)."""

    least: int
    numerator: int
    denominator: int
    bias: int

    @classmethod
    def of(cls, min_neighbors: int | None, fraction: float | None) -> "Threshold":
        # From the decimal text: in floats, 100,000 * (1 - 0.9999) is below 10.
        share = Fraction(0) if fraction is None else 1 - Fraction(str(fraction))
        # A long decimal would overflow int64. No window size can tell it from the closest short
        # fraction, once a fraction that lies above it is kept from reaching whole numbers.
        short = share.limit_denominator(MAX_WINDOW)
        return cls(min_neighbors or 0, short.numerator, short.denominator, int(short > share))

    def at(self, size: int) -> int:
        return max(self.least, (size * self.numerator - self.bias) // self.denominator)


threshold_at = inline(Threshold.at)
