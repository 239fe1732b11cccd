"""Cuts a run of rows in two, for trees that fit themselves to the data."""

import numpy as np

from streamdet.core.arrays import Floats
from streamdet.core.hints import natural
from streamdet.core.jit import inline

PROBES = 15  # values that estimate a region's quantiles


@inline
def choose_cut(
    rows: Floats, axes: int, low: int, high: int, snug: float, probes: Floats
) -> tuple[int, float]:
    """The column and value to cut rows [low, high) at; column -1 if they are close enough."""
    widest, bottom, top, diagonal = 0, 0.0, 0.0, 0.0
    for axis in range(axes):
        least, most = np.inf, -np.inf
        for row in range(natural(low), high):
            least, most = min(least, rows[row, axis]), max(most, rows[row, axis])
        diagonal += (most - least) * (most - least)
        if most - least > top - bottom:
            widest, bottom, top = axis, least, most
    if diagonal <= snug or top == bottom:
        return -1, 0.0
    for probe in range(PROBES):
        value = rows[low + (high - low) * probe // PROBES, widest]
        place = probe
        while place > 0 and probes[place - 1] > value:
            probes[place] = probes[place - 1]
            place -= 1
        probes[place] = value
    # Halving the width keeps cells round; staying between the quartiles keeps the tree shallow.
    halfway = bottom / 2 + top / 2
    cut = min(max(halfway, probes[PROBES // 4]), probes[PROBES * 3 // 4])
    if bottom < cut < top:
        return widest, cut
    return widest, halfway if halfway < top else bottom


@inline
def separate(rows: Floats, low: int, high: int, axis: int, cut: float) -> int:
    """Move the rows at or below the cut to the front, and return where the others begin."""
    middle, axis = natural(low), natural(axis)
    for row in range(natural(low), high):
        stays = rows[row, axis] <= cut
        for column in range(rows.shape[1]):
            rows[row, column], rows[middle, column] = (rows[middle, column], rows[row, column])
        middle = natural(middle + stays)
    return middle
