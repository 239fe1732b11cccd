"""Runs history through the pipeline."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from streamdet.core.batch import Batch
from streamdet.core.errors import StreamdetError
from streamdet.core.events import Reject
from streamdet.offline.read_ahead import ReadAhead
from streamdet.sources.files.ordering import TimeOrder
lazy from streamdet.offline.evaluation.known_fraud import KnownFraud
lazy from streamdet.pipeline.counts import Counts
lazy from streamdet.pipeline.pipeline import Pipeline
lazy from streamdet.pipeline.stats import stage_of, stats_of
lazy from streamdet.pipeline.step import Step, log_notices


class Readable(Protocol):
    """Files, or a stretch of a topic."""

    @property
    def share_read(self) -> float | None: ...

    def __iter__(self) -> Iterator[Batch]: ...


class Progress(NamedTuple):
    status: str
    share_done: float | None
    records: int
    alerts: int | None = None


ShowProgress = Callable[[Progress], None]


class Replay(AbstractContextManager["Replay"]):
    """Owns history in the order to be judged. It reads from the moment that it is made."""

    def __init__(self, history: Readable, time_order: bool, show: ShowProgress | None) -> None:
        self._history, self._show, self._judged = history, show, 0
        self._order = order = TimeOrder() if time_order else None
        self._reader = ReadAhead(history if order is None else _in_time_order(history, order))
        self.batches = self._read()

    def steps(
        self,
        pipeline: Pipeline,
        batches: Iterable[Batch] | None = None,
        log_level: int = logging.INFO,
        known: KnownFraud | None = None,
    ) -> Iterator[Step]:
        """Judge `self.batches`, or others made from them, and do each step's jobs at once."""

        def done(step: Step) -> Step:
            log_notices(each for each in pipeline.run_jobs(step).notices if each.level >= log_level)
            return step

        def feed(batch: Batch | None) -> Iterator[Step]:
            if known and known.is_fed:
                if batch is not None and pipeline.config.window.scope == "partition":
                    pipeline.open_scopes(map(str, set(batch.partitions().tolist())))
                yield from map(pipeline.label, known.due_before(batch))

        for batch in self.batches if batches is None else batches:
            yield from feed(batch)
            yield done(pipeline.process(batch))
            self._judged += len(batch)
            if self._show and self._judged:
                order, stats = self._order, list(map(stats_of, pipeline.groups.values()))
                share = self._judged / order.count if order else self._history.share_read
                stage = stage_of(stats, pipeline.config.window)
                self._show(Progress(stage, share, self._judged, pipeline.counts.alerts))
        yield from feed(None)
        yield done(pipeline.finish())

    def __exit__(self, *error: object) -> None:
        self._reader.close()
        if self._order:
            self._order.close()

    def _read(self) -> Iterator[Batch]:
        for batch in self._reader:
            if self._show and not self._judged:
                count = self._order.count if self._order else 0
                self._show(Progress("reading", self._history.share_read, count))
            yield batch


def refuse_unusable(counts: Counts, reject: Reject | None) -> None:
    """Raise if every row was rejected. `reject` is the first."""
    if reject and counts.rejected == counts.read:
        raise StreamdetError(f"no row could be used; the first, {reject.place}: {reject.reason}")


def _in_time_order(history: Readable, order: TimeOrder) -> Iterator[Batch]:
    """The rejected rows as they are read, since they may have no time; then the records."""
    for count, batch in enumerate(history):
        order.add(batch)
        if batch.rejected or count % 32 == 31:  # an empty batch moves the progress bar
            rejected = [row._replace(before_row=0) for row in batch.rejected]
            yield Batch(batch.columns[:0], batch.origins, rejected)
    yield from order
