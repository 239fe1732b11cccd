"""The cells around a cell: L1, which is certainly within the radius, and L2, which may be."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import Ints
from streamdet.distance.lattice import MAX_INDEX

MAX_LAYERED_DIMENSIONS = 5  # L2 has 52,147 cells then, and 12 times more with each further one


class Layers(NamedTuple):
    """Offsets from a cell, the closest first. Each layer includes the cell itself."""

    offsets: Ints  # (n, d) all of L1, then the rest of L2
    in_l1: int
    reach: int  # the largest offset
    adjacent: Ints  # (3^d, d)
    complete: bool = True  # if not, L2 is left out, and yellow cells stay white


@cache
def layers_for(dimensions: int, complete: bool = True) -> Layers:
    """The paper's layers, cut to the cells that are certain and those that are possible."""

    def cube(reach: int) -> Ints:
        axes = np.indices((2 * reach + 1,) * dimensions, np.int8).reshape(dimensions, -1)
        return np.ascontiguousarray(axes.T - reach)

    if dimensions > MAX_LAYERED_DIMENSIONS:
        itself = np.zeros((1, dimensions), np.int64)
        return Layers(itself, 1, MAX_INDEX, itself, complete=False)
    reach = math.isqrt(4 * dimensions) + 1
    offsets = cube(reach)
    farthest = ((abs(offsets) + 1) ** 2).sum(axis=1, dtype=np.int16)
    nearest = (np.maximum(abs(offsets) - 1, 0) ** 2).sum(axis=1, dtype=np.int16)
    order = np.argsort(farthest, kind="stable")
    possible = order[nearest[order] <= 4 * dimensions]
    in_l1 = int((farthest <= 4 * dimensions).sum())
    known = offsets[possible if complete else possible[:in_l1]].astype(np.int64)
    return Layers(known, in_l1, reach, cube(1).astype(np.int64), complete)
