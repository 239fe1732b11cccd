"""What the first rows of a table show of each of its columns."""

import re
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdet.core.arrays import Floats
from streamdet.core.batch import Batch
from streamdet.sources.numbers import read_numbers
from streamdet.sources.times import NO_TIME, read_times, time_formats

_SAMPLE_ROWS = 10_000
_PROBES = 500  # values that are tried as numbers and times
_MOST = 0.6  # of a column's values; the rest may be faults
_WORD = re.compile(r"[A-Z]+(?![^\W\dA-Z_])|[A-Z]?[^\W\dA-Z_]+")


class Column:
    def __init__(self, name: str, texts: pa.StringArray) -> None:
        self.name, self.words = name, [word.casefold() for word in _WORD.findall(name)]
        self.values = texts.filter(pc.binary_length(texts).fill_null(0).cast(pa.bool_()))
        self.filled = len(self.values) / max(len(texts), 1)
        self._probes = self.values[:: max(1, len(self.values) // _PROBES)]

    @cached_property
    def distinct(self) -> int:
        return len(self.values.unique())

    @property
    def uniqueness(self) -> float:
        return self.distinct / max(len(self.values), 1)

    @cached_property
    def numbers(self) -> Floats | None:
        """Some of its values, if most are numbers."""
        readings = (read_numbers(self._probes, "."), read_numbers(self._probes, ","))
        best = max((each[np.isfinite(each)] for each in readings), key=len)
        return best if len(best) > _MOST * len(self._probes) else None

    @cached_property
    def is_dates(self) -> bool:
        """Written out, as opposed to counted."""
        calendars = [f for f in time_formats(self._probes) if f == "iso8601" or "-first" in f]
        times = read_times(self._probes, calendars[0]) if calendars else np.empty(0)
        return bool(np.count_nonzero(times != NO_TIME) > _MOST * len(self._probes))

    def mostly(self, pattern: str) -> bool:
        matching = pc.match_substring_regex(self._probes, pattern).true_count
        return bool(matching > _MOST * len(self._probes))

    @property
    def is_garbled(self) -> bool:
        return bool(pc.match_substring(self.values, "\ufffd").true_count) or "\ufffd" in self.name


def profile(batches: Iterable[Batch]) -> tuple[list[Column], bool]:
    """The columns of the longest of the first tables, and whether that was all of the input."""
    tables: dict[tuple[str, ...], list[Batch]] = {}
    rows = 0
    for batch in batches:
        rows += len(batch) + len(batch.rejected)
        tables.setdefault(tuple(batch.others), []).append(
            batch.slice(0, min(len(batch), _SAMPLE_ROWS))
        )
        if rows >= _SAMPLE_ROWS:
            break
    if not tables:
        return [], True
    sample = Batch.join(max(tables.values(), key=lambda parts: sum(map(len, parts))))
    return [Column(name, sample.other_texts(name)) for name in sample.others], rows < _SAMPLE_ROWS
