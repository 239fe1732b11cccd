"""Counts, sums and distinct counts over each entity's records of the last so long.

An entity's records lie in time order in one stretch of a shared array. A stretch that is full
moves to the array's free end, and when that runs out, all are packed into a new array.
"""

import numpy as np
import pyarrow as pa

from streamdet.core.arrays import Bools, Floats, Int32s, Ints
from streamdet.core.hints import natural, prefetch, shaped
from streamdet.core.jit import inline, kernel
from streamdet.features.entities import ANONYMOUS, prefetch_row
from streamdet.features.running import clamp

MAX_RECENT = 10_000  # records per entity; a busier one's oldest are forgotten early
MEASURES = ("count", "sum", "distinct")

_COUNT, _SUM = range(2)
_START, _END, _LIMIT = range(3)
_TIME, _VALUE = range(2)
_SLOTS = 1 << (2 * MAX_RECENT).bit_length()


class Timelines:
    def __init__(self, measure: str, duration: int) -> None:
        self._measure, self._duration = MEASURES.index(measure), float(duration)
        self._stretches = np.zeros((0, 3), np.int64)
        self._records = np.empty((0, 2))
        self._entities = self._used = self._seen = 0
        # A set for distinct values. Each is there for the one record whose number is beside it.
        self._set = np.zeros((_SLOTS if measure == "distinct" else 1, 2))

    def measure(
        self, times: Floats, values: Floats, entries: Int32s, fresh: Bools, enters: Bools
    ) -> Floats:
        """Measure each record, after adding it if it `enters`. Among distinct values, 0 is none."""
        if (known := len(self._stretches)) <= (last := int(entries.max(initial=0))):
            # Zeros take no memory until they are used.
            longer = np.zeros((4 * (last + 1), 3), np.int64)
            longer[:known], self._stretches = self._stretches, longer
        self._entities = max(self._entities, last + 1)
        results, done = np.empty(len(times)), 0
        while True:
            done, self._used = _measure(
                self._measure,
                self._duration,
                self._stretches,
                self._records,
                self._used,
                self._set,
                self._seen,
                done,
                times,
                values,
                entries,
                fresh,
                enters,
                results,
            )
            if done == len(times):
                self._seen += done
                return results
            self._pack()

    @property
    def room_used(self) -> int:
        return self._used

    def lower_times(self, latest: int) -> None:
        times = self._records[: self._used, _TIME]
        np.minimum(times, latest, out=times)

    def column(self, entities: int) -> pa.Array:
        """For each entity, its records' times and values in turn."""
        self._pack()
        ends = np.zeros(entities + 1, np.int64)
        ends[1 : len(self._stretches) + 1] = self._stretches[:entities, _END]
        flat = self._records[: self._used].reshape(-1).copy()
        return pa.LargeListArray.from_arrays(2 * np.maximum.accumulate(ends), flat)

    def load(self, column: pa.Array) -> None:
        bounds = column.offsets.to_numpy() // 2
        self._stretches = np.column_stack([bounds[:-1], bounds[1:], bounds[1:]])
        self._records = column.values.to_numpy().reshape(-1, 2).copy()
        self._entities, self._used = len(column), len(self._records)

    def _pack(self) -> None:
        stretches = self._stretches[: self._entities]
        sizes = stretches[:, _END] - stretches[:, _START]
        self._used = int(sizes.sum())
        packed = np.empty((3 * self._used + 2 * len(sizes) + 64, 2))
        _pack(stretches, self._records, packed)
        self._records = packed


@kernel
def _pack(stretches: Ints, records: Floats, packed: Floats) -> None:
    used = 0
    for stretch in stretches:
        _move(stretch, records, packed, used)
        stretch[_LIMIT] = used = stretch[_END]


@inline
def _move(stretch: Ints, source: Floats, target: Floats, to: int) -> None:
    start, size = stretch[_START], stretch[_END] - stretch[_START]
    for index in range(size):
        target[to + index, _TIME] = source[start + index, _TIME]
        target[to + index, _VALUE] = source[start + index, _VALUE]
    stretch[_START], stretch[_END] = to, to + size


@kernel
def _measure(
    measure: int,
    duration: float,
    stretches: Ints,
    records: Floats,
    used: int,
    seen_values: Floats,
    seen: int,
    first: int,
    times: Floats,
    values: Floats,
    entries: Int32s,
    fresh: Bools,
    enters: Bools,
    results: Floats,
) -> tuple[int, int]:
    """Stops early if `records` is full. Returns the next row, and how much of `records` is used."""
    stretches, records = shaped(stretches, (3,)), shaped(records, (2,))
    for row in range(natural(first), len(times)):
        prefetch_row(stretches, entries, row)
        prefetch(records, stretches[natural(max(entries[min(row + 6, len(times) - 1)], 0)), 0], 0)
        time, value = times[row], values[row] if enters[row] else 0.0
        start = place = 0
        if entries[row] != ANONYMOUS:
            stretch = stretches[natural(entries[row])]
            start, end = stretch[_END] if fresh[row] else stretch[_START], stretch[_END]
            start = max(start, end - MAX_RECENT + enters[row])
            while start < end and records[natural(start), _TIME] <= time - duration:
                start += 1
            stretch[_START] = start
            if enters[row] and end == stretch[_LIMIT]:
                room = 2 * (end - start) + 1
                if used + room > len(records):
                    return row, used
                _move(stretch, records, records, used)
                stretch[_LIMIT] = used = used + room
            start, place = stretch[_START], stretch[_END]
            while place > start and records[place - 1, _TIME] > time:  # it is late
                if enters[row]:
                    records[place, _TIME] = records[place - 1, _TIME]
                    records[place, _VALUE] = records[place - 1, _VALUE]
                place -= 1
            if enters[row]:
                records[natural(place), _TIME], records[natural(place), _VALUE] = time, value
                stretch[_END] += 1
        if measure == _COUNT:
            results[row] = place - start + enters[row]
        elif measure == _SUM:
            total = 0.0
            for index in range(natural(start), place):
                total += records[index, _VALUE]
            results[row] = clamp(total + value)
        else:
            mark = seen + row + 1.0
            distinct = _is_new(seen_values, value, mark)
            for index in range(natural(start), place):
                distinct += _is_new(seen_values, records[index, _VALUE], mark)
            results[row] = distinct
    return len(times), used


@inline
def _is_new(seen_values: Floats, value: float, mark: float) -> int:
    slot = natural(int(value) & (_SLOTS - 1))
    while seen_values[slot, 1] == mark:
        if seen_values[slot, 0] == value:
            return 0
        slot = natural((slot + 1) & (_SLOTS - 1))
    seen_values[slot, 0], seen_values[slot, 1] = value, mark
    return int(value != 0)
