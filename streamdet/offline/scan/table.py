"""The input of a scan, on disk: its points in pages, and beside them what its rows are known by."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import pyarrow as pa

from streamdet.core.arrays import Floats, Ints
from streamdet.core.batch import Batch, Origin
from streamdet.core.events import INFINITE, Outlier
from streamdet.core.masking import mask_cards, mask_field
from streamdet.storage.paged_table import PageFile, SpilledTable

_RESULTS_AT_ONCE = 4096


class ScanTable:
    def __init__(self, columns: Sequence[str], page_rows: int) -> None:
        self.columns = columns
        self.points = SpilledTable(len(columns), page_rows)
        self.units = [1.0] * len(columns), [0.0] * len(columns)  # each column's scale and origin
        self.read = 0  # rows, the rejected among them
        self._details = PageFile()
        self._starts: list[int] = []  # each page of details' first point
        self._origins: Sequence[Origin] = ()

    def add(self, batch: Batch) -> None:
        if len(batch):
            rows = np.arange(len(batch))
            skipped = np.searchsorted([row.before_row for row in batch.rejected], rows, "right")
            details = batch.columns.drop_columns([f"number:{name}" for name in self.columns])
            for place, name in enumerate(details.schema.names):
                if name.startswith("other:"):
                    details = details.set_column(place, name, mask_field(details[place], name))
            self._starts.append(self.points.rows)
            self._details.append(details.append_column("row", pa.array(self.read + rows + skipped)))
            self.points.append(np.column_stack([batch.numbers(name) for name in self.columns]))
        self.read += len(batch) + len(batch.rejected)
        self._origins = batch.origins

    def results(
        self, points: Ints, neighbours: Ints | None = None, scores: Floats | None = None
    ) -> Iterator[list[Outlier]]:
        """Describe the rows of these points, in the order given."""
        for first in range(0, len(points), _RESULTS_AT_ONCE):
            part = slice(first, first + _RESULTS_AT_ONCE)
            order = np.argsort(points[part])
            described = self._describe(points[part][order])
            results = [described[place] for place in np.argsort(order).tolist()]
            for index, result in enumerate(results, first):
                if neighbours is not None:
                    result.neighbors = int(neighbours[index])
                if scores is not None:
                    result.score = min(float(scores[index]), INFINITE)
            yield results

    def close(self) -> None:
        self.points.close()
        self._details.close()

    def _describe(self, points: Ints) -> list[Outlier]:
        values = iter(self.points.take(points).tolist())
        pages = (np.searchsorted(self._starts, points, "right") - 1).tolist()
        results = []
        for page, run in groupby(zip(pages, points.tolist(), strict=True), lambda pair: pair[0]):
            taken = self._details.read(page).take([point - self._starts[page] for _, point in run])
            batch = Batch(taken, self._origins)
            others = {
                mask_cards(name): batch.other_texts(name).to_pylist() for name in batch.others
            }
            known = (taken[name].to_pylist() for name in ("row", "origin", "position"))
            for index, (row, origin, position) in enumerate(zip(*known, strict=True)):
                results.append(
                    Outlier(
                        row=row,
                        values=dict(zip(self.columns, next(values), strict=True)),
                        record={name: column[index] or None for name, column in others.items()},
                        source=self._origins[origin].describe(position),
                    )
                )
        return results
