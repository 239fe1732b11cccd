"""Saves a pipeline as it goes, and brings it back."""

import logging
from collections import deque
from collections.abc import Collection
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from streamdet.config.schema import Config
from streamdet.core.events import Emitted
from streamdet.pipeline.counts import Totals
from streamdet.pipeline.group import Group
from streamdet.pipeline.pipeline import Pipeline
from streamdet.state.group_store import GroupStore, saved_groups
from streamdet.storage.database import Database
from streamdet.storage.pages import DamagedState
from streamdet.storage.record_log import RecordLog
from streamdet.storage.secret import load_secret

log = logging.getLogger(__name__)


class Checkpoint:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.stores: dict[str, GroupStore] = {}
        self.unfinished: list[tuple[Group, Emitted]] = []  # slides for a LOF that is now off
        self._id_lengths: list[int] = []
        self._ids = RecordLog(database, "ids")
        self._ids_saved = database.load("ids").get("", 0)

    def without_groups(
        self, config: Config, kinds: Collection[str], *, deferred: bool = False
    ) -> Pipeline:
        """A pipeline with the stored counts and ids."""
        key_file = Path(config.state.key_file or self.database.folder / "key")
        pipeline = Pipeline(config, kinds, load_secret(self.database, key_file), deferred=deferred)
        pipeline.counts = msgspec.convert(self.database.load("counts").get("", {}), Totals)
        pipeline.on_group = self._follow
        pipeline.masker.id_lengths[self.database.load_one("id_lengths", "") or []] = True
        if config.dedupe and pipeline.admission.repeats:
            for _, ids in self._ids.read(self._ids_saved - config.dedupe.last):
                pipeline.admission.repeats.find(np.column_stack(ids.columns))
            pipeline.admission.unsaved_ids = []
        return pipeline

    def restore(
        self, config: Config, kinds: Collection[str], *, deferred: bool = False
    ) -> Pipeline:
        """The pipeline as it was last saved, under `config`."""
        pipeline = self.without_groups(config, kinds, deferred=deferred)
        for name, saved in saved_groups(self.database).items():
            group = pipeline.group(name)
            slides = self.stores[name].restore(saved)
            self.unfinished += [(group, slide) for slide in slides]
        return pipeline

    def save(self, pipeline: Pipeline) -> None:
        """Inside a transaction."""
        for name in pipeline.touched:
            self.stores[name].save()
        pipeline.touched.clear()
        self.database.save("counts", {"": pipeline.counts})
        if (lengths := np.flatnonzero(pipeline.masker.id_lengths).tolist()) != self._id_lengths:
            self.database.save("id_lengths", {"": lengths})
            self._id_lengths = lengths
        unsaved, dedupe = pipeline.admission.unsaved_ids, pipeline.config.dedupe
        if unsaved and dedupe:
            keys = np.concatenate(unsaved)
            unsaved.clear()
            if len(keys):
                ids = pa.record_batch({"key_low": keys[:, 0], "key_high": keys[:, 1]})
                self._ids.append(self._ids_saved, ids)
                self._ids_saved += len(keys)
                self._ids.drop_before(self._ids_saved - dedupe.last)
                self.database.save("ids", {"": self._ids_saved})

    def drop_damaged_ids(self) -> None:
        try:
            deque(self._ids.read(), 0)
        except DamagedState:
            log.warning("the ids that [dedupe] remembers are damaged, and are forgotten")
            self._ids.clear()

    def _follow(self, group: Group) -> None:
        self.stores[group.name] = GroupStore(self.database, group)
