"""The pipeline and its state on disk, which move together one transaction at a time."""

import logging
import time
from collections.abc import Iterator

from streamdet.config.schema import Config
from streamdet.core.batch import Batch
from streamdet.core.events import DeadLetter, Drift, Emitted, Reject, event_type, rejects_of
from streamdet.core.masking import mask_unparsed
from streamdet.daemon.priming import history_batches
from streamdet.daemon.worker import Worker
from streamdet.pipeline.group import Group
from streamdet.sources.live import Polled
from streamdet.state.checkpoint import Checkpoint
from streamdet.storage.database import Database
from streamdet.storage.journal import Journal, entries_of

ALWAYS_EMITTED = ("alert", "window", "drift")  # the metrics need these
_ALWAYS_JOURNALLED = ("alert", "suppressed")  # `explain` needs these
_MAX_DEAD_LETTER_BYTES = 500_000  # in base64 it still fits a Kafka message

log = logging.getLogger(__name__)


class Engine:
    def __init__(self, config: Config, database: Database) -> None:
        self.config, self.database = config, database
        self._checkpoint, self.journal = Checkpoint(database), Journal(database)
        self.pipeline = self._checkpoint.restore(config, ALWAYS_EMITTED, deferred=True)
        self._journalled = {*_ALWAYS_JOURNALLED, *(k for sink in config.sinks for k in sink.events)}
        self.journal_end = self.journal.end()
        self.committed_at = time.time()
        self.changed = set(self.pipeline.groups)  # for whoever reports on the groups to clear
        self._lof, self._audit = Worker("lof"), Worker("audit")
        self._waiting: dict[str, int] = {}  # slides, by group
        self._hand_out_chores(self.changed)

    @property
    def waiting_slides(self) -> int:
        return sum(self._waiting.values())

    @property
    def has_results(self) -> bool:
        """Whether LOF or an audit has something to commit."""
        return self._lof.has_results or self._audit.has_results or bool(self._checkpoint.unfinished)

    def close(self) -> None:
        """Slides that LOF has not finished are in the checkpoint, and are done after a restart."""
        self._lof.stop()
        self._audit.stop()

    def prime(self) -> None:
        """Only new state is primed, and all at once, so that a crash leaves none of it."""
        pipeline = self.pipeline
        if self.config.state.prime and not self.database.load("counts"):
            with self.database.transaction():
                pipeline.prime(self._history())
                self._checkpoint.save(pipeline)
            self.changed.update(pipeline.groups)
            primed = sum(group.arrived for group in pipeline.groups.values())
            log.info("primed with %s records", f"{primed:,}")

    def commit(self, polled: Polled, delivered: int) -> None:
        """Judge a batch. Its records, positions and events reach the disk together or not at all.

        Every sink has had the journal's events up to number `delivered`.
        """
        config, pipeline = self.config, self.pipeline
        emitted = self._left_over()
        if polled.batch is not None:
            emitted += pipeline.process(polled.batch)
        for drift in (each.event for each in emitted if isinstance(each.event, Drift)):
            log.warning("%s%s", f"{drift.group}: " * bool(drift.group), drift.summary)
        if "dead_letter" in self._journalled and polled.batch is not None:
            emitted += self._dead_letters(polled.batch, polled)
        for group, late in (*self._lof.collect(), *self._audit.collect()):
            emitted += pipeline.settle(group, late)
        emitted = [each for each in emitted if event_type(each.event) in self._journalled]
        touched = set(pipeline.touched)
        with self.database.transaction():
            self._checkpoint.save(pipeline)
            self.database.save("position", polled.positions)
            if emitted:
                self.journal.append(
                    entries_of(emitted, config.fields.entity, bool(config.fields.time))
                )
                retained = self.journal_end - config.state.retain_events
                self.journal.drop_through(min(delivered, retained))
        self.journal_end += len(emitted)
        self.committed_at = time.time()
        self.changed |= touched
        self._hand_out_chores(touched)

    def _hand_out_chores(self, names: set[str]) -> None:
        for name in names:
            group = self.pipeline.groups[name]
            if group.judging and (lof := group.judging.lof):
                self._waiting[name] = len(lof.waiting)
                self._lof.attend(group, lof)
            if group.judging and (auditor := group.judging.auditor):
                auditor.folder = str(self.database.folder)
                self._audit.attend(group, auditor)

    def _left_over(self) -> list[Emitted]:
        slides: list[tuple[Group, Emitted]] = self._checkpoint.unfinished
        if slides:
            log.warning("LOF was turned off with %d slides not yet scored", len(slides))
            self._checkpoint.unfinished = []
        return [each for group, slide in slides for each in self.pipeline.settle(group, [slide])]

    def _dead_letters(self, batch: Batch, polled: Polled) -> list[Emitted]:
        def letter(reject: Reject, message: bytes) -> DeadLetter:
            limit = _MAX_DEAD_LETTER_BYTES
            message = mask_unparsed(message, limit) if self.config.fields.mask else message[:limit]
            return DeadLetter(reject.source, reject.reason, message)

        return [
            Emitted(0, 0, each)
            for each in map(letter, rejects_of(batch), polled.messages, strict=False)
        ]

    def _history(self) -> Iterator[Batch]:
        for batch in history_batches(self.config):
            self._checkpoint.save(self.pipeline)  # what came before, to keep memory flat
            yield batch
