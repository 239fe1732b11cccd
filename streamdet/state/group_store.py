"""One group in the state folder.

Only records and what cannot be worked out from them are stored. Entity history is a snapshot, plus
the records since; the cells and verdicts are rebuilt from the window.
"""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from streamdet.config.schema import Config
from streamdet.core.arrays import Floats, Ints
from streamdet.core.batch import Batch
from streamdet.core.errors import ConfigError
from streamdet.core.events import Emitted
from streamdet.detectors.distance import choose_radius
from streamdet.features.extractor import Learnt
from streamdet.features.history import History, Owned
from streamdet.pipeline.group import Group
from streamdet.pipeline.window import SavedJudging
from streamdet.state.stored_records import Rows, from_stored, to_stored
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
    meaning: FeatureSchema
    arrived: int
    primed: int
    alerts: int
    clock: list[int]
    learnt: Learnt
    warmup: int  # the records that were judged together
    history_at: int  # the records that the snapshot of entity history has seen
    judging: SavedJudging | None


def saved_groups(database: Database) -> dict[str, SavedGroup]:
    return msgspec.convert(database.load("group"), dict[str, SavedGroup])


def records_of(database: Database, group: str) -> RecordLog:
    return RecordLog(database, f"records:{group}")


def save_history(database: Database, group: str, history: History) -> None:
    """Replace the group's snapshot."""
    clear_logs(database, _history_prefix(group))
    for fields, entities in history.entities.items():
        if len(entities):
            _history_log(database, group, fields).add_page(0, history.snapshot(fields))


class GroupStore:
    """Follows a group from its making."""

    def __init__(self, database: Database, group: Group) -> None:
        self._database, self._group, self._meaning = database, group, FeatureSchema.of(group.config)
        self._records = records_of(database, group.name)
        self._pending: list[tuple[int, Batch, Ints, Floats | None]] = []
        self._history_at = self._clock_returns = 0
        self._standing: object = None  # the outliers last saved
        self._cooldowns: dict[str, int | None] = {}
        group.on_records, group.noise.on_change = self._record, self._cooldowns.__setitem__
        group.noise.load(database.load(f"cooldown:{group.name}"))

    def save(self) -> None:
        """Inside a transaction."""
        database, group, judging = self._database, self._group, self._group.judging
        if not group.arrived:
            self._forget()
        for first, batch, stream_times, values in self._pending:
            if first == 0:
                self._forget()
            stored = to_stored(batch, stream_times, values, group.config.features)
            self._records.append(first, stored)
        self._pending = []
        if judging:
            self._snapshot_if_due()
            retained = group.arrived - group.config.state.retain_records
            self._records.drop_before(min(judging.oldest_needed, self._history_at, retained))
            if judging.survey.standing is not self._standing:
                self._standing = judging.survey.standing
                database.save("outliers", {group.name: list(judging.survey.ids.items())})
        database.save(f"cooldown:{group.name}", self._cooldowns)
        self._cooldowns.clear()
        saved = SavedGroup(
            meaning=self._meaning,
            arrived=group.arrived,
            primed=group.primed,
            alerts=group.alerts,
            clock=group.clock.state.tolist(),
            learnt=group.extractor.learnt,
            warmup=group.warmed_with,
            history_at=self._history_at,
            judging=judging.save() if judging else None,
        )
        database.save("group", {group.name: saved if group.arrived else None})

    def restore(self, saved: SavedGroup) -> list[Emitted]:
        """Returns the events of slides that waited for a LOF that is now off."""
        group = self._group
        if saved.meaning != self._meaning:
            raise ConfigError(
                f"the state in {self._database.folder} was made with other features or groups; "
                "put them back, or run `streamdet relearn` to start anew from the stored records"
            )
        group.arrived, group.primed, group.alerts = saved.arrived, saved.primed, saved.alerts
        group.clock.state[:], group.warmed_with = saved.clock, saved.warmup
        if not saved.judging:
            group.warmup.refill(*self._read(0)[:2])
            return []
        config, extractor, first = group.config, group.extractor, saved.judging.first
        rows = self._read(min(first, saved.history_at))
        extractor.learnt, self._history_at = saved.learnt, saved.history_at
        for fields in extractor.history.entities if saved.history_at else ():
            for _, snapshot in _history_log(self._database, group.name, fields).read():
                extractor.history.load(fields, snapshot)
        if saved.arrived > saved.history_at:
            extractor.values(*rows.last(saved.arrived - saved.history_at)[:2])
        radius = (config.distance.radius if config.distance else None) or saved.judging.radius
        if not radius:  # the distance detector has only now been turned on
            newest = rows.last(config.window.warmup_records).values
            radius = choose_radius(config.distance, extractor.points(newest))
        judging = group.start_judging(radius, first)
        judging.survey.resume(dict(self._database.load_one("outliers", group.name) or []))
        return judging.resume(saved.judging, *rows.last(saved.arrived - first))

    def _record(self, first: int, batch: Batch, stream_times: Ints, values: Floats | None) -> None:
        if first == 0:
            self._pending = []
        self._pending.append((first, batch, stream_times, values))

    def _forget(self) -> None:
        """The group begins again at record 0."""
        self._records.clear()
        self._history_at = 0
        clear_logs(self._database, _history_prefix(self._group.name))

    def _snapshot_if_due(self) -> None:
        group, history = self._group, self._group.extractor.history
        retained = max(group.config.state.retain_records, group.config.window.capacity)
        gap = max(len(history), min(retained, _MIN_SNAPSHOT_GAP))
        # A snapshot costs as much as there are entities, so it waits for as many records. But the
        # records no longer tell how the history went, once their stamps have been lowered.
        if group.arrived - self._history_at >= gap or group.clock_returns != self._clock_returns:
            save_history(self._database, group.name, history)
            self._history_at, self._clock_returns = group.arrived, group.clock_returns

    def _read(self, start: int) -> Rows:
        parts = (part for _, part in self._records.read(start))
        rows = from_stored(parts, self._group.config, self._group.secret)
        if rows is None or len(rows.batch) != self._group.arrived - start:
            raise DamagedState(f"the window in {self._database.folder}")
        return rows


def _history_prefix(group: str) -> str:
    return f"history:{_json(group)}:"


def _history_log(database: Database, group: str, fields: Owned) -> RecordLog:
    return RecordLog(database, _history_prefix(group) + _json(fields))


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
