"""Finds and counts one state folder's alerts, in a time that does not grow with their number."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import msgspec

from streamdet.alerts.subjects import Subject
from streamdet.core.batch import DAY
from streamdet.core.events import Alert, Suppressed
from streamdet.detectors.registry import detector_names
from streamdet.state.alert_queue import ALL_GROUPS, PERIODS, STATES, SUPPRESSED, Kind
from streamdet.storage.database import Database, as_json
from streamdet.storage.journal import Journal

EARLIEST, LATEST = -(2**62), 2**62
_MAX_NEW = 1000

type Place = tuple[float | int, ...]  # of an alert in an order: its values of `Search.order`


class Search(NamedTuple):
    """Which alerts are wanted. An entity or a record is given by the keys that it may have."""

    entities: Collection[int] | None = None
    records: Collection[int] | None = None
    group: str | None = None
    detector: str | None = None
    state: str | None = None  # without one, any but "suppressed"
    start: int = EARLIEST
    end: int = LATEST
    by_score: bool = False
    per_record: bool = False  # only the alert with each record's highest score

    @property
    def is_keyed(self) -> bool:
        return self.entities is not None or self.records is not None

    @property
    def order(self) -> tuple[str, ...]:
        return ("score",) * self.by_score + ("time", "sequence", "number")

    @property
    def kinds(self) -> list[int]:
        names = detector_names()
        detectors = [names.index(self.detector)] if self.detector else range(len(names))
        states = [STATES.index(self.state)] if self.state else range(SUPPRESSED)
        only_leads = self.per_record and not self.detector
        return [
            Kind(*each).code for each in product(detectors, states, [True, False][: 2 - only_leads])
        ]


class Hit(NamedTuple):
    event: Alert | Suppressed
    subject: Subject
    state: str


class AlertSearch:
    """Reads the tables of an `AlertQueue`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def count(self, search: Search) -> int:
        return self._counts(search).total()

    def count_after(self, search: Search, number: int) -> int:
        """How many came after an event's number, up to a limit."""
        where, values = _conditions(search, search.kinds)
        newest = f"SELECT * FROM alerts WHERE number > ? ORDER BY number DESC LIMIT {10 * _MAX_NEW}"
        query = f"SELECT min(count(*), {_MAX_NEW}) FROM ({newest}) WHERE {where}"
        return int(self._database.run(query, number, *values)[0][0])

    def places(self, search: Search, before: Place | None, limit: int) -> list[Place]:
        """The first alerts in falling order, from just after the place `before`."""
        found, order = list[Place](), search.order
        selected = f"SELECT {', '.join(order)} FROM alerts {_index(search)}"
        falling = f"ORDER BY {' DESC, '.join(order)} DESC LIMIT {limit:d}"
        for kinds, day in self._scans(search):
            where, values = _conditions(search, kinds, before)
            if day is not None:
                where, values = f"{where} AND day = ?", [*values, day]
                if len(found) == limit:  # most days then have nothing to add
                    where = f"{where} AND (score, time) >= (?, ?)"
                    values += found[-1][:2]
            found += self._database.run(f"{selected} WHERE {where} {falling}", *values)
            found = sorted(found, reverse=True)[:limit]
        return found

    def hits(self, numbers: Sequence[int]) -> dict[int, Hit]:
        return self._hits("number", numbers)

    def hits_of(self, sequences: Sequence[int]) -> dict[int, Hit]:
        """All the alerts of these records, by number."""
        return self._hits("sequence", sequences)

    def _hits(self, column: str, values: Sequence[int]) -> dict[int, Hit]:
        query = (
            "SELECT number, kind, sequence, time, record, entity FROM alerts "
            f"WHERE {column} IN (SELECT value FROM json_each(?))"
        )
        rows = {row[0]: row[1:] for row in self._database.run(query, as_json(values))}
        return {
            number: Hit(
                msgspec.json.decode(entry.body, type=Alert | Suppressed),
                Subject(*rows[number][1:]),
                STATES[Kind.of(rows[number][0]).state],
            )
            for number, entry in Journal(self._database).numbered(list(rows)).items()
        }

    def keys_shown_as(self, column: str, keys: Collection[int]) -> list[int]:
        """The keys of the alerts' records or entities whose masked text has one of these keys."""
        listed = "(SELECT value FROM json_each(?))"
        query = f"SELECT DISTINCT {column} FROM alerts WHERE shown_{column} IN {listed}"
        return [key for (key,) in self._database.run(query, as_json(list(keys)))]

    def by_period(self, search: Search, level: int) -> list[tuple[int, int]]:
        """The start of each of `PERIODS[level]` that has alerts, and their count."""
        size = PERIODS[level]
        periods = self._tally(search, level, search.start // size, -(-search.end // size), "period")
        return [(period * size, count) for period, count in periods]

    def _scans(self, search: Search) -> list[tuple[list[int], int | None]]:
        """The kinds, and any day, of each run of the index that may have such alerts."""
        if search.is_keyed:
            return [(search.kinds, None)]
        if not search.by_score:
            return [([kind], None) for kind, count in self._counts(search).items() if count]
        days = self._tally(search, 1, search.start // DAY, -(-search.end // DAY), "period, kind")
        return [([kind], day) for day, kind, _ in sorted(days, reverse=True)]

    def _counts(self, search: Search) -> Counter[int]:
        """By kind."""
        if search.is_keyed:
            return self._count_rows(search)
        counts = Counter[int]()
        for level, start, end in _whole_periods(search.start, search.end):
            if level < len(PERIODS):
                size = PERIODS[level]
                counts.update(dict(self._tally(search, level, start // size, end // size, "kind")))
            else:
                counts += self._count_rows(search._replace(start=start, end=end, by_score=False))
        return counts

    def _count_rows(self, search: Search) -> Counter[int]:
        where, values = _conditions(search, search.kinds)
        query = f"SELECT kind, count(*) FROM alerts {_index(search)} WHERE {where} GROUP BY kind"
        return Counter(dict(self._database.run(query, *values)))

    def _tally(self, search: Search, level: int, start: int, end: int, by: str) -> list[Any]:
        return self._database.run(
            f"SELECT {by}, sum(count) FROM alert_counts WHERE grp = ? AND level = ? "
            f"AND period >= ? AND period < ? AND +kind IN ({_listed(search.kinds)}) GROUP BY {by}",
            *(ALL_GROUPS if search.group is None else search.group, level, start, end),
        )


def _whole_periods(start: int, end: int, level: int = 0) -> Iterator[tuple[int, int, int]]:
    """Cut a span into runs of ever shorter periods, each with its level, and the bits left over."""
    if start >= end:
        return
    if level == len(PERIODS):
        yield level, start, end
        return
    size = PERIODS[level]
    first = start // size * size if start == EARLIEST else -(-start // size) * size
    last = end // size * size
    if first >= last:
        yield from _whole_periods(start, end, level + 1)
        return
    yield level, first, last
    yield from _whole_periods(start, first, level + 1)
    yield from _whole_periods(last, last if end == LATEST else end, level + 1)


def _index(search: Search) -> str:
    if search.is_keyed:
        return f"INDEXED BY alerts_by_{'entity' if search.records is None else 'record'}"
    order = "score" if search.by_score else "time"
    return f"INDEXED BY alerts_by_{'' if search.group is None else 'group_'}{order}"


def _conditions(
    search: Search, kinds: Collection[int], before: Place | None = None
) -> tuple[str, list[Any]]:
    clauses = [f"kind IN ({_listed(kinds)})", "time >= ?"]
    values: list[Any] = [search.start]
    # With two upper bounds, a scan might begin at the wrong one.
    if not before or search.by_score or before[0] >= search.end:
        clauses, values = [*clauses, "time < ?"], [*values, search.end]
    for column, keys in (("entity", search.entities), ("record", search.records)):
        if keys is not None:
            clauses.append(f"{column} IN ({_listed(keys)})")
    if search.group is not None:
        clauses, values = [*clauses, "grp = ?"], [*values, search.group]
    if before:
        clauses.append(f"({', '.join(search.order)}) < ({', '.join('?' * len(before))})")
    return " AND ".join(clauses), [*values, *(before or ())]


def _listed(numbers: Collection[int]) -> str:
    return ", ".join(f"{number:d}" for number in numbers)
