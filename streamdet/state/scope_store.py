"""What a state folder holds for all of its groups together: clock, budget, history and labels."""

from collections.abc import Iterable, Iterator, Mapping

import msgspec
import pyarrow as pa
from msgspec import Struct

from streamdet.config.schema import Config
from streamdet.core.batch import Batch
from streamdet.features.history import History
from streamdet.features.spec import Owner
from streamdet.pipeline.group import StoredGroup
from streamdet.pipeline.scope import Scope, ScopeState, StoredScope
from streamdet.pipeline.step import Step
from streamdet.pipeline.stream_time import StreamClock
from streamdet.state.group_store import SavedGroup, records_of
from streamdet.state.history_store import HistoryStore
from streamdet.state.stored_records import from_pages
from streamdet.storage.archive import Archive
from streamdet.storage.database import Database
from streamdet.storage.pages import DamagedState
lazy from streamdet.state.label_store import LabelStore


class Snapshot(Struct):
    """How far the snapshot of the spanning history has seen."""

    sequence: int = 0  # -1 after an upgrade from format 1, until the first commit
    records: dict[str, int] = {}  # by group
    group: str | None = None  # whose snapshot it is, if format 1 left it


class ScopeStore:
    """Owns the settings `scope`, `snapshot` and `budget`, and the pages of the spanning history."""

    def __init__(self, database: Database, config: Config) -> None:
        self._database, self._config, self._plan = database, config, config.spanning_plan
        self._history = HistoryStore(database, config, None)
        self._labels = LabelStore(database, config) if config.labels else None
        self._snapshot = msgspec.convert(database.load_one("snapshot", "") or {}, Snapshot)

    def load(
        self,
        saved: Mapping[str, SavedGroup],
        groups: Iterable[tuple[str, StoredGroup]],
        secret: bytes,
        name: str,
    ) -> StoredScope:
        """`name` is the scope's, unless the folder says otherwise."""
        database, config = self._database, self._config
        state = ScopeState(StreamClock(0).state.tolist(), 0, name)
        if stored := database.load_one("scope", ""):
            state = msgspec.convert(stored, ScopeState)
        return StoredScope(
            config.window.scope_of(next(iter(saved), state.name)),
            state,
            groups,
            self._load_snapshot(),
            {name: self._since_snapshot(name, secret) for name in saved},
            msgspec.convert(database.load("budget"), dict[str, tuple[int, float]]),
            self._labels.load(saved, secret) if self._labels else None,
            self._labels.archive if self._labels else Archive(),
        )

    def needed_from(self, group: str) -> int:
        """A group's first record that the snapshot has not seen, or that waits for a fit."""
        unseen = self._snapshot.records.get(group, 0) if self._plan.features else 2**62
        return min(unseen, self._labels.needed_from(group)) if self._labels else unseen

    def save(self, scope: Scope, step: Step) -> None:
        if self._labels and scope.learning:
            self._labels.save(scope.learning, step.fitted)
        state, history, last = scope.state(), scope.spanning.history, self._snapshot
        self._database.save("scope", {"": state})
        is_due = last.sequence < 0 or self._history.is_due(history, state.sequence - last.sequence)
        if self._plan.features and is_due:
            self.save_history(history, {name: each.arrived for name, each in scope.groups.items()})

    def save_history(self, history: History, arrived: dict[str, int]) -> None:
        """`arrived` are the records of each group that it has seen."""
        self._history.save(history)
        state = self._database.load_one("scope", "")
        self._snapshot = Snapshot(state["sequence"] if state else 0, arrived)
        self._database.save("snapshot", {"": self._snapshot})

    def is_damaged(self) -> bool:
        try:
            self._load_snapshot()
        except DamagedState:
            return True
        return False

    def clear(self) -> None:
        self._history.clear()
        self._database.save("snapshot", {"": None})

    def _load_snapshot(self) -> dict[Owner, pa.RecordBatch]:
        return HistoryStore(self._database, self._config, self._snapshot.group).load(self._plan)

    def _since_snapshot(self, group: str, secret: bytes) -> Iterator[Batch]:
        for page in records_of(self._database, group).read(self._snapshot.records.get(group, 0)):
            if records := from_pages([page], self._config, secret):
                yield records.batch
            elif self._snapshot.sequence >= 0:
                raise DamagedState(f"the entity history in {self._database.folder}")
