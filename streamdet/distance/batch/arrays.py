"""`distance_outliers`, the batch algorithms as Python programs see them."""

import sys
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from streamdet.core.arrays import Ints
from streamdet.core.errors import suggest
from streamdet.core.points import as_points, positive_number
from streamdet.distance.batch.choice import Algorithm, find_outliers
from streamdet.distance.threshold import checked_threshold
from streamdet.storage.paged_table import ArrayTable, page_rows_for


def distance_outliers(
    points: ArrayLike,
    radius: float,
    min_neighbors: int | None = None,
    *,
    fraction: float | None = None,
    algorithm: Algorithm = "auto",
) -> Ints:
    """The ascending rows of (n, d) `points` that have fewer than M others within `radius`.

    M is `min_neighbors`, or floor(n * (1 - fraction)); given both, the larger.

    >>> distance_outliers([[0.0], [0.5], [0.9], [7.0]], radius=1.0, min_neighbors=2).tolist()
    [3]
    """
    array, radius = as_points(points), positive_number("radius", radius)
    if algorithm not in get_args(Algorithm):
        choices = suggest(str(algorithm), get_args(Algorithm))
        raise ValueError(f"algorithm cannot be {algorithm!r}; {choices}")
    needed = checked_threshold(min_neighbors, fraction, len(array)).at(len(array))
    if not len(array):
        return np.empty(0, np.int64)
    # A copy if need be, or each kernel would be compiled again for arrays that cannot be written.
    writable = np.require(array, requirements="W")
    table = ArrayTable(writable, page_rows_for(sys.maxsize, array.shape[1]))
    return find_outliers(table, radius, needed, algorithm, sys.maxsize).outliers.rows
