"""Indexes the journal's alerts for review, and keeps counts of them so that no view has to count.

A row's `kind` stands for its detector, its record's verdict, and whether it leads its record, by
having the highest score. Each index begins with the kind, so any filter is a few short scans.
Scores are indexed within each day, so that a period's highest are found as fast.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import pyarrow as pa

from streamdet.alerts.subjects import Subject
from streamdet.config.schema import Config
from streamdet.core.batch import DAY, SECOND
from streamdet.core.events import Alert, Suppressed, alert_in
from streamdet.core.labels import OPEN, VERDICTS
from streamdet.detectors.registry import detector_names
from streamdet.features.keys import hash_texts
from streamdet.storage.database import Database, as_json

STATES = (*VERDICTS, "suppressed")
SUPPRESSED = STATES.index("suppressed")
PERIODS = (64 * DAY, DAY, 3600 * SECOND)  # by which alerts are counted
ALL_GROUPS = "\0"  # beside each group's own counts


class Kind(NamedTuple):
    detector: int
    state: int
    leads: bool

    @property
    def code(self) -> int:
        return self.detector * 8 + self.state * 2 + self.leads

    @staticmethod
    @cache
    def of(code: int) -> Kind:
        return Kind(code // 8, code % 8 // 2, bool(code % 2))


class Queued(NamedTuple):
    """An alert that is new in the journal."""

    number: int
    event: Alert | Suppressed
    subject: Subject
    time: int


class _Row(NamedTuple):
    number: int
    kind: int
    score: float
    sequence: int
    record: int
    time: int
    group: str | None


class AlertQueue:
    """Owns the tables `alerts` and `alert_counts`. Change them only inside a transaction."""

    def __init__(self, database: Database, config: Config, secret: bytes) -> None:
        self._database, self._entity, self._secret = database, config.fields.entity, secret

    def add(self, queued: Sequence[Queued], verdicts: Mapping[int, int]) -> None:
        """`verdicts`, by sequence, are those that have changed and those of the new alerts."""
        if not queued and not verdicts:
            return
        new = [
            _Row(
                number,
                _first_kind(event),
                *(alert.score, subject.sequence, subject.record_key, time, alert.group),
            )
            for number, event, subject, time in queued
            for alert in [alert_in(event)]
        ]
        self._insert(
            queued, new, self._rank(new, {*verdicts, *(r.sequence for r in new)}, verdicts)
        )

    def forget_verdicts(self) -> None:
        rows = self._rows("SELECT {} FROM alerts")
        given = {row.sequence for row in rows if Kind.of(row.kind).state not in (OPEN, SUPPRESSED)}
        self.add([], dict.fromkeys(given, OPEN))

    def drop(self, through: int, labellable_from: int | None) -> None:
        """Delete the alerts up to an event's number, but for records that can still be labelled."""
        where, values = "number <= ?", [through]
        if labellable_from is not None:
            where, values = "+number <= ? AND sequence < ?", [through, labellable_from]
        if dropped := self._rows(f"DELETE FROM alerts WHERE {where} RETURNING {{}}", *values):
            numbers = [(row.number,) for row in dropped]
            self._database.run_many("DELETE FROM events WHERE number = ?", numbers)
            self._count(dropped, [])
            self._rank([], {row.sequence for row in dropped}, {})  # a record may have lost its lead

    def _rank(
        self, new: list[_Row], sequences: set[int], verdicts: Mapping[int, int]
    ) -> dict[int, int]:
        """Bring these records' stored kinds and the counts up to date, and return all kinds."""
        stored = self._rows(
            "SELECT {} FROM alerts WHERE sequence IN (SELECT value FROM json_each(?))",
            as_json(list(sequences)),
        )
        kinds = _kinds_of([*stored, *new], verdicts)
        changed = [row for row in stored if kinds[row.number] != row.kind]
        self._database.run_many(
            "UPDATE alerts SET kind = ? WHERE number = ?",
            [(kinds[row.number], row.number) for row in changed],
        )
        self._count(changed, [(kinds[r.number], r.time, r.group) for r in (*changed, *new)])
        return kinds

    def _rows(self, statement: str, *values: object) -> list[_Row]:
        columns = "number, kind, score, sequence, record, time, grp"
        return list(map(_Row._make, self._database.run(statement.format(columns), *values)))

    def _insert(self, queued: Sequence[Queued], rows: list[_Row], kinds: Mapping[int, int]) -> None:
        alerts = [alert_in(each.event) for each in queued]
        # A masked text has another key than the text that was read, and is looked up by both.
        shown = [a.record_id for a in alerts] + [a.record.get(self._entity or "") for a in alerts]
        keys = hash_texts(pa.array(shown, pa.string()), self._secret)[:, 0].tolist()
        self._database.run_many(
            "INSERT INTO alerts VALUES (?1, ?8, ?3, ?4, ?5, ?6, ?7, ?9, nullif(?10, ?5), "
            "nullif(?11, ?9), ?12)",
            [
                (*row, kinds[row.number], each.subject.entity_key, record, entity, row.time // DAY)
                for row, each, record, entity in zip(
                    rows, queued, keys, keys[len(rows) :], strict=False
                )
            ],
        )

    def _count(self, gone: Iterable[_Row], come: Iterable[tuple[int, int, str | None]]) -> None:
        hour = PERIODS[-1]
        by_hour = Counter((kind, time // hour, group) for kind, time, group in come)
        by_hour.subtract(Counter((row.kind, row.time // hour, row.group) for row in gone))
        changes = Counter[tuple[str, int, int, int]]()
        for (kind, hours, group), change in by_hour.items():
            for name in [ALL_GROUPS] if group is None else [ALL_GROUPS, group]:
                for level, period in enumerate(PERIODS):
                    changes[name, level, hours * hour // period, kind] += change
        self._database.run_many(
            "INSERT INTO alert_counts VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET count = count + excluded.count",
            [(*key, change) for key, change in changes.items() if change],
        )
        self._database.run_many(
            "DELETE FROM alert_counts WHERE (grp, level, period, kind, count) = (?, ?, ?, ?, 0)",
            [key for key, change in changes.items() if change < 0],
        )


def _first_kind(event: Alert | Suppressed) -> int:
    detector = detector_names().index(alert_in(event).detector)
    return Kind(detector, OPEN if isinstance(event, Alert) else SUPPRESSED, False).code


def _kinds_of(rows: Iterable[_Row], verdicts: Mapping[int, int]) -> dict[int, int]:
    """Each row's kind, by its number. Stored rows come first, and bring their record's verdict."""
    kinds, by_record = {}, defaultdict[tuple[int, int, bool], list[_Row]](list)
    for row in rows:
        by_record[row.sequence, row.record, Kind.of(row.kind).state == SUPPRESSED].append(row)
    for (sequence, _, is_suppressed), own in by_record.items():
        state = SUPPRESSED if is_suppressed else verdicts.get(sequence, Kind.of(own[0].kind).state)
        lead = max(own, key=lambda row: (row.score, -row.number)) if own[1:] else own[0]
        for row in own:
            kinds[row.number] = Kind(Kind.of(row.kind).detector, state, row is lead).code
    return kinds
