"""Names for the array types that the project passes around."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Float32s = NDArray[np.float32]
Ints = NDArray[np.int64]
Int32s = NDArray[np.int32]
Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]

LARGEST = float(np.finfo(np.float64).max)


def rows_by_code(codes: Ints) -> list[Ints]:
    """For each code from 0 to the highest, the rows that have it, in order."""
    counts = np.bincount(codes)
    order = np.argsort(codes.astype(np.min_scalar_type(len(counts))), kind="stable")  # by radix
    return np.split(order, counts.cumsum()[:-1])
