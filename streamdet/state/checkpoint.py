"""Saves what each step of a pipeline changed, and brings the pipeline back."""

from collections.abc import Collection
from itertools import groupby
from operator import itemgetter

import msgspec
import numpy as np
import pyarrow as pa

from streamdet.config.schema import Config
from streamdet.pipeline.counts import Totals
from streamdet.pipeline.pipeline import Pipeline
from streamdet.pipeline.step import Step
from streamdet.state.folders import secret_of
from streamdet.state.group_store import GroupStore, saved_groups
from streamdet.state.scope_store import ScopeStore
from streamdet.storage.database import Database
from streamdet.storage.record_log import RecordLog


class Checkpoint:
    """Owns all of a state folder but its events, its queue, and its source and sink positions."""

    def __init__(self, database: Database, config: Config) -> None:
        self._database, self._config = database, config
        self.secret = secret_of(database, config)
        self._stores: dict[str, GroupStore] = {}
        self._scope = ScopeStore(database, config)
        self._ids = RecordLog(database, "ids")
        self._ids_saved = database.load_one("ids", "") or 0
        self._id_shapes = database.load_one("id_shapes", "") or []

    def restore(self, kinds: Collection[str], scope: str = "") -> tuple[Pipeline, Step]:
        """Return the pipeline as it was last saved, and the work that it had left to do.

        `scope` is the folder's partition, if it has one.
        """
        database, config = self._database, self._config
        pipeline = Pipeline(config, kinds, secret := self.secret)
        pages = self._ids.read(self._ids_saved - config.dedupe.last) if config.dedupe else ()
        saved = saved_groups(database)
        for name, each in saved.items():
            self._store(name).check_schema(each)
        groups = ((name, self._store(name).load(each)) for name, each in saved.items())
        return pipeline, pipeline.restore(
            msgspec.convert(database.load_one("counts", "") or {}, Totals),
            (np.column_stack(page.columns) for _, page in pages),
            self._id_shapes,
            self._scope.load(saved, groups, secret, scope),
        )

    def save(self, pipeline: Pipeline, step: Step) -> None:
        """Call it inside a transaction, once for each step."""
        database, by_name = self._database, itemgetter(0)
        for name, runs in groupby(sorted([*step.held, *step.records], key=by_name), by_name):
            self._store(name).append([records for _, records in runs])
        for changes in step.suppressions:
            database.save("budget", changes.budget)
            for name, cooldowns in changes.cooldowns.items():
                database.save(f"cooldown:{name}", cooldowns)
        for scope in pipeline.scopes.values():  # a folder has one
            self._scope.save(scope, step)
        for name in step.groups:
            self._store(name).save(pipeline.groups[name], self._scope.needed_from(name))
        database.save("counts", {"": pipeline.counts})
        if (shapes := pipeline.masker.id_shapes()) != self._id_shapes:
            database.save("id_shapes", {"": shapes})
            self._id_shapes = shapes
        if self._config.dedupe and step.ids:
            low, high = np.concatenate(step.ids).T
            self._ids.append(self._ids_saved, pa.record_batch({"key_low": low, "key_high": high}))
            self._ids_saved += len(low)
            self._ids.drop_before(self._ids_saved - self._config.dedupe.last)
            database.save("ids", {"": self._ids_saved})

    def _store(self, name: str) -> GroupStore:
        if name not in self._stores:
            self._stores[name] = GroupStore(self._database, self._config, name, self.secret)
        return self._stores[name]
