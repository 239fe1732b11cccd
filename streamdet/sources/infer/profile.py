"""What the first rows of a table show of each of its columns."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdet.core.arrays import Floats
from streamdet.core.batch import Batch
from streamdet.core.errors import quote
from streamdet.core.masking import mask_cards
from streamdet.sources.infer import vocabulary
from streamdet.sources.numbers import decimal_marks, read_numbers
from streamdet.sources.times import CALENDARS, NO_TIME, read_times, time_readings

SAMPLE_ROWS = 10_000
_PROBES = 500  # values that are tried as numbers and times
_COMPARED_ROWS = 2000  # in which columns are held against each other
_MAJORITY = 0.6  # of a column's values; the rest may be faults
_CARD_LIKE = r"[2-6]\d{3}(?:\d{9}|\W{1,3}\d{4,6}\W{1,3}\d{4})"
_DATE_LIKE = r"^\D*(?:\d{8}|\d{1,4}\D{1,6}\d\d?\D{1,6}\d|\d{1,4}\D{1,16}\d{1,4}(?:\W|$))"
_WORD = re.compile(r"[A-Z]+(?![^\W\dA-Z_])|[A-Z]?[^\W\dA-Z_]+")
_WRAPPER = re.compile(r"\.\$\w+$")  # as in MongoDB's amount.$numberDecimal


class Choice(NamedTuple):
    columns: tuple[str, ...]  # one, a time's parts, or an amount's debit and credit
    why: str

    @property
    def column(self) -> str:
        return " + ".join(self.columns)


def words_in(name: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(name)]


class Column:
    def __init__(self, name: str, texts: pa.StringArray, own_name: str = "") -> None:
        """`own_name` is the part of the name that tells its role, if not all of it does."""
        self.name, self.texts = name, texts
        self.words = words_in(_WRAPPER.sub("", own_name or name))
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
    def row_numbers(self) -> Floats:
        """The number in each of the first rows, or 0."""
        head = self.texts[:_COMPARED_ROWS]
        numbers = read_numbers(head, [".", *decimal_marks(head, False, is_money=True)][-1])
        return np.where(abs(numbers) < 1e15, numbers, 0)

    @cached_property
    def sizes(self) -> Floats:
        return abs(self.row_numbers)

    @cached_property
    def is_dates(self) -> bool:
        """Whether most values are calendar dates, and not counts of time."""
        is_like = self.mostly(_DATE_LIKE) and not self.mostly(r"^\W*\d+[.,]\d+\W*$")
        readings = time_readings(self._probes[:50]) if is_like else {}
        return any(self.reads_as(form) for form in readings if form in CALENDARS)

    def reads_as(self, form: str) -> bool:
        # Digits alone may be anything, so they must all be dates.
        least = 0.98 if self.mostly(r"^\d+$") else _MAJORITY
        count = np.count_nonzero(read_times(self._probes, form) != NO_TIME)
        return bool(count > least * len(self._probes))

    @property
    def sample(self) -> str:
        """Its name and a value, for a message."""
        return f"{quote(self.name)} has values such as {quote(self.values[len(self.values) // 2])}"

    def weight(self, weights: Mapping[str, float]) -> float:
        return vocabulary.weight(self.words, weights)

    def mostly(self, pattern: str) -> bool:
        matching = pc.match_substring_regex(self._probes, pattern).true_count
        return bool(matching > _MAJORITY * len(self._probes))

    @property
    def is_label(self) -> bool:
        return self.weight(vocabulary.LABEL) > 0 and self.distinct <= 10

    @cached_property
    def card_share(self) -> float:
        """Of the values that are long enough, those with a card's check digit: 0.1 by chance."""
        long = self.values.filter(pc.match_substring_regex(self.values, _CARD_LIKE))[:_PROBES]
        return sum(mask_cards(text) != text for text in long.to_pylist()) / max(len(long), 1)

    @property
    def is_garbled(self) -> bool:
        return bool(pc.match_substring(self.values, "\ufffd").true_count) or "\ufffd" in self.name


def first_rows(batches: Iterable[Batch]) -> tuple[list[Batch], bool]:
    """Enough to guess from, and whether that was all of the input."""
    taken, rows = [], 0
    for batch in batches:
        taken.append(batch.slice(0, min(len(batch), SAMPLE_ROWS)))
        if (rows := rows + len(batch) + len(batch.rejected)) >= SAMPLE_ROWS:
            break
    return taken, rows < SAMPLE_ROWS


def profile(batches: Iterable[Batch]) -> list[Column]:
    """The columns of the likeliest of these tables."""
    tables: dict[tuple[str, ...], list[Batch]] = {}
    for batch in batches:
        tables.setdefault(tuple(batch.others), []).append(batch)
    samples = sorted(map(Batch.join, tables.values()), key=len, reverse=True)
    options = [[Column(name, each.other_texts(name)) for name in each.others] for each in samples]
    # Transactions have dates, and a sheet that sums them up mostly has none.
    dated = (each for each in options if options[1:] and any(c.is_dates for c in each))
    return next(dated, options[0] if options else [])
