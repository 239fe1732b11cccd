"""Guesses which of a table's spare columns the model should learn from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from streamdet.core.arrays import Ints
from streamdet.core.batch import DAY
from streamdet.sources.infer import vocabulary as words
from streamdet.sources.infer.profile import Column
from streamdet.sources.numbers import read_numbers
from streamdet.sources.times import NO_TIME, read_times, time_readings

_MAX_KEYS, _MAX_NUMBERS = 3, 40
_MOSTLY = 0.9
_FEW_DAYS = 7 * DAY


class ModelInputs(NamedTuple):
    keys: list[str]
    numbers: list[str]
    refit: str


def find_model_inputs(
    spare: Sequence[Column], time: Column, whole: bool, form: str | None
) -> ModelInputs:
    """`whole` says if all rows were seen."""
    times = read_times(time.texts, form or next(iter(time_readings(time.values)), "iso8601"))
    order = np.argsort(times, kind="stable")
    usable = [each for each in spare if _may_be_input(each) and not _counts_time(each, order)]
    numbers = [each for each in usable if _is_measure(each)]
    keys = [each for each in usable if each not in numbers and each.uniqueness < _MOSTLY]
    keys.sort(key=lambda column: (-column.weight(words.KEY), -column.distinct))
    known = times[times != NO_TIME]
    is_brief = whole and len(known) and np.ptp(known) < _FEW_DAYS
    return ModelInputs(
        [each.name for each in keys[:_MAX_KEYS]],
        [each.name for each in numbers[:_MAX_NUMBERS]],
        "1h" if is_brief else "1d",
    )


def _may_be_input(column: Column) -> bool:
    named = (column.weight(each) for each in (words.LABEL, words.NO_INPUT))
    if column.filled < 0.5 or max(named) > 0 or column.is_dates:
        return False
    # A column that is nearly all one value may be a label under another name.
    commonest: int = pc.max(column.values.value_counts().field("counts")).as_py()
    return commonest < _MOSTLY * len(column.values)


def _is_measure(column: Column) -> bool:
    if column.numbers is None:
        return False
    return bool((column.numbers % 1).any()) or column.weight(words.MEASURE) > 0


def _counts_time(column: Column, order: Ints) -> bool:
    """Whether it keeps rising, or falling, with the records' times."""
    if column.numbers is None:
        return False
    steps = np.diff(read_numbers(column.texts, ".")[order])
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(max(rises, falls) > _MOSTLY * (rises + falls))
