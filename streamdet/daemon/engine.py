"""The pipeline and its state on disk, which move together one transaction at a time."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from streamdet.alerts.subjects import alerted_batches, subjects_in
from streamdet.config.schema import Config
from streamdet.core.events import (
    Alert,
    DeadLetter,
    Drift,
    Emitted,
    ModelFitted,
    Suppressed,
    alert_in,
    event_type,
    rejects_of,
)
from streamdet.core.labels import Labels
from streamdet.core.masking import mask_unparsed
from streamdet.daemon.clock import Clock
from streamdet.daemon.inputs import history_batches
from streamdet.daemon.jobs import JobRunner
from streamdet.pipeline.counts import Totals
from streamdet.pipeline.learning import Learning
from streamdet.pipeline.stats import GroupStats, stats_of
from streamdet.pipeline.step import LAST_WINDOW, Step, log_notices
from streamdet.pipeline.warmup import ENOUGH_RECORDS
from streamdet.sources.live import Polled
from streamdet.state.alert_queue import AlertQueue, Queued
from streamdet.state.checkpoint import Checkpoint
from streamdet.state.queue_upgrade import queue_old_alerts
from streamdet.storage.database import Database
from streamdet.storage.journal import Entry, Journal, entries_of
lazy from streamdet.pipeline.learning_stats import learning_stats

ALWAYS_EMITTED = ("alert", LAST_WINDOW, "drift", "model")  # the metrics need these
_ALWAYS_JOURNALLED = ("alert", "suppressed")  # `explain` needs these
_MAX_DEAD_LETTER_BYTES = 500_000  # in base64 it still fits a Kafka message

log = logging.getLogger(__name__)


class Horizon(NamedTuple):
    """The oldest record that can be labelled."""

    sequence: int
    time: int | None = None  # None while no record has passed out of reach

    @staticmethod
    def of(learning: Learning | None) -> Horizon:
        if not learning or (now := learning.ledger.now) is None:
            return Horizon(2**63)
        if (start := learning.ledger.start(now)) >= learning.ledger.end:
            return Horizon(2**63)
        time = learning.ledger.at("clocks", start) if start else None
        return Horizon(learning.ledger.at("sequences", start), time)


class Engine:
    """Owns one state folder's pipeline, checkpoint, journal, queue of alerts and jobs.

    Other threads may read `counts`, `stats`, `learning`, `horizon`, `spanning_entities` and
    `committed_at`.
    """

    def __init__(self, config: Config, database: Database, clock: Clock, scope: str) -> None:
        """`scope` is the folder's partition, or "" for a whole stream."""
        self.scope = scope
        self.config, self.database, self._clock = config, database, clock
        self._checkpoint, self._journal = Checkpoint(database, config), Journal(database)
        self._journalled = {*_ALWAYS_JOURNALLED, *(k for sink in config.sinks for k in sink.events)}
        self.journal_end = self._journal.end()
        self.jobs = JobRunner(str(database.folder))
        self.stats: dict[str, GroupStats] = {}
        self.pipeline, restored = self._checkpoint.restore(
            {*ALWAYS_EMITTED, *self._journalled}, scope
        )
        self.secret = self._checkpoint.secret
        self._queue = AlertQueue(database, config, self.secret)
        with database.transaction():
            queue_old_alerts(database, config, self.secret)
        self._uncommitted = Step()
        if restored.events or restored.held or restored.records:
            self._uncommitted = replace(restored, jobs=[], notices=[])
        self._after_commit(restored)

    @property
    def has_outcomes(self) -> bool:
        """Whether there is something to commit, even without new records."""
        return self.jobs.has_outcomes or bool(self._uncommitted.groups)

    @property
    def _learning(self) -> Learning | None:
        return next((scope.learning for scope in self.pipeline.scopes.values()), None)

    def prime(self) -> None:
        """Load `state.prime` into a new folder, in one transaction so that a crash leaves none."""
        pipeline = self.pipeline
        if not self.config.state.prime or pipeline.groups or pipeline.counts.read:
            return

        def steps() -> Iterator[Step]:
            yield from map(pipeline.prime, history_batches(self.config))
            yield pipeline.end_warmups(ENOUGH_RECORDS)

        with self.database.transaction():
            for step in steps():
                step.jobs = [job for job in step.jobs if not job.optional]
                self._checkpoint.save(pipeline, pipeline.run_jobs(step))
                self._after_commit(Step(notices=step.notices, groups=step.groups))
        log.info("primed with %s records", f"{sum(g.accepted for g in self.stats.values()):,}")

    def commit(
        self,
        polled: Polled,
        delivered: int,
        labelled: tuple[Labels | None, Mapping[str, Any]] = (None, {}),
    ) -> Step:
        """Take in a batch, or labels and their positions. All reaches the disk, or nothing does.

        Every sink has had the journal's events up to number `delivered`.
        """
        fields, pipeline = self.config.fields, self.pipeline
        step, self._uncommitted = self._uncommitted, Step()
        labels, label_positions = labelled
        if labels:
            step.extend(pipeline.label(labels))
        if polled.batch is not None:
            step.extend(pipeline.process(polled.batch))
            if "dead_letter" in self._journalled:
                rows = zip(polled.batch.rejected, polled.messages, strict=True)
                messages = (message for row, message in rows if not row.is_filtered)
                for reject, message in zip(rejects_of(polled.batch), messages, strict=True):
                    limit = _MAX_DEAD_LETTER_BYTES
                    kept = mask_unparsed(message, limit) if fields.mask else message[:limit]
                    letter = DeadLetter(reject.source, reject.reason, kept)
                    step.events.append(Emitted(0, 0, letter))
        for job, outcome in self.jobs.collect():
            step.extend(pipeline.complete(job, outcome))
        wanted = [each for each in step.events if event_type(each.event) in self._journalled]
        now = None if fields.time else self._clock.now()
        entries = entries_of(wanted, fields.entity, now)
        queued = list(self._queued(step, wanted, entries))
        with self.database.transaction():
            self._queue.add(queued, self._verdicts(queued))
            self._checkpoint.save(pipeline, step)
            self.database.save("position", polled.positions)
            self.database.save("label_position", label_positions)
            if wanted:
                self._journal.append(entries)
                self._drop_through(
                    min(delivered, self.journal_end - self.config.state.retain_events)
                )
        self.journal_end += len(wanted)
        self._after_commit(step)
        return step

    def sequence_named(self, key: int) -> int | None:
        """That of the record which a label with this id's key would now match."""
        ledger = self._learning.ledger if self._learning else None
        number = ledger.find(key, ledger.now or 0) if ledger else None
        return ledger.at("sequences", number) if ledger and number is not None else None

    def close(self) -> None:
        """Stop the jobs. Unfinished ones are in the checkpoint, and are done after a restart."""
        self.jobs.close()

    def _queued(self, step: Step, events: list[Emitted], entries: list[Entry]) -> Iterator[Queued]:
        subjects = {
            id(alert): subject
            for each, batch in alerted_batches(step.flagged)
            for alert, subject in zip(
                each.alerts, subjects_in(self.config, batch, self.secret), strict=True
            )
        }
        numbered = enumerate(zip(events, entries, strict=True), self.journal_end + 1)
        for number, ((_, _, event, _), entry) in numbered:
            if isinstance(event, Alert | Suppressed):
                subject = subjects[id(alert_in(event))]
                time = entry.stream_time if subject.time is None else subject.time
                yield Queued(number, event, subject, time)

    def _verdicts(self, queued: list[Queued]) -> dict[int, int]:
        """By sequence, those that are not yet saved, and those of the new alerts' records."""
        if not (learning := self._learning):
            return {}
        book = learning.book
        sequences = [*map(int, book.changes.standing), *(q.subject.sequence for q in queued)]
        return {each: book.standing[each].verdict for each in sequences if each in book.standing}

    def _drop_through(self, number: int) -> None:
        if number > 0:
            ledger = self._learning.ledger if self._learning else None
            can_label = ledger and ledger.floor < ledger.end
            floor = ledger.at("sequences", ledger.floor) if ledger and can_label else None
            self._queue.drop(number, floor)
            self._journal.drop_through(number)

    def _after_commit(self, step: Step) -> None:
        self.jobs.submit(step.jobs)
        log_notices(step.notices)
        for _, _, event, _ in step.events:
            if isinstance(event, Drift) and not event.factor:  # a mend has its notice
                log.warning("%s%s", f"{event.group}: " if event.group else "", event.summary)
            elif isinstance(event, ModelFitted):
                log.info("%s", event.summary)
        self.learning = learning_stats(self.pipeline.scopes.values()) if self.config.labels else []
        self.stats |= {name: stats_of(self.pipeline.groups[name]) for name in step.groups}
        self.spanning_entities = sum(
            len(each.spanning.history) for each in self.pipeline.scopes.values()
        )
        self.horizon = Horizon.of(self._learning)
        self.waiting_jobs = self.jobs.waiting
        self.counts, self.committed_at = Totals() + self.pipeline.counts, self._clock.now()
