"""One group in the state folder.

Only records and what cannot be worked out from them are stored. Entity history is a snapshot, plus
the records since; the detectors are rebuilt from the window.
"""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from streamdet.config.schema import Config
from streamdet.core.errors import ConfigError
from streamdet.core.records import Records
from streamdet.features.history import History, Owned, owners_of
from streamdet.pipeline.group import Group, GroupState, StoredGroup
from streamdet.state.stored_records import from_pages, to_page
from streamdet.storage.database import Database
from streamdet.storage.pages import DamagedState
from streamdet.storage.record_log import RecordLog, clear_logs

_MIN_SNAPSHOT_GAP = 100_000


class FeatureSchema(Struct):
    """What stored features depend on. Scales and thresholds apply afterwards, and may change."""

    timed: bool
    by: str | None
    features: list[tuple[str, dict[str, Any]]]

    @classmethod
    def of(cls, config: Config) -> FeatureSchema:
        features = [(name, replace(each, scale=None)) for name, each in config.features.items()]
        as_stored = msgspec.json.decode(msgspec.json.encode(features))
        return cls(bool(config.fields.time), config.window.by, list(map(tuple, as_stored)))


class SavedGroup(Struct):
    schema: FeatureSchema
    snapshot_at: int  # the records that the snapshot of entity history has seen
    state: GroupState


def saved_groups(database: Database) -> dict[str, SavedGroup]:
    return msgspec.convert(database.load("group"), dict[str, SavedGroup])


def records_of(database: Database, group: str) -> RecordLog:
    return RecordLog(database, f"records:{group}")


class GroupStore:
    """Owns one group's pages and settings."""

    def __init__(self, database: Database, config: Config, name: str) -> None:
        self._database, self._config, self._name = database, config, name
        self.schema, self.records = FeatureSchema.of(config), records_of(database, name)
        self._history_prefix = f"history:{_json(name)}:"
        self._snapshot_at = self._clock_returns = 0
        self._detectors = ""  # their states as last saved, which may be long and seldom change

    def load(self, saved: SavedGroup, secret: bytes) -> StoredGroup:
        database, state = self._database, saved.state
        if saved.schema != self.schema:
            raise ConfigError(
                f"the state in {database.folder} was made with other features or groups; put them "
                "back, or run `streamdet relearn` to compute them from the stored records"
            )
        self._snapshot_at = saved.snapshot_at
        start = min(state.window.first, saved.snapshot_at) if state.window else 0
        id_shapes = database.load_one("id_shapes", "") or []
        records = from_pages(self.records.read(start), self._config, secret, id_shapes)
        if not records or len(records) != state.arrived - start:
            raise DamagedState(f"the window in {database.folder}")
        owners = {each for feature in self._config.features.values() for each in owners_of(feature)}
        return StoredGroup(
            state,
            records,
            {fields: page for fields in owners for _, page in self._history(fields).read()},
            saved.snapshot_at,
            database.load_one("detectors", self._name) or {},
            database.load(f"cooldown:{self._name}"),
        )

    def append(self, runs: list[Records]) -> None:
        """A run from record 0 replaces all before it, as when a warm-up ends."""
        for records in runs[max((n for n, run in enumerate(runs) if not run.first), default=0) :]:
            if not records.first:
                self.clear()
            self.records.append(records.first, to_page(records, self._config))

    def save(self, group: Group) -> None:
        config, state, history = self._config, group.state(), group.extractor.history
        if state.window and group.window:
            # A snapshot costs as much as there are entities, so it waits for as many records. But
            # the records no longer tell how the history went, once stream time has gone back.
            retained = config.state.retain_records
            gap = max(len(history), min(max(retained, config.window.capacity), _MIN_SNAPSHOT_GAP))
            went_back = group.clock_returns > self._clock_returns
            if went_back or state.arrived - self._snapshot_at >= gap:
                self.save_history(history)
                self._snapshot_at, self._clock_returns = state.arrived, group.clock_returns
            needed = min(state.window.first, self._snapshot_at)
            self.records.drop_before(min(needed, state.arrived - retained))
            if (detectors := _json(group.window.detector_states())) != self._detectors:
                self._database.save("detectors", {self._name: msgspec.Raw(detectors)})
                self._detectors = detectors
        self.save_state(state, self._snapshot_at)

    def save_state(self, state: GroupState, snapshot_at: int) -> None:
        self._database.save("group", {self._name: SavedGroup(self.schema, snapshot_at, state)})

    def save_history(self, history: History) -> None:
        clear_logs(self._database, self._history_prefix)
        for fields, entities in history.entities.items():
            if len(entities):
                self._history(fields).add_page(0, history.snapshot(fields))

    def clear(self) -> None:
        self.records.clear()
        clear_logs(self._database, self._history_prefix)
        for kind in ("group", "detectors"):
            self._database.save(kind, {self._name: None})

    def _history(self, fields: Owned) -> RecordLog:
        return RecordLog(self._database, self._history_prefix + _json(fields))


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
