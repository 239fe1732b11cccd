"""What the features remember of each entity."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from streamdet.core.arrays import Floats
from streamdet.core.table import per_entry
from streamdet.features.entities import Entities
from streamdet.features.spec import Feature
from streamdet.features.timelines import MEASURES, Timelines

Owned = tuple[str, ...]  # the fields whose values make an entity; with none, all records are one

_WIDTHS = {"ratio_to": 2, "since_last": 1, "speed": 4, "rarity": 1}
_TIME_FIRST = ("since_last", "speed")


class History:
    def __init__(
        self, features: Mapping[str, Feature], durations: Mapping[str, int], max_entities: int
    ) -> None:
        self._features = features
        self.owned = {name: owners_of(feature) for name, feature in features.items()}
        self.entities = {
            fields: Entities(max_entities) for owned in self.owned.values() for fields in owned
        }
        self.timelines = {
            name: Timelines(feature.kind, durations[name])
            for name, feature in features.items()
            if feature.kind in MEASURES
        }
        self._states = {
            (name, fields): np.zeros((0, _WIDTHS[feature.kind]))
            for name, feature in features.items()
            for fields in self.owned[name]
            if name not in self.timelines
        }

    def __len__(self) -> int:
        return sum(len(entities) for fields, entities in self.entities.items() if fields)

    def state(self, name: str, fields: Owned) -> Floats:
        """A feature's numbers, with a row for each entry there can be."""
        state = per_entry(self._states[name, fields], self.entities[fields].table)
        self._states[name, fields] = state
        return state

    def lower_times(self, latest: int) -> None:
        """Stream time has gone back to `latest`."""
        for timelines in self.timelines.values():
            timelines.lower_times(latest)
        for (name, _), state in self._states.items():
            if self._features[name].kind in _TIME_FIRST:
                np.minimum(state[:, 0], latest, out=state[:, 0])

    def snapshot(self, fields: Owned) -> pa.RecordBatch:
        """Return all that is known of these fields' entities, with a row for each."""
        columns, count = self.entities[fields].columns(), len(self.entities[fields])
        for name in self._users(fields):
            if name in self.timelines:
                columns[f"recent:{name}"] = self.timelines[name].column(count)
            else:
                state = self.state(name, fields)[:count]
                lists = pa.FixedSizeListArray.from_arrays(state.reshape(-1), state.shape[1])
                columns[f"state:{name}"] = lists
        return pa.record_batch(columns)

    def load(self, fields: Owned, snapshot: pa.RecordBatch) -> None:
        snapshot = self.entities[fields].load(snapshot)
        for name in self._users(fields):
            if name in self.timelines:
                self.timelines[name].load(snapshot[f"recent:{name}"])
            else:
                lists = snapshot[f"state:{name}"]
                flat = lists.flatten().to_numpy(zero_copy_only=False, writable=True)
                self._states[name, fields] = flat.reshape(-1, lists.type.list_size)

    def _users(self, fields: Owned) -> list[str]:
        return [name for name, owned in self.owned.items() if fields in owned]


def owners_of(feature: Feature) -> list[Owned]:
    owner = (feature.by,) if feature.by else ()
    if feature.rarity and feature.field:
        return [owner, (*owner, feature.field)]
    return [owner] if owner else []
