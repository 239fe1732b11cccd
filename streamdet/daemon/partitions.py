"""The daemon's state folders, each with its engine and its couriers.

There is one, or with `window.scope = "partition"` one for each partition.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from streamdet.config.schema import Config
from streamdet.core.batch import Batch
from streamdet.daemon.delivery import Courier, start_couriers, stop_couriers
from streamdet.daemon.engine import Engine
from streamdet.daemon.open_files import check_file_limit
from streamdet.sources.live import Polled
from streamdet.state.folders import partition_folder, state_folders
from streamdet.storage.database import Database
from streamdet.storage.record_log import remove_stray_pages

DRAIN_SECONDS = 10


class Lane:
    def __init__(self, config: Config, database: Database) -> None:
        remove_stray_pages(database)
        self.engine = Engine(config, database)
        self.couriers: list[Courier] = []

    def start_sending(self) -> None:
        self.couriers = start_couriers(self.engine.config, self.engine.database)

    def commit(self, polled: Polled) -> None:
        engine, end = self.engine, self.engine.journal_end
        engine.commit(polled, min((courier.saved_number for courier in self.couriers), default=end))
        for courier in self.couriers if engine.journal_end > end else ():
            courier.wake.set()


class Lanes:
    def __init__(self, config: Config, *, upgrade: bool = True) -> None:
        """Without `upgrade`, folders in an older format are left in it."""
        self.config, self._upgrade = config, upgrade
        self.rejects_in_a_row = 0  # a quiet partition's old ones do not count
        self._lanes: dict[Path, Lane] = {}
        self._databases: dict[Path, Database] = {}

    def __iter__(self) -> Iterator[Lane]:
        return iter(list(self._lanes.values()))

    @property
    def waiting_slides(self) -> int:
        return sum(lane.engine.waiting_slides for lane in self)

    def lock(self) -> None:
        """Take the folders that there are, which is quick."""
        folders = state_folders(self.config)
        check_file_limit(self.config, len(folders))
        for folder in folders:
            self._database(folder)

    def restore(self) -> None:
        for folder in self._databases:
            self._open(folder)

    def positions(self) -> dict[str, Any]:
        stored = (lane.engine.database.load("position") for lane in self)
        return {name: position for each in stored for name, position in each.items()}

    def commit(self, polled: Polled | None) -> None:
        """What was polled, and what the chores have ready."""
        parts = dict(self._split(polled)) if polled else {}
        if new := parts.keys() - self._lanes.keys():
            check_file_limit(self.config, len(self._lanes) + len(new))
        for folder in new:
            self._open(folder).start_sending()
        for folder, lane in self._lanes.items():
            if folder in parts or lane.engine.has_results:
                lane.commit(parts.get(folder) or Polled(None, {}))
        fed = (self._lanes[folder] for folder, part in parts.items() if part.batch is not None)
        runs = (lane.engine.pipeline.rejects_in_a_row for lane in fed)
        self.rejects_in_a_row = min(runs, default=self.rejects_in_a_row)

    def reload(self, config: Config) -> None:
        """A restart from the last commit, so the two cannot differ. A failure changes nothing."""
        with ExitStack() as failed:
            engines = [
                failed.enter_context(closing(Engine(config, lane.engine.database))) for lane in self
            ]
            failed.pop_all()
        sinks_changed, self.config = config.sinks != self.config.sinks, config
        for lane, engine in zip(self, engines, strict=True):
            lane.engine.close()
            lane.engine = engine
        if sinks_changed:
            self._stop_sending()
            for lane in self:
                lane.start_sending()
        else:
            for courier in (courier for lane in self for courier in lane.couriers):
                courier.retry_set_aside()

    def close(self) -> None:
        for lane in self:
            lane.engine.close()
        self._stop_sending()
        for database in self._databases.values():
            database.close()

    def _database(self, folder: Path) -> Database:
        if folder not in self._databases:
            self._databases[folder] = Database(folder, upgrade=self._upgrade)
        return self._databases[folder]

    def _open(self, folder: Path) -> Lane:
        self._lanes[folder] = Lane(self.config, self._database(folder))
        return self._lanes[folder]

    def _stop_sending(self) -> None:
        stop_couriers([courier for lane in self for courier in lane.couriers], DRAIN_SECONDS)

    def _split(self, polled: Polled) -> Iterator[tuple[Path, Polled]]:
        if self.config.window.scope != "partition":
            yield Path(self.config.state.dir), polled
            return
        for name, position in polled.positions.items():
            partition = int(name.rpartition(":")[2])
            part = Polled(None, {name: position})
            if polled.batch is not None:
                batch, messages = _of_partition(polled.batch, polled, partition)
                part = Polled(batch, part.positions, messages)
            yield partition_folder(self.config, partition), part


def _of_partition(batch: Batch, polled: Polled, partition: int) -> tuple[Batch, list[bytes]]:
    rows = np.flatnonzero(batch.partitions() == partition)
    own = [
        (row._replace(before_row=int(np.searchsorted(rows, row.before_row))), message)
        for row, message in zip(batch.rejected, polled.messages, strict=True)
        if batch.origins[row.origin].partition == partition
    ]
    part = Batch(batch.columns.take(rows), batch.origins, [row for row, _ in own])
    return part, [message for _, message in own]
