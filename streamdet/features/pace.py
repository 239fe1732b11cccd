"""How much an entity has paid lately, from the ledger's links, so that it takes no more memory."""

import numpy as np

from streamdet.core.arrays import Float32s, Floats, Int32s, Ints
from streamdet.core.batch import DAY
from streamdet.core.jit import kernel

ODD = 3  # times its entity's mean, from which a payment is odd
PACE = ("count_1h", "count_1d", "count_7d", "sum_1h", "sum_1d", "sum_7d", "odd_2d", "odd_14d")
_SPANS = (DAY // 24, DAY, 7 * DAY)
_ODD_SPANS = (2 * DAY, 14 * DAY)
_MAX_STEPS = 200  # so that a very busy entity costs no more


@kernel
def measure_pace(
    earlier: Int32s,
    clocks: Ints,
    groups: Int32s,
    sizes: Float32s,
    ratios: Float32s,
    oldest: Ints,
    pace: Floats,
) -> None:
    """Fill in the (n, `PACE`) of the last n rows. Each goes back no further than its `oldest` row.

    A record counts itself, and those of its entity in its own group.
    """
    for index in range(len(pace)):
        own, row = pace[index], len(clocks) - len(pace) + index
        for place in range(len(own)):
            own[place] = 0
        at = row
        for _ in range(_MAX_STEPS):
            age = clocks[row] - clocks[at]
            if age >= _ODD_SPANS[1]:
                break
            if groups[at] == groups[row]:
                for place, span in enumerate(_SPANS):
                    own[place] += age < span
                    own[3 + place] += np.float64(sizes[at]) if age < span else 0.0
                for place, span in enumerate(_ODD_SPANS):
                    own[6 + place] += age < span and ratios[at] >= ODD
            if not earlier[at, 0] or at - earlier[at, 0] < oldest[index]:
                break
            at -= earlier[at, 0]
