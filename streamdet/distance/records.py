"""What the sliding detector keeps for each record."""

from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import Floats, Int32s
from streamdet.core.hints import natural, shaped, unrolled_axes
from streamdet.core.jit import inline
from streamdet.core.ring import Ring
from streamdet.core.simd import LANES

UNJUDGED = -0.5  # a proof that has always expired, and is no outlier's
HOMELESS = -1


class Records(NamedTuple):
    """A view of a ring: record `number` is row `number - base`."""

    points: Floats
    homes: Int32s  # the record's cell
    proof: Floats  # this and `support` are described in `verdicts`
    support: Int32s
    weakest: Floats  # per 32 rows: no more than the least proof
    axes: tuple[int, ...]  # its length is the dimension, or 0 for many; see `sized_records`


def record_ring(dimensions: int, first: int) -> Ring:
    return Ring(
        np.empty((0, dimensions)),
        np.empty(0, np.int32),
        np.empty(0),
        np.empty(0, np.int32),
        first=first,
    )


def view_records(ring: Ring) -> Records:
    points, homes, proof, support = ring.columns
    axes = unrolled_axes(points.shape[1])
    return Records(
        points, homes, proof, support, np.full(len(proof) // LANES + LANES, UNJUDGED), axes
    )


@inline
def sized_records(records: Records) -> Records:
    """The same records. With few dimensions, the caller is compiled for just that many."""
    points = shaped(records.points, (len(records.axes) or natural(records.points.shape[1]),))
    return Records(
        points, records.homes, records.proof, records.support, records.weakest, records.axes
    )
