"""Reads alerts and records across the state folders, on connections that no commit waits for."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import batched
from typing import NamedTuple, Self

import pyarrow as pa

from streamdet.alerts.subjects import Key
from streamdet.daemon.engine import Engine
from streamdet.daemon.http.query import Cursor, Query, keys_in
from streamdet.features.keys import hash_texts
from streamdet.state.alert_queue import PERIODS
from streamdet.state.alert_search import AlertSearch, Hit, Search
from streamdet.state.folders import open_folder
from streamdet.storage.database import Database

_MAX_CHARTED_ONE_BY_ONE = 2000
_MAX_DAYS_BY_HOUR = 18


class Folder(NamedTuple):
    number: int  # of its partition
    engine: Engine
    database: Database
    alerts: AlertSearch

    def keys_for(self, by: Key, text: str) -> list[int]:
        """The keys that an entity or an id may have, given as it was addressed, shown or read."""
        texts = _spellings(text) if by == "entity" else [text]
        return [*keys_in(text), *self.keys_masked_as(by, text), *self._hashes(texts)]

    def keys_masked_as(self, by: Key, text: str) -> list[int]:
        return self.alerts.keys_shown_as(by, self._hashes([text])) if "*" in text else []

    def _hashes(self, texts: list[str]) -> list[int]:
        return list(hash_texts(pa.array(texts, pa.string()), self.engine.secret)[:, 0].tolist())

    def search_for(self, query: Query, **changes: object) -> Search:
        entity, record = query["entity"], query["record_id"]
        search = query.search._replace(
            entities=self.keys_for("entity", entity) if entity else None,
            records=self.keys_for("record", record) if record else None,
            **changes,  # type: ignore[arg-type]
        )
        # What is to be reviewed is what can still be given a verdict.
        is_to_review = search.per_record and search.state == "open" and not query["from"]
        start = self.engine.horizon.time if is_to_review else None
        return search if start is None else search._replace(start=start)


class Listed(NamedTuple):
    cursor: Cursor
    folder: Folder
    hit: Hit
    of_record: list[Hit]  # all its record's alerts, if they were asked for


class Review:
    """Owns one request's connections."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        with ExitStack() as stack:
            self.folders = []
            for engine in sorted(engines, key=lambda each: int(each.scope or 0)):
                own = stack.enter_context(
                    closing(open_folder(engine.database.folder, read_only=True))
                )
                self.folders.append(Folder(int(engine.scope or 0), engine, own, AlertSearch(own)))
            self._closing = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._closing.close()

    def count(self, query: Query, **changes: object) -> int:
        return sum(each.alerts.count(each.search_for(query, **changes)) for each in self.folders)

    def listed(
        self, query: Query, limit: int, *, per_record: bool
    ) -> tuple[list[Listed], Cursor | None]:
        """The next alerts, and the cursor for those after them if there are any."""
        cursors, after = list[Cursor](), query.cursor
        for folder in self.folders:
            # Folders number their alerts apart, so the folder decides between equal places.
            before = after and (*after.place[:-1], after.place[-1] + (folder.number < after.folder))
            search = folder.search_for(query, per_record=per_record)
            cursors += (
                Cursor(p, folder.number) for p in folder.alerts.places(search, before, limit + 1)
            )
        cursors = sorted(cursors, reverse=True)[: limit + 1]
        listed = {}
        for folder in self.folders:
            own = {int(c.place[-1]): c for c in cursors[:limit] if c.folder == folder.number}
            sequences = [int(each.place[-2]) for each in own.values()]
            hits = folder.alerts.hits_of(sequences) if per_record else folder.alerts.hits(list(own))
            records = by_record(hits)
            for number in own.keys() & hits.keys():
                hit = hits[number]
                listed[own[number]] = Listed(own[number], folder, hit, records[hit.subject.record])
        following = cursors[limit - 1] if len(cursors) > limit else None
        return [listed[each] for each in cursors if each in listed], following

    def times(self, query: Query) -> tuple[Counter[int], int]:
        """How many alerted records fall at each time, and the period that times are rounded to."""
        times, is_few = (
            Counter[int](),
            self.count(query, per_record=True) <= _MAX_CHARTED_ONE_BY_ONE,
        )
        searches = [(f, f.search_for(query, per_record=True, by_score=False)) for f in self.folders]
        if is_few or query["entity"] or query["record_id"]:
            for folder, search in searches:
                places = folder.alerts.places(search, None, _MAX_CHARTED_ONE_BY_ONE)
                times.update(int(place[0]) for place in places)
            return times, 0
        for level in (1, 2):
            times.clear()
            for folder, search in searches:
                times.update(dict(folder.alerts.by_period(search, level)))
            if len(times) > _MAX_DAYS_BY_HOUR:
                break
        return times, PERIODS[level]


def by_record(hits: dict[int, Hit]) -> dict[tuple[int, int], list[Hit]]:
    """Each record's alerts in the order raised, by its sequence and its key."""
    records: dict[tuple[int, int], list[Hit]] = {}
    for _, hit in sorted(hits.items()):
        records.setdefault(hit.subject.record, []).append(hit)
    return records


def _spellings(text: str) -> list[str]:
    """A card number may be typed otherwise than the records spell it."""
    digits = re.sub("[ -]", "", text)
    if not re.fullmatch("[0-9]{12,19}", digits):
        return [text]
    fours = list(map("".join, batched(digits, 4, strict=False)))
    return list(dict.fromkeys([text, digits, " ".join(fours), "-".join(fours)]))


def masked_spellings(last_four: str) -> Iterator[str]:
    for length in range(12, 20) if re.fullmatch("[0-9]{4}", last_four) else ():
        yield last_four.rjust(length, "*")
