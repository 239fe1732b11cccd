"""Columns of the most recent records, addressed by record number."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_ALIGNMENT = 32  # kernels read columns in vectors, which start at multiples of this
_MIN_SPARE = 2048


class Ring:
    """Record `number` is row `number - base` of each column.

    The rows slide down when the columns fill up, so any range of records is one contiguous slice.
    """

    def __init__(self, *columns: NDArray[Any], first: int = 0) -> None:
        """Each column is given as an empty array of its type and width."""
        self.columns = list(columns)
        self.base = self.end = first

    def grow(self, count: int, keep_from: int) -> int:
        """Add `count` unset records and return the first one's row. Older ones may be dropped."""
        if not self.fits(count):
            self._slide(*self._plan(count, keep_from))
        self.end += count
        return self.end - count - self.base

    def append(self, values: NDArray[Any], keep_from: int) -> None:
        """`grow` a ring of one column by these values."""
        row = self.grow(len(values), keep_from)
        self.columns[0][row : row + len(values)] = values

    def fits(self, count: int) -> bool:
        """Whether `count` more records would leave every row where it is."""
        return self.end + count + _ALIGNMENT <= self.base + len(self.columns[0])

    def must_resize(self, count: int, keep_from: int) -> bool:
        return not self.fits(count) and self._plan(count, keep_from)[1] != len(self.columns[0])

    def rows(self, start: int, end: int) -> slice:
        return slice(start - self.base, end - self.base)

    def _plan(self, incoming: int, keep_from: int) -> tuple[int, int]:
        """The next base and capacity."""
        base = min(keep_from, self.end) // _ALIGNMENT * _ALIGNMENT
        needed = self.end - base + incoming + _ALIGNMENT
        spare, capacity = max(needed // 4, _MIN_SPARE), len(self.columns[0])
        suits = needed + spare // 2 <= capacity <= needed + spare + max(spare // 4, 1 << 15)
        return base, capacity if suits else needed + spare

    def _slide(self, base: int, capacity: int) -> None:
        # Only a ring that has just begun can have a base that is not aligned, and it is empty.
        kept = self.rows(max(base, self.base), self.end)
        for index, column in enumerate(self.columns):
            if capacity != len(column):
                self.columns[index] = np.zeros((capacity, *column.shape[1:]), column.dtype)
            # Flat, because numpy copies overlapping rows through a temporary array.
            source = column[kept].reshape(-1)
            self.columns[index].reshape(-1)[: len(source)] = source
        self.base = base
