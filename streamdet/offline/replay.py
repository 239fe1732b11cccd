"""Runs files through the pipeline."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple, Protocol

from streamdet.config.schema import Config
from streamdet.core.batch import Batch
from streamdet.offline.read_ahead import ReadAhead
from streamdet.sinks.direct import Receiver, deliver
from streamdet.sources.files.ordering import TimeOrder
lazy from streamdet.offline.pacing import paced
lazy from streamdet.pipeline.group import Group
lazy from streamdet.pipeline.pipeline import Pipeline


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


class Arrivals:
    """History in the order to be judged. It is read from the moment that this is made."""

    def __init__(
        self, history: Readable, time_order: bool, on_progress: Callable[[Progress], None]
    ) -> None:
        self._history, self._on_progress = history, on_progress
        self._order = order = TimeOrder() if time_order else None
        self._reader = ReadAhead(history if order is None else _in_time_order(history, order))
        self.pipeline: Pipeline | None = None  # whose progress is reported

    def __iter__(self) -> Iterator[Batch]:
        order, given = self._order, 0
        for batch in self._reader:
            yield batch
            given, share = given + len(batch), self._history.share_read
            if self.pipeline and given:
                share = share if order is None else given / order.count
                self._on_progress(
                    Progress(self.pipeline.status, share, given, self.pipeline.counts.alerts)
                )
            else:
                self._on_progress(Progress("reading", share, order.count if order else given))

    def close(self) -> None:
        self._reader.close()
        if self._order:
            self._order.close()


def replay(
    config: Config,
    history: Readable,
    sinks: Sequence[Receiver],
    *,
    time_order: bool,
    speed: float | None = None,
    on_group: Callable[[Group], None] = lambda group: None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
) -> Pipeline:
    """Returns the pipeline as the end of the input leaves it."""
    with closing(Arrivals(history, time_order, on_progress)) as arrivals:
        # Imported only now, so that numba loads while the files are being read.
        pipeline = Pipeline(config, {kind for sink in sinks for kind in sink.kinds})
        pipeline.on_group, arrivals.pipeline = on_group, pipeline
        batches: Iterable[Batch] = arrivals
        if speed:
            batches = paced(batches, speed, config.window.max_jump_microseconds)
        for batch in batches:
            deliver(pipeline.process(batch), sinks)
        deliver(pipeline.finish(), sinks)
    return pipeline


def _in_time_order(history: Readable, order: TimeOrder) -> Iterator[Batch]:
    """The rejected rows as they are read, since they may have no time; then the records."""
    for count, batch in enumerate(history):
        order.add(batch)
        if batch.rejected or count % 32 == 31:  # an empty batch moves the progress bar
            rejected = [row._replace(before_row=0) for row in batch.rejected]
            yield Batch(batch.columns[:0], batch.origins, rejected)
    yield from order
