"""The daemon's state folders: one, or with `window.scope = "partition"` one per partition."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from streamdet.config.schema import Config
from streamdet.core.batch import Batch
from streamdet.core.events import Audit
from streamdet.core.labels import Labels
from streamdet.daemon.clock import Clock
from streamdet.daemon.delivery import SinkWorker, start_sink_workers, stop_sink_workers
from streamdet.daemon.engine import Engine
from streamdet.daemon.open_files import check_file_limit
from streamdet.pipeline.step import Step
from streamdet.sources.live import Polled
from streamdet.state.folders import open_folder, partition_folder, state_folders
from streamdet.storage.database import Database
from streamdet.storage.record_log import remove_stray_pages
lazy from streamdet.daemon.label_feed import LabelFeed

DRAIN_SECONDS = 10


class Partition:
    """Owns one state folder's engine, feed of labels and sink workers."""

    def __init__(self, config: Config, database: Database, clock: Clock) -> None:
        remove_stray_pages(database)
        scope = (
            database.folder.name.rpartition("-")[2] if config.window.scope == "partition" else ""
        )
        self.engine, self._clock = Engine(config, database, clock, scope), clock
        self.label_feed: LabelFeed | None = None
        self.sink_workers: list[SinkWorker] = []

    def start_sending(self) -> None:
        engine = self.engine
        self.sink_workers = start_sink_workers(engine.config, engine.database, self._clock)

    def read_labels(self) -> Iterator[None]:
        """Commit the labels that have come, and yield after each commit."""
        config = self.engine.config
        if not config.follows_labels:
            return
        if not self.label_feed:
            self.label_feed = LabelFeed(config, self.engine.database.load("label_position"))
        for labels, positions in self.label_feed.backlog():
            if positions:
                self.commit(Polled(None, {}), (labels, positions))
            yield

    def commit(
        self, polled: Polled, labelled: tuple[Labels | None, Mapping[str, Any]] = (None, {})
    ) -> Step:
        engine, end = self.engine, self.engine.journal_end
        delivered = min((worker.saved_number for worker in self.sink_workers), default=end)
        step = engine.commit(polled, delivered, labelled)
        if engine.journal_end > end:
            for worker in self.sink_workers:
                worker.wake.set()
        return step


