"""Finds a state folder's retained records by their entity or their id."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamdet.alerts.subjects import Key
from streamdet.config.schema import Config
from streamdet.core.arrays import Bools, Int32s, Ints
from streamdet.features.keys import id_keys, key_words
from streamdet.state.stored_records import from_pages, with_sequences
from streamdet.storage.database import Database
from streamdet.storage.pages import DamagedState, decode_page, map_page, read_page
from streamdet.storage.record_log import page_path

_KEYS: tuple[Key, ...] = ("entity", "record")
_LAST = 2**62


class Found(NamedTuple):
    group: str
    numbers: Ints  # among the group's records
    rows: pa.RecordBatch  # as pages hold them, with sequences

    def only(self, wanted: Bools) -> Found:
        return (
            self
            if wanted.all()
            else Found(self.group, self.numbers[wanted], self.rows.filter(wanted))
        )


class _Run(NamedTuple):
    """A page or a blob."""

    id: int
    is_blob: bool
    group: str
    first: int
    checksum: int


class _Summary(NamedTuple):
    """Of a run: its least and greatest sequence, and four bytes of each record's keys."""

    low: int
    high: int
    tags: dict[Key, Int32s]


class RecordIndex:
    """Owns eight bytes for each retained record. It reads a page whole only the first time."""

    def __init__(self, config: Config, secret: bytes) -> None:
        self._config, self._secret = config, secret
        self._summaries: dict[_Run, _Summary] = {}

    def find(
        self, database: Database, by: Key, keys: Collection[int], most: int, near: int = _LAST
    ) -> list[Found]:
        """The last records with these keys up to a sequence, and a third as many after it.

        Only 32 bits of each key are compared, so now and then another record is among them.
        """
        self._update(database)
        runs, wanted = self._summaries.items(), np.array(list(keys), np.int64)
        earlier = sorted((-own.high, run) for run, own in runs if own.low <= near)
        later = sorted((own.low, run) for run, own in runs if own.high > near)
        return [
            *self._scan(database, by, wanted, earlier, -1, -near, most),
            *self._scan(database, by, wanted, later, 1, near + 1, most // 3),
        ]

    def _scan(
        self,
        database: Database,
        by: Key,
        wanted: Ints,
        runs: list[tuple[int, _Run]],
        sign: int,
        start: int,
        most: int,
    ) -> Iterator[Found]:
        """The first records by rank, which is `sign` times the sequence, from the rank `start` on.

        Each run comes with its least rank, and they are in that order.
        """
        tags, found, ranks = wanted.astype(np.int32).tolist(), list[Found](), np.empty(0, np.int64)
        for least, run in runs:
            if len(ranks) >= most and np.count_nonzero(ranks < least) >= most:
                break
            own = self._summaries[run].tags[by]
            if len(rows := np.flatnonzero(reduce(or_, (own == tag for tag in tags)))):
                with suppress(DamagedState):  # or it has just been deleted, or moved to a page
                    page = with_sequences(_read(database, run, is_checked=True), run.first)
                    own_ranks = sign * page["sequence"].to_numpy()[rows]
                    rows, own_ranks = rows[own_ranks >= start], own_ranks[own_ranks >= start]
                    found.append(Found(run.group, run.first + rows, page.take(rows)))
                    ranks = np.append(ranks, own_ranks)
        if most and len(ranks):
            last = np.sort(ranks)[:most][-1]
            parts = (each.only(sign * each.rows["sequence"].to_numpy() <= last) for each in found)
            yield from (each for each in parts if len(each.numbers))

    def _update(self, database: Database) -> None:
        query = (
            "SELECT id, {0}, substr(log, 9), first, checksum FROM {1} "
            "WHERE log >= 'records:' AND log < 'records;'"
        )
        rows = database.run(f"{query.format(1, 'tail')} UNION ALL {query.format(0, 'pages')}")
        known, self._summaries = self._summaries, {}
        for run in map(_Run._make, rows):
            with suppress(DamagedState):
                self._summaries[run] = known.get(run) or self._summary(_read(database, run), run)

    def _summary(self, page: pa.RecordBatch, run: _Run) -> _Summary:
        sequences = with_sequences(page, run.first)["sequence"].to_numpy()
        tags = {by: self._keys(page, by).astype(np.int32) for by in _KEYS}
        return _Summary(int(sequences.min()), int(sequences.max()), tags)

    def _keys(self, page: pa.RecordBatch, by: Key) -> Ints:
        config = self._config
        field = config.fields.entity if by == "entity" else config.fields.id
        keys = key_words(page, field or "")
        if by == "entity" or keys.all():
            return keys
        records = from_pages([(0, page)], config, self._secret)  # some go by file and line
        return id_keys(records.batch, field, self._secret) if records else keys


def _read(database: Database, run: _Run, *, is_checked: bool = False) -> pa.RecordBatch:
    if not run.is_blob:
        path = page_path(database, run.id)
        return map_page(path) if is_checked else read_page(path, run.checksum)
    rows = database.run("SELECT page FROM tail WHERE id = ?", run.id)
    return decode_page(rows[0][0] if rows else b"", run.checksum, database.folder)
