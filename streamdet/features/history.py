"""What the features remember of each entity."""

import numpy as np
import pyarrow as pa

from streamdet.core.arrays import Floats, Ints
from streamdet.core.table import per_entry
from streamdet.features.entities import ANONYMOUS, Entities, Owners
from streamdet.features.spec import FeaturePlan, Owner
from streamdet.features.timelines import MEASURES, Timelines

NEVER_SEEN = np.iinfo(np.int64).max
_WIDTHS = {"ratio_to": 2, "since_last": 1, "speed": 4, "rarity": 1}
_TIME_FIRST = ("since_last", "speed")


class History:
    """Owns a table of entities for each kind of owner, and each feature's numbers for them."""

    def __init__(self, plan: FeaturePlan) -> None:
        self._plan = plan
        self.entities = {owner: Entities(plan.max_entities) for owner in plan.tables}
        self._first_records = np.zeros(0, np.int64)
        self.rewrites = 0  # changes that adding the same records again would not repeat
        self._empty()

    def __len__(self) -> int:
        return sum(len(entities) for owner, entities in self.entities.items() if owner)

    @property
    def size(self) -> int:
        """About how many rows a snapshot has, counting each record that a timeline holds."""
        return len(self) + sum(each.room_used for each in self.timelines.values()) // 4

    def state(self, name: str, owner: Owner) -> Floats:
        """A feature's numbers, with a row for each entry there can be."""
        state = per_entry(self._states[name, owner], self.entities[owner].table)
        self._states[name, owner] = state
        return state

    def note_first_records(self, first: int, owners: Owners) -> None:
        """Keep the number of each new entity's first record. These are numbered from `first`."""
        rows = np.flatnonzero(owners.fresh)
        rows = rows[owners.entries[rows] != ANONYMOUS]
        self._dates()[owners.entries[rows]] = first + rows

    def first_records(self, keys: Ints) -> Ints:
        """The number of each entity's first record, or `NEVER_SEEN`."""
        assert self._plan.dated
        entries = self.entities[self._plan.dated].find(keys)
        return np.where(entries < 0, NEVER_SEEN, self._dates()[entries])

    def start_again(self) -> None:
        """Forget the entities' records, but not the entities."""
        self.rewrites += 1
        self._empty()

    def lower_times(self, latest: int) -> None:
        """Stream time has gone back to `latest`."""
        self.rewrites += 1
        for timelines in self.timelines.values():
            timelines.lower_times(latest)
        for (name, _), state in self._states.items():
            if self._plan.features[name].kind in _TIME_FIRST:
                np.minimum(state[:, 0], latest, out=state[:, 0])

    def snapshot(self, owner: Owner) -> pa.RecordBatch:
        """Return all that is known of one kind of entity, with a row for each."""
        columns, count = self.entities[owner].columns(), len(self.entities[owner])
        if owner == self._plan.dated:
            columns["first_record"] = self._dates()[:count]
        for name in self._users(owner):
            if name in self.timelines:
                columns[f"recent:{name}"] = self.timelines[name].column(count)
            else:
                state = self.state(name, owner)[:count]
                lists = pa.FixedSizeListArray.from_arrays(state.reshape(-1), state.shape[1])
                columns[f"state:{name}"] = lists
        return pa.record_batch(columns)

    def load(self, owner: Owner, snapshot: pa.RecordBatch) -> None:
        snapshot = self.entities[owner].load(snapshot)
        if owner == self._plan.dated and "first_record" in snapshot.schema.names:
            self._first_records = snapshot["first_record"].to_numpy().copy()
        for name in self._users(owner):
            if name in self.timelines:
                self.timelines[name].load(snapshot[f"recent:{name}"])
            else:
                lists = snapshot[f"state:{name}"]
                flat = lists.flatten().to_numpy(zero_copy_only=False, writable=True)
                self._states[name, owner] = flat.reshape(-1, lists.type.list_size)

    def _empty(self) -> None:
        plan = self._plan
        self.timelines = {
            name: Timelines(feature.kind, plan.durations[name])
            for name, feature in plan.features.items()
            if feature.kind in MEASURES
        }
        self._states = {
            (name, owner): np.zeros((0, _WIDTHS[feature.kind]))
            for name, feature in plan.features.items()
            for owner in plan.owners[name]
            if name not in self.timelines
        }

    def _dates(self) -> Ints:
        assert self._plan.dated
        self._first_records = per_entry(self._first_records, self.entities[self._plan.dated].table)
        return self._first_records

    def _users(self, owner: Owner) -> list[str]:
        return [name for name, owned in self._plan.owners.items() if owner in owned]
