"""Scales the columns of a table that may not fit in memory."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import numpy as np

from streamdet.core.arrays import LARGEST, Floats

Scale = Literal["none", "robust", "minmax"]
Pages = Callable[[], Iterable[Floats]]  # each call starts another pass

_DIGIT_BITS = 11
_SIGN = np.uint64(1 << 63)


class Scaling(NamedTuple):
    """Each column's origin and width, both halved so that no difference overflows."""

    origins: Floats
    widths: Floats

    def apply(self, points: Floats) -> None:
        points *= 0.5
        points -= self.origins
        with np.errstate(over="ignore"):
            points /= self.widths
        np.clip(points, -LARGEST, LARGEST, out=points)


def fit_scaling(scale: Scale, pages: Pages, rows: int, dimensions: int) -> Scaling:
    """A column without an interquartile range is divided by its range, and a constant one by 1."""
    low, high = np.full(dimensions, np.inf), np.full(dimensions, -np.inf)
    for page in pages():
        low = np.minimum(low, [column.min() / 2 for column in page.T])
        high = np.maximum(high, [column.max() / 2 for column in page.T])
    widths = np.where(high > low, high - low, 0.5)
    if scale == "minmax":
        return Scaling(low, widths)
    places = (rows - 1) * np.array([0.25, 0.5, 0.75])
    ranks = np.concatenate([np.floor(places), np.ceil(places)]).astype(int).tolist()
    below, above = np.split(order_statistics(pages, ranks, dimensions) / 2, 2)
    first, median, third = below + (above - below) * (places % 1)[:, None]
    return Scaling(median, np.where(third > first, third - first, widths))


def order_statistics(pages: Pages, ranks: list[int], dimensions: int) -> Floats:
    """Each column's exact values at these 0-based ranks. Each pass settles some of their bits."""
    left = np.tile(np.array(ranks)[:, None], dimensions)
    known = np.zeros(left.shape, np.uint64)
    for top in range(64, 0, -_DIGIT_BITS):
        bits = min(top, _DIGIT_BITS)
        tallies = {
            (axis, prefix): np.zeros(1 << bits, np.int64)
            for axis in range(dimensions)
            for prefix in known[:, axis].tolist()
        }
        for page in pages():
            raw = np.ascontiguousarray(page.T).view(np.uint64)
            keys = np.where(raw >= _SIGN, ~raw, raw | _SIGN) >> np.uint64(top - bits)
            prefixes = keys >> np.uint64(bits)
            for (axis, prefix), tally in tallies.items():
                digits = keys[axis][prefixes[axis] == prefix] & np.uint64(len(tally) - 1)
                tally += np.bincount(digits.view(np.int64), minlength=len(tally))
        for place, axis in np.ndindex(left.shape):
            tally = tallies[axis, int(known[place, axis])]
            digit = int(np.searchsorted(tally.cumsum(), left[place, axis], side="right"))
            left[place, axis] -= tally[:digit].sum()
            known[place, axis] = int(known[place, axis]) << bits | digit
    values: Floats = np.where(known >= _SIGN, known ^ _SIGN, ~known).view(np.float64)
    return values
