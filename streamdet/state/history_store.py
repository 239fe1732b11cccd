"""Snapshots of entity history. The records since bring one up to date."""

import pyarrow as pa

from streamdet.config.schema import Config
from streamdet.features.history import History
from streamdet.features.spec import FeaturePlan, Owner
from streamdet.storage.database import Database, as_json
from streamdet.storage.record_log import RecordLog, clear_logs

_MIN_SNAPSHOT_GAP = 100_000


class HistoryStore:
    """Owns one history's snapshot."""

    def __init__(self, database: Database, config: Config, name: str | list[str] | None) -> None:
        """`name` is a group's, None for the history that spans groups, or ["model"]."""
        self._database, self._prefix = database, f"history:{as_json(name)}:"
        self._least_gap = min(max(config.retain_records, config.window.capacity), _MIN_SNAPSHOT_GAP)
        self._rewrites = 0

    def load(self, plan: FeaturePlan) -> dict[Owner, pa.RecordBatch]:
        return {owner: page for owner in plan.tables for _, page in self._log(owner).read()}

    def is_due(self, history: History, records_since: int) -> bool:
        """A snapshot costs as much as the history is large, so it waits for as many records."""
        return history.rewrites > self._rewrites or records_since >= max(
            history.size, self._least_gap
        )

    def save(self, history: History) -> None:
        self.clear()
        self._rewrites = history.rewrites
        for owner, entities in history.entities.items():
            if len(entities):
                self._log(owner).add_page(0, history.snapshot(owner))

    def clear(self) -> None:
        clear_logs(self._database, self._prefix)

    def _log(self, owner: Owner) -> RecordLog:
        fields = [[field] if is_number else field for field, is_number in owner]
        return RecordLog(self._database, self._prefix + as_json(fields))
