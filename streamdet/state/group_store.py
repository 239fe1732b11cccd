"""One group in the state folder.

Only records and what cannot be worked out from them are stored. Entity history is a snapshot, plus
the records since; the detectors are rebuilt from the window.
"""

import hashlib
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from streamdet.config.schema import Config
from streamdet.core.errors import ConfigError
from streamdet.core.records import Records
from streamdet.features.spec import is_like_a_card
from streamdet.pipeline.group import Group, GroupState, StoredGroup
from streamdet.state.history_store import HistoryStore
from streamdet.state.stored_records import from_pages, to_page
from streamdet.storage.database import Database, as_json
from streamdet.storage.pages import DamagedState
from streamdet.storage.record_log import RecordLog


class FeatureSchema(Struct):
    """What stored features depend on. Scales and thresholds apply afterwards, and may change."""

    timed: bool
    by: str | None
    features: list[tuple[str, dict[str, Any]]]

    @classmethod
    def of(cls, config: Config, secret: bytes) -> FeatureSchema:
        features = [
            (name, msgspec.json.decode(as_json(replace(each, scale=None))))
            for name, each in config.features.items()
        ]
        for _, keys in features:
            if is_like_a_card(where := as_json(keys.get("where"))):  # so that none reaches the disk
                keys["where"] = hashlib.blake2b(
                    where.encode(), key=secret, digest_size=16
                ).hexdigest()
        return cls(bool(config.fields.time), config.window.by, features)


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

    def __init__(self, database: Database, config: Config, name: str, secret: bytes) -> None:
        self._database, self._config, self._name, self._secret = database, config, name, secret
        self.schema, self.records = FeatureSchema.of(config, secret), records_of(database, name)
        self.history, self._snapshot_at = HistoryStore(database, config, name), 0
        self._detectors = ""  # their states as last saved, which may be long and seldom change

    def check_schema(self, saved: SavedGroup) -> None:
        if saved.schema != self.schema:
            raise ConfigError(
                f"the state in {self._database.folder} was made with other features or groups; put "
                "them back, or run `streamdet relearn` to compute them from the stored records"
            )

    def load(self, saved: SavedGroup) -> StoredGroup:
        database, state = self._database, saved.state
        self.check_schema(saved)
        self._snapshot_at = saved.snapshot_at
        start = min(state.window.first, saved.snapshot_at) if state.window else 0
        id_shapes = database.load_one("id_shapes", "") or []
        records = from_pages(self.records.read(start), self._config, self._secret, id_shapes)
        if not records or len(records) != state.arrived - start:
            raise DamagedState(f"the window in {database.folder}")
        return StoredGroup(
            state,
            records,
            self.history.load(self._config.group_plan),
            saved.snapshot_at,
            database.load_one("detectors", self._name) or {},
            database.load(f"cooldown:{self._name}"),
        )

    def append(self, runs: list[Records]) -> None:
        """A run from record 0 replaces all before it, as when a warm-up ends."""
        start = max((n for n, run in enumerate(runs) if not run.first), default=0)
        records = Records.join(runs[start:])
        if not records.first:
            self.clear()
        self.records.append(records.first, to_page(records, self._config))

    def save(self, group: Group, needed_from: int) -> None:
        """Records from number `needed_from` on are kept, whether or not the group needs them."""
        state, history = group.state(), group.extractor.history
        if state.window and group.window:
            if self.history.is_due(history, state.arrived - self._snapshot_at):
                self.history.save(history)
                self._snapshot_at = state.arrived
            retained = state.arrived - self._config.retain_records
            self.records.drop_before(
                min(state.window.first, self._snapshot_at, needed_from, retained)
            )
            if (detectors := as_json(group.window.detector_states())) != self._detectors:
                self._database.save("detectors", {self._name: msgspec.Raw(detectors)})
                self._detectors = detectors
        self.save_state(state, self._snapshot_at)

    def save_state(self, state: GroupState, snapshot_at: int) -> None:
        self._database.save("group", {self._name: SavedGroup(self.schema, snapshot_at, state)})

    def clear(self) -> None:
        self.records.clear()
        self.history.clear()
        for kind in ("group", "detectors"):
            self._database.save(kind, {self._name: None})
