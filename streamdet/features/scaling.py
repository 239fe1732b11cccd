"""What the warm-up teaches about a feature's usual size and spread."""

import numpy as np

from streamdet.core.arrays import LARGEST, Floats


def median(values: Floats) -> float:
    return float(np.median(values / 2)) * 2  # halves, whose sums cannot overflow


def starting_mean(values: Floats) -> float:
    """The mean that an entity starts from: the median, or something else that can be divided by."""
    return median(values) or _median_size(values) or 1.0


def spread(values: Floats) -> float:
    """The interquartile range, or for a mostly flat column, how far its other values lie."""
    low, centre, high = np.quantile(values / 2, [0.25, 0.5, 0.75]).tolist()
    if high > low:
        return min((high - low) * 2, LARGEST)
    # No wider than the flat value itself, or a lone outlier would set its own scale.
    sizes = [_median_size(values / 2 - centre) * 2, abs(centre) * 2]
    return min(min(filter(None, sizes), default=1.0), LARGEST)


def _median_size(values: Floats) -> float:
    sizes = abs(values[values != 0])
    return median(sizes) if len(sizes) else 0.0
