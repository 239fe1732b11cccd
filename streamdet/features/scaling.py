"""What the warm-up teaches about a feature's usual size and spread."""

import numpy as np

from streamdet.core.arrays import LARGEST, Floats

_MIN_AMOUNTS = 10


def amount_percentiles(amounts: Floats) -> tuple[float, ...]:
    """The 10th, 50th and 90th of the sizes that are not 0 or blank; none if there are too few."""
    sizes = abs(amounts[abs(amounts) > 0])
    return tuple(np.quantile(sizes, [0.1, 0.5, 0.9]).tolist()) if len(sizes) >= _MIN_AMOUNTS else ()


def median(values: Floats) -> float:
    return _half_quartiles(values)[1] * 2


def _half_quartiles(values: Floats) -> list[float]:
    """Halves, whose differences cannot overflow. A sort is much quicker than `quantile`."""
    ordered, quartiles = np.sort(values), []
    for quarter in (1, 2, 3):
        place, rest = divmod((len(values) - 1) * quarter, 4)
        below, above = float(ordered[place]) / 2, float(ordered[place + bool(rest)]) / 2
        quartiles.append((below + above) / 2 if rest == 2 else below + (above - below) * (rest / 4))
    return quartiles


def starting_mean(values: Floats) -> float:
    """The mean that an entity starts from: the median, or something else that can be divided by."""
    return median(values) or _median_size(values) or 1.0


def spread(values: Floats) -> float:
    """The interquartile range, or for a mostly flat column, how far its other values lie."""
    low, centre, high = _half_quartiles(values)
    if high > low:
        return min((high - low) * 2, LARGEST)
    # No wider than the flat value itself, or a lone outlier would set its own scale.
    sizes = [_median_size(values / 2 - centre) * 2, abs(centre) * 2]
    return min(min(filter(None, sizes), default=1.0), LARGEST)


def _median_size(values: Floats) -> float:
    sizes = abs(values[values != 0])
    return median(sizes) if len(sizes) else 0.0
