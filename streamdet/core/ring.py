"""Columns of the most recent records, addressed by record number."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_ALIGNMENT = 32  # kernels read columns in vectors, which start at multiples of this
_LEAST_SPARE = 2048


class Ring:
    """Record `number` is row `number - base` of each column.

    The rows slide down when the columns fill up, so any range of records is one contiguous slice.
    """

    def __init__(self, *columns: NDArray[Any]) -> None:
        """Each column is given as an empty array of its type and width."""
        self.columns = list(columns)
        self.base = 0
        self.end = 0

    def grow(self, count: int, keep_from: int) -> int:
        """Add `count` unset records and return the first one's row. Older ones may be dropped."""
        if self.end + count + _ALIGNMENT > self.base + len(self.columns[0]):
            self._slide(count, min(keep_from, self.end) // _ALIGNMENT * _ALIGNMENT)
        self.end += count
        return self.end - count - self.base

    def rows(self, start: int, end: int) -> slice:
        return slice(start - self.base, end - self.base)

    def _slide(self, incoming: int, base: int) -> None:
        kept = self.end - base
        needed = kept + incoming + _ALIGNMENT
        spare = max(needed // 4, _LEAST_SPARE)
        resize = not needed + spare // 2 <= len(self.columns[0]) <= needed + 2 * spare
        for index, column in enumerate(self.columns):
            if resize:
                self.columns[index] = np.zeros((needed + spare, *column.shape[1:]), column.dtype)
            # Flat, because numpy copies overlapping rows through a temporary array.
            source = column[self.rows(base, self.end)].reshape(-1)
            self.columns[index].reshape(-1)[: len(source)] = source
        self.base = base
