"""Runs files through the pipeline."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, NamedTuple, Protocol

from streamdet.core.batch import Batch
from streamdet.pipeline.config import Config
from streamdet.service.read_ahead import ReadAhead
from streamdet.sinks.direct import Receiver, deliver
from streamdet.sources.ordering import TimeOrder

if TYPE_CHECKING:
    from streamdet.pipeline.pipeline import Pipeline


class History(Protocol):
    """Files, or a stretch of a topic."""

    @property
    def share_read(self) -> float | None: ...

    def __iter__(self) -> Iterator[Batch]: ...


class Progress(NamedTuple):
    status: str
    share_done: float | None
    records: int
    alerts: int | None = None


def replay(
    config: Config,
    history: History,
    sinks: Sequence[Receiver],
    *,
    time_order: bool,
    speed: float | None = None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
) -> "Pipeline":
    """Returns the pipeline as the end of the input leaves it."""
    with ExitStack() as stack:
        order = stack.enter_context(closing(TimeOrder())) if time_order else None
        reader = ReadAhead(history if order is None else _in_time_order(history, order))
        batches: Iterable[Batch] = stack.enter_context(closing(reader))

        # Imported only now, so that numba loads while the files are being read.
        from streamdet.pipeline.group import Group
        from streamdet.pipeline.pipeline import Pipeline
        from streamdet.service.pacing import paced

        pipeline = Pipeline(Group(config, {kind for sink in sinks for kind in sink.kinds}))
        if speed:
            batches = paced(batches, speed, config.window.max_jump_microseconds)
        for batch in batches:
            deliver(pipeline.process(batch), sinks)
            judged = pipeline.group.arrived
            share = history.share_read
            if order is None:
                on_progress(Progress(pipeline.status, share, judged, pipeline.counts.alerts))
            elif judged:
                on_progress(
                    Progress(pipeline.status, judged / order.count, judged, pipeline.counts.alerts)
                )
            else:
                on_progress(Progress("reading", share, order.count))
        deliver(pipeline.finish(), sinks)
    return pipeline


def _in_time_order(history: History, order: TimeOrder) -> Iterator[Batch]:
    """The rejected rows as they are read, since they may have no time; then the records."""
    for count, batch in enumerate(history):
        order.add(batch)
        if batch.rejected or count % 32 == 31:  # an empty batch moves the progress bar
            rejected = [row._replace(before_row=0) for row in batch.rejected]
            yield Batch(batch.columns[:0], batch.origins, rejected)
    yield from order
