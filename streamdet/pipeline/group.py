"""One group of records, with its own stream time, warm-up, scales, window and detectors."""

import logging
from collections.abc import Callable, Collection

import numpy as np

from streamdet.alerts.suppression import Suppressor
from streamdet.alerts.text import iso_time
from streamdet.config.schema import Config
from streamdet.core.arrays import Floats, Ints
from streamdet.core.batch import Batch
from streamdet.core.errors import quote
from streamdet.core.events import Emitted
from streamdet.detectors.distance import choose_radius
from streamdet.features.extractor import Extractor
from streamdet.pipeline.counts import GroupSummary
from streamdet.pipeline.stream_time import RETURN_AFTER, StreamClock
from streamdet.pipeline.warmup import ENOUGH_RECORDS, Warmup
from streamdet.pipeline.window import Divert, Judging

log = logging.getLogger(__name__)

# Is told each run of records: its first number, the records, their stamps and their features.
# The warm-up's come twice: without features as they arrive, and all together when it ends.
Recorder = Callable[[int, Batch, Ints, Floats | None], None]


class Group:
    def __init__(
        self, config: Config, kinds: Collection[str], name: str, secret: bytes, deferred: bool
    ) -> None:
        self.config, self.name = config, name
        self._kinds, self.secret, self._deferred = kinds, secret, deferred
        self.clock = StreamClock(config.window.max_jump_microseconds)
        self.extractor = Extractor(config.features, config.durations, config.history.max_entities)
        self.warmup, self.noise = Warmup(config.window), Suppressor(config, secret)
        self.judging: Judging | None = None
        self.arrived = self.primed = self.warmed_with = self.alerts = self.clock_returns = 0
        self.on_records: Recorder = lambda first, batch, stream_times, values: None
        self.divert: Divert | None = None

    def process(self, batch: Batch) -> list[Emitted]:
        emitted = []
        while len(batch):
            times, before = batch.times(), self.clock.now
            stream_times = (
                np.zeros(len(batch), np.int64) if times is None else self.clock.advance(times)
            )
            taken = 0
            if not self.judging and len(stream_times):
                taken = self.warmup.take(batch, stream_times)
                self.on_records(self.arrived, batch.slice(0, taken), stream_times[:taken], None)
                if self.warmup.complete:
                    emitted += self.end_warmup()
            if self.judging and taken < len(stream_times):
                rest = batch.slice(taken, len(stream_times))
                values = self.extractor.values(rest, stream_times[taken:])
                self.on_records(self.arrived + taken, rest, stream_times[taken:], values)
                emitted += self.judging.judge(rest, stream_times[taken:], values)
            self.arrived += len(stream_times)
            batch = batch.slice(len(stream_times), len(batch))
            if len(batch) and self.clock.now is not None:
                self._lower_stamps(
                    int(stream_times[-1]) if len(stream_times) else before or 0, self.clock.now
                )
        return emitted

    def prime(self, batch: Batch) -> None:
        """Take in history, which raises no events."""
        self.primed += len(batch)
        if self.judging:
            self.judging.first_live = self.primed
        self.process(batch)
        if self.judging:
            self.judging.do_chores()

    def end_priming(self) -> None:
        """If there was enough history, it ends the warm-up."""
        if not self.judging and len(self.warmup) >= ENOUGH_RECORDS:
            self.end_warmup()
        if self.judging:
            self.judging.do_chores()

    def finish(self) -> list[Emitted]:
        """The input has ended."""
        if self.judging:
            return self.judging.finish()
        return self.end_warmup() if len(self.warmup) else []

    def end_warmup(self) -> list[Emitted]:
        config, batch, stream_times = self.config, self.warmup.records(), self.warmup.stream_times
        self.warmup, self.warmed_with = Warmup(config.window), len(batch)
        values = self.extractor.values(batch, stream_times)
        self.on_records(0, batch, stream_times, values)
        judging = self.start_judging(choose_radius(config.distance, self.extractor.points(values)))
        whose = f" for the group {quote(self.name)}" if config.window.grouped else ""
        if not self.divert:  # or the radius is only the least of those tried
            learnt = self.describe_learnt()
            log.info("warm-up ended%s after %s records: %s", whose, f"{len(batch):,}", learnt)
        return judging.begin(batch, stream_times, values)

    def start_judging(self, radius: float | None, first: int = 0) -> Judging:
        self.judging = Judging(self.config, self._kinds, self.extractor, radius, first)
        self.judging.first_live, self.judging.deferred = self.primed, self._deferred
        self.judging.divert = self.divert
        return self.judging

    def summary(self) -> GroupSummary:
        scales = dict(zip(self.config.features, self.extractor.scales, strict=False))
        radius = self.judging.radius if self.judging else None
        return GroupSummary(self.arrived, self.alerts, radius, scales)

    def describe_learnt(self) -> str:
        assert self.judging
        scales = zip(self.config.features, self.extractor.scales, strict=True)
        listed = ", ".join(f"{name} {scale:.6g}" for name, scale in scales)
        radius = self.judging.radius
        return f"radius {radius:.6g}; scales: {listed}" if radius else f"scales: {listed}"

    def _lower_stamps(self, before: int, now: int) -> None:
        log.warning(
            "stream time went back from %s to %s, after %s records in a row far behind it",
            iso_time(before),
            iso_time(now),
            f"{RETURN_AFTER:,}",
        )
        self.clock_returns += 1
        self.extractor.history.lower_times(now)
        if self.judging:
            self.judging.lower_times(now)
        else:
            self.warmup.stream_times = np.minimum(self.warmup.stream_times, now)
