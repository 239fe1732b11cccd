"""What the first rows of a table show of each of its columns."""

import re
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdet.core.arrays import Floats
from streamdet.core.batch import Batch
from streamdet.core.masking import mask_cards
from streamdet.sources.infer import vocabulary
from streamdet.sources.numbers import read_numbers
from streamdet.sources.times import NO_TIME, read_times, time_formats

SAMPLE_ROWS = 10_000
_PROBES = 500  # values that are tried as numbers and times
_MAJORITY = 0.6  # of a column's values; the rest may be faults
_CARD_LIKE = r"[2-6]\d{3}(?:\d{9}|\W{1,3}\d{4,6}\W{1,3}\d{4})"
_WORD = re.compile(r"[A-Z]+(?![^\W\dA-Z_])|[A-Z]?[^\W\dA-Z_]+")


def words_in(name: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(name)]


class Column:
    def __init__(self, name: str, texts: pa.StringArray, own_name: str = "") -> None:
        """`own_name` is the part of the name that tells its role, if not all of it does."""
        self.name, self.words, self.texts = name, words_in(own_name or name), texts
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
        return best if len(best) > _MAJORITY * len(self._probes) else None

    @cached_property
    def is_dates(self) -> bool:
        """Whether most values are calendar dates, and not counts of time."""
        calendars = [f for f in time_formats(self._probes) if f == "iso8601" or "-first" in f]
        times = read_times(self._probes, calendars[0]) if calendars else np.empty(0)
        return bool(np.count_nonzero(times != NO_TIME) > _MAJORITY * len(self._probes))

    def mostly(self, pattern: str) -> bool:
        matching = pc.match_substring_regex(self._probes, pattern).true_count
        return bool(matching > _MAJORITY * len(self._probes))

    @property
    def is_label(self) -> bool:
        return vocabulary.weight(self.words, vocabulary.LABEL) > 0 and self.distinct <= 10

    @cached_property
    def card_share(self) -> float:
        """Of the values that are long enough, those with a card's check digit: 0.1 by chance."""
        long = self.values.filter(pc.match_substring_regex(self.values, _CARD_LIKE))[:_PROBES]
        return sum(mask_cards(text) != text for text in long.to_pylist()) / max(len(long), 1)

    @property
    def is_garbled(self) -> bool:
        return bool(pc.match_substring(self.values, "\ufffd").true_count) or "\ufffd" in self.name


def profile(batches: Iterable[Batch]) -> tuple[list[Column], bool]:
    """The columns of the likeliest of the first tables, and whether that was all of the input."""
    tables: dict[tuple[str, ...], list[Batch]] = {}
    rows = 0
    for batch in batches:
        rows += len(batch) + len(batch.rejected)
        tables.setdefault(tuple(batch.others), []).append(
            batch.slice(0, min(len(batch), SAMPLE_ROWS))
        )
        if rows >= SAMPLE_ROWS:
            break
    samples = sorted(map(Batch.join, tables.values()), key=len, reverse=True)
    options = [[Column(name, each.other_texts(name)) for name in each.others] for each in samples]
    # Transactions have dates, and a sheet that sums them up mostly has none.
    dated = (
        columns for columns in options if len(options) == 1 or any(c.is_dates for c in columns)
    )
    return next(dated, options[0] if options else []), rows < SAMPLE_ROWS
