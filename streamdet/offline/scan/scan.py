"""Runs a batch algorithm on one table of any size."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

import pyarrow as pa

from streamdet.config.units import size_text
from streamdet.core.errors import ConfigError, StreamdetError
from streamdet.core.events import Outlier, Reject, rejects_of
from streamdet.features.table_scaling import Scale, fit_scaling
from streamdet.offline.read_ahead import ReadAhead
from streamdet.offline.replay import Progress, Readable
from streamdet.offline.scan.table import ScanTable
from streamdet.pipeline.counts import Counts
from streamdet.storage.paged_table import page_rows_for
lazy from streamdet.density.window import lof_bytes, top_lof
lazy from streamdet.distance.batch.choice import Algorithm, Scanned, find_outliers
lazy from streamdet.distance.batch.find_all_outs import DoesNotFit
lazy from streamdet.distance.batch.shared_out import Cluster, shared_out
lazy from streamdet.distance.threshold import Threshold

USUAL_MEMORY = 1 << 30
# The rest is for pages on their way, and for what the allocator has yet to give back.
_PLANNED_SHARE = 0.75
_SHARED_PAGE_ROWS = 2048  # so that even a small table is split among workers
_HOPELESS_ROWS = 100_000

log = logging.getLogger(__name__)


class Question(NamedTuple):
    """Distance outliers if there is a radius, and otherwise the top LOF."""

    radius: float | None
    min_neighbors: int | None
    fraction: float | None
    algorithm: Algorithm
    top: int
    neighbors: int
    scale: Scale
    memory: int | None
    scheduler: str | None


class ScanSummary(Counts, kw_only=True):
    algorithm: str = ""
    why: str = ""
    passes: float = 0
    pages: int = 0
    needed: int | None = None


class Scan:
    def __init__(
        self,
        columns: list[str],
        question: Question,
        cluster: Cluster | None,
        on_progress: Callable[[Progress], None],
    ) -> None:
        self._question, self._cluster, self._on_progress = question, cluster, on_progress
        self._memory = int((question.memory or USUAL_MEMORY) * _PLANNED_SHARE)
        page_rows = page_rows_for(self._memory, len(columns))
        self.table = ScanTable(columns, min(page_rows, _SHARED_PAGE_ROWS) if cluster else page_rows)
        self.summary = ScanSummary()
        self.first_reject: Reject | None = None

    def convert(self, history: Readable, on_rejects: Callable[[list[Reject]], None]) -> None:
        """Read the input into pages, and fit the scales."""
        table, points, summary = self.table, self.table.points, self.summary
        with closing(ReadAhead(history, depth=1)) as batches:
            for batch in batches:
                table.add(batch)
                if rejects := rejects_of(batch):
                    self.first_reject = self.first_reject or rejects[0]
                    on_rejects(rejects)
                self._on_progress(Progress("reading", history.share_read, table.read))
                # A column of text need not be read to its end. A blank one may yet be filled.
                hopeless = not points.rows and table.read > _HOPELESS_ROWS
                if hopeless and rejects and all("blank" not in each.reason for each in rejects):
                    raise StreamdetError(
                        f"none of the first {table.read:,} rows can be used; {rejects[0].place}: "
                        f"{rejects[0].reason}"
                    )
        points.seal()
        pa.default_memory_pool().release_unused()
        summary.read, summary.accepted, summary.pages = table.read, points.rows, points.pages
        summary.rejected = table.read - points.rows
        if points.rows and self._question.scale != "none":
            self._show_reads("scaling")
            scaling = fit_scaling(
                self._question.scale,
                lambda: map(points.read, range(points.pages)),
                *(points.rows, points.dimensions),
            )
            points.transform = scaling.apply
            table.units = (2 * scaling.widths).tolist(), (2 * scaling.origins).tolist()
            points.forget_reads()

    def search(self) -> Iterator[list[Outlier]]:
        self._show_reads("searching")
        radius = self._question.radius
        results = self._by_distance(radius) if radius else self._by_lof()
        self.summary.passes = round(self.table.points.passes, 3)
        return results

    def close(self) -> None:
        self.table.close()

    def _by_distance(self, radius: float) -> Iterator[list[Outlier]]:
        question, points, summary = self._question, self.table.points, self.summary
        needed = Threshold.of(question.min_neighbors, question.fraction).at(points.rows)
        if points.rows and not needed:
            raise ConfigError(
                f"--fraction {question.fraction} of {points.rows:,} rows asks for 0 neighbours, so "
                "nothing could be an outlier; lower it, or set --min-neighbors"
            )
        try:
            if self._cluster:
                outliers = shared_out(points, radius, needed, self._memory, self._cluster)
                scanned = Scanned(outliers, "nested-loop", "on a Dask cluster")
            else:
                scanned = find_outliers(points, radius, needed, question.algorithm, self._memory)
        except DoesNotFit as error:
            raise StreamdetError(
                f"{question.algorithm} has no room for {error.what}: it needs up to --memory "
                f"{size_text(error.needs / _PLANNED_SHARE)}; or leave --algorithm at auto"
            ) from None
        summary.algorithm, summary.why = scanned.algorithm, scanned.why
        summary.needed, summary.alerts = needed, len(scanned.outliers.rows)
        return self.table.results(*scanned.outliers)

    def _by_lof(self) -> Iterator[list[Outlier]]:
        question, points, summary = self._question, self.table.points, self.summary
        needs = points.rows * lof_bytes(points.dimensions, question.neighbors)
        if question.memory and needs > self._memory:
            raise StreamdetError(
                "--top holds the table in memory, and needs up to --memory "
                + size_text(needs / _PLANNED_SHARE)
            )
        rows, scores = top_lof(points.read(0, points.pages), question.top, question.neighbors)
        if points.rows and not len(rows):
            log.warning("there are no scores, with no more than --neighbors distinct rows")
        summary.algorithm, summary.why = "lof", "--top was given"
        summary.alerts = summary.lof_alerts = len(rows)
        return self.table.results(rows, scores=scores)

    def _show_reads(self, doing: str) -> None:
        points, shown = self.table.points, 0

        def show(pages: int) -> None:
            nonlocal shown
            shown += pages
            done, part = divmod(shown - 1, max(points.pages, 1))
            status = f"{doing}, pass {done + 1}"
            self._on_progress(Progress(status, part / max(points.pages, 1), points.rows))

        points.on_read = show
