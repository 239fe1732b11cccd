"""Puts a scan's outliers in order, the oddest first, and says what makes each odd."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamdet.alerts.text import short_number, times_over
from streamdet.core.arrays import LARGEST, Floats
from streamdet.core.events import Outlier
from streamdet.offline.scan.table import ScanTable
from streamdet.offline.table_files import distinct_columns
from streamdet.sources.infer import vocabulary
from streamdet.sources.infer.profile import words_in

_SAMPLE, _MAX_COMPARISONS, _NEAREST = 20_000, 20_000_000, 10
_SECOND_SHARE = 0.5  # of the largest gap, from which another column is named too
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,10})(\.[0-9]{1,6})?")


class Ranked(NamedTuple):
    outlier: Outlier
    point: Floats  # as scaled
    why: str


class Ranking:
    """Owns the middle of the table, against which each outlier is described."""

    def __init__(self, table: ScanTable, radius: float | None) -> None:
        self._table, self._radius, points = table, radius, table.points
        rows = np.unique(np.linspace(0, points.rows - 1, min(points.rows, _SAMPLE), dtype=np.int64))
        sample = points.take(rows) if len(rows) else np.zeros((1, points.dimensions))
        self._sample = sample
        self._usual = np.median(sample / 2, axis=0) * 2

    @np.errstate(over="ignore")
    def ranked(self, outliers: Sequence[Outlier]) -> list[Ranked]:
        """Among those with as few neighbours, the farthest from the middle comes first."""
        points = np.array([self._usual, *(list(each.values.values()) for each in outliers)])
        self._table.points.transform(points)
        gaps = np.minimum(abs(points[1:] - points[0]), LARGEST)
        measures = np.array([(each.neighbors or 0) - (each.score or 0.0) for each in outliers])
        order = np.lexsort((-np.hypot.reduce(gaps, axis=1), measures)).tolist()
        reasons = [(own, self._usual) for own in gaps] if self._radius else self._local(points[1:])
        return [
            Ranked(outliers[n], points[n + 1], self._why(outliers[n], *reasons[n])) for n in order
        ]

    def table(self, ranked: Sequence[Ranked]) -> pa.Table:
        outliers = [each.outlier for each in ranked]
        own = {"row": pa.array([each.row for each in outliers], pa.int64())}
        if self._radius:
            own["neighbors"] = pa.array([each.neighbors for each in outliers], pa.int64())
        else:
            own["score"] = pa.array([each.score for each in outliers], pa.float64())
        own["why"] = pa.array([each.why for each in ranked], pa.string())
        values = {
            name: pa.array([each.values[name] for each in outliers], pa.float64())
            for name in self._table.columns
        }
        others = {
            name: _typed(name, [each.record.get(name) for each in outliers])
            for name in dict.fromkeys(name for each in outliers for name in each.record)
        }
        return distinct_columns(("", own), ("field_", values | others))

    def _local(self, points: Floats) -> list[tuple[Floats, Floats]]:
        """Each point's gaps from the sampled rows that are most like it, and their usual values."""
        sample = self._sample[:: 1 + len(self._sample) * len(points) // _MAX_COMPARISONS]
        self._table.points.transform(scaled := sample.copy())
        found = []
        for point in points:
            distances = np.hypot.reduce(abs(scaled - point), axis=1)
            nearest = np.argpartition(distances, min(_NEAREST, len(sample) - 1))[: _NEAREST + 1]
            usual, middle = (np.median(each[nearest] / 2, axis=0) * 2 for each in (sample, scaled))
            found.append((np.minimum(abs(point - middle), LARGEST), usual))
        return found

    def _why(self, outlier: Outlier, gaps: Floats, usual: Floats) -> str:
        names = self._table.columns
        leading = [n for n in np.argsort(-gaps)[:2] if gaps[n] >= _SECOND_SHARE * gaps.max()]
        facts = ", and ".join(
            f"{names[n]} is {short_number(outlier.values[names[n]])} against the usual "
            f"{short_number(usual[n])}"
            for n in leading
        )
        if outlier.score is not None:
            return f"{facts} among the rows most like it; {times_over(outlier.score)} more isolated"
        count = outlier.neighbors
        near = f"{count or 'no'} other row{'s lie' if count and count > 1 else ' lies'}"
        return f"{facts}; {near} within {self._radius:g} of it"


def _typed(name: str, texts: list[str | None]) -> pa.Array:
    """Numbers, if all are plainly so and the name is not that of an id or a code."""
    is_code = vocabulary.is_code(words_in(name))
    if not is_code and any(texts) and all(_NUMBER.fullmatch(text) for text in texts if text):
        return pa.array([float(text) if text else None for text in texts])
    return pa.array(texts, pa.string())
