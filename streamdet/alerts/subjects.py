"""Which record and entity each alert is about, by keys that hold no card number."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from streamdet.alerts.findings import Flagged
from streamdet.config.schema import Config
from streamdet.core.batch import Batch
from streamdet.features.keys import id_keys

type Key = Literal["entity", "record"]


class Subject(NamedTuple):
    sequence: int  # in the order of the state folder's records
    time: int | None  # the record's own
    record_key: int
    entity_key: int  # 0 for none

    @property
    def record(self) -> tuple[int, int]:
        """What tells it apart. Records from format 1 may share a sequence."""
        return self.sequence, self.record_key

    def key(self, by: Key) -> int:
        return self.entity_key if by == "entity" else self.record_key


def subjects_in(config: Config, batch: Batch, secret: bytes) -> list[Subject]:
    """One for each record. They must have their keys."""
    times, entity, count = batch.times(), config.fields.entity, len(batch)
    columns = (
        batch.sequence().tolist(),
        [None] * count if times is None else times.tolist(),
        id_keys(batch, config.fields.id, secret).tolist(),
        batch.keys(entity)[:, 0].tolist() if entity else [0] * count,
    )
    return list(map(Subject, *columns, strict=True))


def alerted_batches(flagged: Iterable[Flagged]) -> Iterable[tuple[Flagged, Batch]]:
    """Each part that has alerts, and their records in the same order."""
    return ((each, each.only(each.is_new).records.batch) for each in flagged if each.alerts)
