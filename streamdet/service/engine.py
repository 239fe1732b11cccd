"""The pipeline and its state on disk, which move together one transaction at a time."""

import glob
import logging
import time
from collections.abc import Iterator
from contextlib import closing

import msgspec

from streamdet.core.batch import Batch, Origins
from streamdet.core.errors import ConfigError
from streamdet.core.events import DeadLetter, Drift, Raised, Reject, event_type
from streamdet.pipeline.checkpoint import Checkpoint
from streamdet.pipeline.config import Config
from streamdet.pipeline.pipeline import Pipeline, Totals
from streamdet.service.worker import Worker
from streamdet.sources.files import Files
from streamdet.sources.live import Polled
from streamdet.sources.ordering import TimeOrder
from streamdet.storage.database import Database
from streamdet.storage.journal import Journal, entries_of

ALWAYS_RAISED = ("alert", "window", "drift")  # the metrics need these
_MOST_DEAD_LETTER_BYTES = 500_000  # in base64 it still fits a Kafka message

log = logging.getLogger(__name__)


class Engine:
    def __init__(self, config: Config, database: Database, origins: Origins) -> None:
        self.config, self._database, self._origins = config, database, origins
        self._checkpoint, self.journal = Checkpoint(database), Journal(database)
        counts = msgspec.convert(database.load("counts").get("", {}), Totals)
        self.pipeline = Pipeline(
            self._checkpoint.restore(config, ALWAYS_RAISED, origins, deferred=True), counts
        )
        self._journalled = {"alert", *(kind for sink in config.sinks for kind in sink.events)}
        self.journal_end = self.journal.end()
        self.committed_at = time.time()
        self._lof, self._audit = Worker("lof"), Worker("audit")

    @property
    def waiting_slides(self) -> int:
        judging = self.pipeline.group.judging
        return len(judging.lof.waiting) if judging and judging.lof else 0

    def tend_chores(self) -> bool:
        """Keep LOF and audits going; say whether they have results to commit."""
        if judging := self.pipeline.group.judging:
            if judging.lof:
                self._lof.attend(judging.lof)
            if judging.auditor:
                judging.auditor.folder = self.config.state.dir
                self._audit.attend(judging.auditor)
        return self._lof.has_results or self._audit.has_results or bool(self._checkpoint.unfinished)

    def close(self) -> None:
        """Slides that LOF has not finished are in the checkpoint, and are done after a restart."""
        self._lof.stop()
        self._audit.stop()

    def prime(self) -> None:
        """Only new state is primed, and all at once, so that a crash leaves none of it."""
        group = self.pipeline.group
        if self.config.state.prime and not self._checkpoint.saved():
            with self._database.transaction():
                group.prime(self._history())
                self._checkpoint.save(group, self.config.state.retain_records)
            log.info("primed with %s records", f"{group.arrived:,}")

    def commit(self, polled: Polled, delivered: int) -> None:
        """Judge a batch. Its records, positions and events reach the disk together or not at all.

        Every sink has had the journal's events up to number `delivered`.
        """
        config, state = self.config, self.config.state
        raised = [] if polled.batch is None else self.pipeline.process(polled.batch)
        for _, _, event in raised:
            if isinstance(event, Drift):
                log.warning("%s", event.summary)
        if "dead_letter" in self._journalled:
            raised += _dead_letters(raised, polled)
        if unfinished := self._checkpoint.unfinished:
            log.warning("LOF was turned off with %d slides not yet scored", len(unfinished))
            raised, self._checkpoint.unfinished = unfinished + raised, []
        raised += self.pipeline.count(self._lof.collect() + self._audit.collect())
        raised = [each for each in raised if event_type(each.event) in self._journalled]
        if not config.fields.time:  # rates then go by the wall clock
            raised = [each._replace(stamp=time.time_ns() // 1000) for each in raised]
        with self._database.transaction():
            self._checkpoint.save(self.pipeline.group, state.retain_records)
            self._database.save("counts", {"": self.pipeline.counts})
            self._database.save("position", polled.positions)
            if raised:
                self.journal.append(entries_of(raised, config.fields.entity))
                self.journal.drop_through(min(delivered, self.journal_end - state.retain_events))
        self.journal_end += len(raised)
        self.committed_at = time.time()

    def _history(self) -> Iterator[Batch]:
        config = self.config
        files = Files(history_paths(config), config.layout, config.source.encoding)
        with closing(TimeOrder()) as order:
            for batch in files:
                if batch.rejected:
                    log.warning(
                        "%d rows of history were left out: %s",
                        len(batch.rejected),
                        batch.rejected[0].reason,
                    )
                if config.fields.time:
                    order.add(batch)
                else:
                    yield self._adopt(batch)
            yield from map(self._adopt, order)

    def _adopt(self, batch: Batch) -> Batch:
        """Renumber a history file's origins, and save what came before to keep memory flat."""
        self._checkpoint.save(self.pipeline.group, self.config.state.retain_records)
        return batch.numbered_in(self._origins)


def history_paths(config: Config) -> list[str]:
    paths = []
    for pattern in config.state.prime:
        if not (matched := sorted(glob.glob(pattern, recursive=True))):
            raise ConfigError(f"state.prime: no file matches {pattern}")
        paths += matched
    return list(dict.fromkeys(paths))


def _dead_letters(raised: list[Raised], polled: Polled) -> list[Raised]:
    rejects = [(each, each.event) for each in raised if isinstance(each.event, Reject)]
    return [
        each._replace(
            event=DeadLetter(reject.source, reject.reason, message[:_MOST_DEAD_LETTER_BYTES])
        )
        for (each, reject), message in zip(rejects, polled.messages, strict=False)
    ]
