"""Runs a batch algorithm on one table of any size."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import closing

import pyarrow as pa
from msgspec import Struct

from streamdet.config.units import parse_memory, size_text
from streamdet.core.errors import ConfigError, StreamdetError
from streamdet.core.events import Outlier, Reject, rejects_of
from streamdet.features.table_scaling import Scale, fit_scaling
from streamdet.offline.read_ahead import ReadAhead
from streamdet.offline.replay import Progress, Readable, ShowProgress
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


class Question(Struct):
    """A scan's options: for distance outliers if there is a radius, and otherwise for LOF."""

    radius: float | None
    min_neighbors: int | None
    fraction: float | None
    algorithm: Algorithm
    top: int | None
    neighbors: int | None
    scale: Scale
    memory: str | None
    scheduler: str | None

    def __post_init__(self) -> None:
        has_threshold = (self.fraction, self.min_neighbors) != (None, None)
        if self.top and (has_threshold or self.radius is not None or self.algorithm != "auto"):
            raise ConfigError("--top goes with --neighbors, and not with the options for distances")
        if not self.top and (self.neighbors or self.radius is None or not has_threshold):
            raise ConfigError("give --radius with --fraction or --min-neighbors, or give --top")
        if self.scheduler and (self.top or self.algorithm.startswith("cell")):
            raise ConfigError("--scheduler runs the nested loop, so not --top or a cell algorithm")
        if self.radius is not None and not 0 < self.radius < math.inf:
            raise ConfigError("--radius must be a finite number above 0")
        if self.fraction is not None and not 0 < self.fraction < 1:
            raise ConfigError("--fraction must lie between 0 and 1, such as 0.999")

    @property
    def budget(self) -> int | None:
        return None if self.memory is None else parse_memory("--memory", self.memory)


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
        on_progress: ShowProgress | None,
    ) -> None:
        self._question = question
        self._cluster = cluster
        self._on_progress = on_progress or (lambda now: None)
        self._memory = int((question.budget or USUAL_MEMORY) * _PLANNED_SHARE)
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
        summary.by_detector = {"distance": summary.alerts, "lof": 0}
        return self.table.results(*scanned.outliers)

    def _by_lof(self) -> Iterator[list[Outlier]]:
        question, points, summary = self._question, self.table.points, self.summary
        top, neighbors = question.top or 0, question.neighbors or 10
        needs = points.rows * lof_bytes(points.dimensions, neighbors)
        if question.memory and needs > self._memory:
            raise StreamdetError(
                "--top holds the table in memory, and needs up to --memory "
                + size_text(needs / _PLANNED_SHARE)
            )
        rows, scores = top_lof(points.read(0, points.pages), top, neighbors)
        if points.rows and not len(rows):
            log.warning("there are no scores, with no more than --neighbors distinct rows")
        summary.algorithm, summary.why = "lof", "--top was given"
        summary.alerts, summary.by_detector = len(rows), {"distance": 0, "lof": len(rows)}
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