class Partitions:
    """Owns the state folders, and gives each its share of what is polled."""

    def __init__(self, config: Config, clock: Clock, *, upgrade: bool = True) -> None:
        """Without `upgrade`, folders in an older format are left in it."""
        self.config, self.clock, self._upgrade = config, clock, upgrade
        self.rejects_in_a_row = 0  # a quiet partition's old ones do not count
        self.last_audit: Audit | None = None
        self._partitions: dict[Path, Partition] = {}
        self._databases: dict[Path, Database] = {}

    def __iter__(self) -> Iterator[Partition]:
        return iter(list(self._partitions.values()))

    @property
    def waiting_jobs(self) -> int:
        return sum(partition.engine.waiting_jobs for partition in self)

    @property
    def unscored(self) -> int:
        """How many records wait for a fit of the model."""
        return sum(each.unscored for partition in self for each in partition.engine.learning)

    def lock(self) -> None:
        """Lock the state folders that exist, without loading them."""
        folders = state_folders(self.config)
        check_file_limit(self.config, len(folders))
        for folder in folders:
            self._database(folder)

    def restore(self) -> None:
        for folder in self._databases:
            self._open(folder)

    def positions(self) -> dict[str, Any]:
        stored = (partition.engine.database.load("position") for partition in self)
        return {name: position for each in stored for name, position in each.items()}

    def read_labels(self, heartbeat: Callable[[], None]) -> None:
        for partition in self:
            for _ in partition.read_labels():
                heartbeat()

    def commit(self, polled: Polled | None, heartbeat: Callable[[], None] = lambda: None) -> None:
        """Commit the labels that have come, what was polled, and the outcomes of jobs."""
        parts = dict(self._split(polled)) if polled else {}
        if new := parts.keys() - self._partitions.keys():
            check_file_limit(self.config, len(self._partitions) + len(new))
        for folder in new:
            self._open(folder).start_sending()
        self.read_labels(heartbeat)
        for folder, partition in self._partitions.items():
            if folder in parts or partition.engine.has_outcomes:
                for _, _, event, _ in partition.commit(parts.get(folder, Polled(None, {}))).events:
                    self.last_audit = event if isinstance(event, Audit) else self.last_audit
        fed = (self._partitions[folder] for folder, part in parts.items() if part.batch is not None)
        runs = (partition.engine.pipeline.rejects_in_a_row for partition in fed)
        self.rejects_in_a_row = min(runs, default=self.rejects_in_a_row)

    def label(self, by_scope: Mapping[str, Labels], meant: Mapping[int, int]) -> int | None:
        """Commit each folder's labels, and return how many matched a record.

        `meant` has the sequences that some rows must match; if one would not, nothing is done.
        """
        engines = [(each.engine, by_scope.get(each.engine.scope)) for each in self]
        for row, sequence in meant.items():
            keys = ((e, own.keys) for e, own in engines if own and own.keys is not None)
            if sequence not in (engine.sequence_named(int(own[row])) for engine, own in keys):
                return None
        matched = 0
        for partition in self:
            if labels := by_scope.get(partition.engine.scope):
                before = sum(each.counts.matched for each in partition.engine.learning)
                partition.commit(Polled(None, {}), (labels, {}))
                matched += sum(each.counts.matched for each in partition.engine.learning) - before
        return matched

    def reload(self, config: Config) -> None:
        """Restore every engine with a new config, as a restart would. A failure changes nothing."""
        with ExitStack() as failed:
            engines = [
                failed.enter_context(
                    closing(
                        Engine(
                            config, partition.engine.database, self.clock, partition.engine.scope
                        )
                    )
                )
                for partition in self
            ]
            failed.pop_all()
        sinks_changed, self.config = config.sinks != self.config.sinks, config
        for partition, engine in zip(self, engines, strict=True):
            partition.engine.close()
            partition.engine = engine
        if sinks_changed:
            self._stop_sending()
            for partition in self:
                partition.start_sending()
        else:
            for worker in (worker for partition in self for worker in partition.sink_workers):
                worker.retry_set_aside()

    def close(self) -> None:
        for partition in self:
            partition.engine.close()
            if partition.label_feed:
                partition.label_feed.close()
        self._stop_sending()
        for database in self._databases.values():
            database.close()

    def _database(self, folder: Path) -> Database:
        if folder not in self._databases:
            self._databases[folder] = open_folder(folder, upgrade=self._upgrade)
        return self._databases[folder]

    def _open(self, folder: Path) -> Partition:
        self._partitions[folder] = Partition(self.config, self._database(folder), self.clock)
        return self._partitions[folder]

    def _stop_sending(self) -> None:
        workers = [worker for partition in self for worker in partition.sink_workers]
        stop_sink_workers(workers, DRAIN_SECONDS)

    def _split(self, polled: Polled) -> Iterator[tuple[Path, Polled]]:
        if self.config.window.scope != "partition":
            yield Path(self.config.state.dir), polled
            return
        for name, position in polled.positions.items():
            number = int(name.rpartition(":")[2])
            part = Polled(None, {name: position})
            if polled.batch is not None:
                batch, messages = _of_partition(polled.batch, polled, number)
                part = Polled(batch, part.positions, messages)
            yield partition_folder(self.config, number), part


def _of_partition(batch: Batch, polled: Polled, number: int) -> tuple[Batch, list[bytes]]:
    rows = np.flatnonzero(batch.partitions() == number)
    own = [
        (row._replace(before_row=int(np.searchsorted(rows, row.before_row))), message)
        for row, message in zip(batch.rejected, polled.messages, strict=True)
        if batch.origins[row.origin].partition == number
    ]
    part = Batch(batch.columns.take(rows), batch.origins, [row for row, _ in own])
    return part, [message for _, message in own]
