"""Saves a group as it goes, and brings it back.

Only records and what cannot be worked out from them are stored. Entity history is a snapshot, plus
the records since; the cells and verdicts are rebuilt from the window.
"""

from collections.abc import Collection
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct

from streamdet.core.arrays import Floats, Ints
from streamdet.core.batch import Batch, Origins
from streamdet.core.errors import ConfigError
from streamdet.core.events import Raised, Window
from streamdet.features.extractor import Learnt
from streamdet.pipeline.config import Config
from streamdet.pipeline.distance_detector import choose_radius
from streamdet.pipeline.group import Group
from streamdet.pipeline.judging import Judging
from streamdet.pipeline.lof_detector import Slide
from streamdet.pipeline.stored_rows import Rows, from_stored, to_stored
from streamdet.storage.database import Database
from streamdet.storage.pages import DamagedState
from streamdet.storage.record_log import RecordLog

_LEAST_SNAPSHOT_GAP = 100_000


class SavedJudging(Struct):
    learnt: Learnt
    radius: float | None
    first: int  # the oldest record that is needed
    start: int
    end: int
    lof_start: int | None
    lof_waiting: list[Slide]
    lof_alerted: list[int]
    evaluated_arrivals: int
    evaluated_end: int
    history_at: int  # the records that the snapshot of entity history has seen
    drift: dict[str, float]
    drifting: list[str]
    last_slide: Window | None


class SavedGroup(Struct):
    features: Any
    arrived: int
    primed: int
    clock: list[int]
    judging: SavedJudging | None

    @property
    def feature_names(self) -> list[str]:
        return [name for name, *_ in self.features["features"]]


def meaning(config: Config) -> Any:
    """What stored features depend on. Scales and thresholds apply afterwards, and may change."""
    features = [[name, f.field, f.abs, f.ratio_to, f.by] for name, f in config.features.items()]
    return {"timed": bool(config.fields.time), "features": features}


class Checkpoint:
    def __init__(self, database: Database, name: str = "") -> None:
        self._database, self._name = database, name
        self.records = RecordLog(database, f"records:{name}")
        self._pending: list[tuple[int, pa.RecordBatch]] = []
        self._history_at = 0
        self._standing: object = None  # the outliers last saved
        self._lof_alerted: list[int] = []  # kept while LOF is off, so that none alerts again
        self.unfinished: list[Raised] = []  # the slides that waited for a LOF that is now off

    def saved(self) -> SavedGroup | None:
        return msgspec.convert(self._database.load("group").get(self._name), SavedGroup | None)

    def follow(self, group: Group) -> None:
        """Have the group's records kept for the next `save`."""
        names = list(group.config.features)

        def record(first: int, batch: Batch, stamps: Ints, values: Floats | None) -> None:
            if first == 0:
                self._pending = []
            self._pending.append((first, to_stored(batch, stamps, values, names)))

        group.record = record

    def save(self, group: Group, retain: int) -> None:
        """Inside a transaction. At least the newest `retain` records stay."""
        pending, self._pending = self._pending, []
        if not group.arrived:
            self.records.clear()
        for first, records in pending:
            if first == 0:
                self.records.clear()
                self._history_at, self._lof_alerted = 0, []
            self.records.append(first, records)
        judging = self._save_judging(group, group.judging, retain) if group.judging else None
        saved = SavedGroup(
            meaning(group.config), group.arrived, group.primed, group.clock.state.tolist(), judging
        )
        self._database.save("group", {self._name: saved})

    def _save_judging(self, group: Group, judging: Judging, retain: int) -> SavedJudging:
        # A snapshot costs as much as there are entities, so it waits for as many records.
        if group.arrived - self._history_at >= max(
            group.extractor.entity_count, _LEAST_SNAPSHOT_GAP
        ):
            for by, table in group.extractor.history().items():
                self._history(by).clear()
                self._history(by).add_page(0, table)
            self._history_at = group.arrived
        self.records.drop_before(
            min(judging.oldest_needed, self._history_at, group.arrived - retain)
        )
        if judging.survey.standing is not self._standing:
            self._standing = judging.survey.standing
            self._database.save("outliers", {self._name: list(judging.survey.ids.items())})
        return SavedJudging(
            group.extractor.learnt,
            judging.radius,
            judging.oldest_needed,
            judging.extent.start,
            judging.extent.end,
            judging.lof_extent.start if judging.lof else None,
            list(judging.lof.waiting) if judging.lof else [],
            judging.lof.alerted if judging.lof else self._lof_alerted,
            judging.slides.evaluated_arrivals,
            judging.slides.evaluated_end,
            self._history_at,
            judging.drift.factors,
            judging.drift.drifting,
            judging.survey.last,
        )

    def restore(
        self, config: Config, kinds: Collection[str], origins: Origins, *, deferred: bool = False
    ) -> Group:
        """The group as it was last saved, under `config`; a new one if it never was."""
        group, saved = Group(config, kinds, deferred=deferred), self.saved()
        if saved and saved.arrived:
            if saved.features != meaning(config):
                raise ConfigError(
                    f"the state in {self._database.folder} was made with other features; put them "
                    "back, or run `streamdet relearn` to start the new ones from the stored records"
                )
            group.arrived, group.clock.state[:] = saved.arrived, saved.clock
            group.primed = saved.primed
            if saved.judging:
                self._restore_judging(group, saved.judging, origins)
            else:
                rows = self._read(group, 0, origins)
                group.warmup.target = max(group.warmup.target, saved.arrived + 1)
                group.warmup.take(rows.batch, rows.stamps)
        self.follow(group)
        return group

    def _restore_judging(self, group: Group, saved: SavedJudging, origins: Origins) -> None:
        config, arrived, first = group.config, group.arrived, saved.first
        rows = self._read(group, min(first, saved.history_at), origins)
        group.extractor.learnt, self._history_at = saved.learnt, saved.history_at
        for by in config.layout.keys if saved.history_at else ():
            for _, table in self._history(by).read():
                group.extractor.load_history(by, table)
        if arrived > saved.history_at:
            group.extractor.values(rows.last(arrived - saved.history_at).batch)
        radius = (config.distance.radius if config.distance else None) or saved.radius
        if not radius:  # the distance detector has only now been turned on
            newest = rows.last(config.window.warmup_records).values
            radius = choose_radius(config.distance, group.extractor.points(newest))
        judging = group.start_judging(radius, first)
        judging.resume(*rows.last(arrived - first), saved.start, saved.end, saved.lof_start)
        if judging.lof:
            judging.lof.alerted = saved.lof_alerted
            for slide in saved.lof_waiting:
                judging.lof.request(slide)
        else:
            self._lof_alerted = saved.lof_alerted
            self.unfinished = [
                Raised(s.cause, s.stamp, s.event) for s in saved.lof_waiting if s.event
            ]
        judging.slides.note(saved.evaluated_arrivals, saved.evaluated_end)
        judging.drift.factors, judging.drift.drifting = saved.drift, saved.drifting
        judging.survey.ids = dict(self._database.load("outliers").get(self._name, []))
        judging.survey.standing = np.array(sorted(judging.survey.ids), np.int64)
        judging.survey.last = saved.last_slide

    def _read(self, group: Group, start: int, origins: Origins) -> Rows:
        parts = (part for _, part in self.records.read(start))
        rows = from_stored(parts, group.config.layout, list(group.config.features), origins)
        if rows is None or len(rows.batch) != group.arrived - start:
            raise DamagedState(f"the window in {self._database.folder}")
        return rows

    def _history(self, by: str) -> RecordLog:
        return RecordLog(self._database, f"history:{self._name}:{by}")
