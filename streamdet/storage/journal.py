"""The committed events, in order. Each sink reads them at its own cursor."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec

from streamdet.core.events import Alert, Raised, event_type
from streamdet.storage.database import Database


class Entry(NamedTuple):
    type: str
    stamp: int  # stream time
    entity: str | None
    body: bytes


def entries_of(raised: Sequence[Raised], entity: str | None) -> list[Entry]:
    return [
        Entry(
            event_type(event),
            stamp,
            event.record.get(entity) if entity and isinstance(event, Alert) else None,
            msgspec.json.encode(event),
        )
        for _, stamp, event, _ in raised
    ]


class Journal:
    def __init__(self, database: Database) -> None:
        self._database = database

    def append(self, entries: list[Entry]) -> None:
        statement = "INSERT INTO events (type, stamp, key, body) VALUES (?, ?, ?, ?)"
        self._database.run_many(statement, entries)

    def end(self) -> int:
        """The newest event's number. They count from 1, without gaps."""
        rows = self._database.run("SELECT seq FROM sqlite_sequence WHERE name = 'events'")
        return int(rows[0][0]) if rows else 0

    def read(self, after: int, kinds: Collection[str], most: int) -> tuple[list[Entry], int]:
        """The wanted among the next `most` events, and the number of the last of those."""
        rows = self._database.run(
            "SELECT number, type, stamp, key, body FROM events WHERE number > ? "
            "ORDER BY number LIMIT ?",
            *(after, most),
        )
        return [Entry(*row[1:]) for row in rows if row[1] in kinds], rows[-1][0] if rows else after

    def containing(self, text: bytes) -> list[bytes]:
        """The alerts that do, suppressed or not."""
        query = (
            "SELECT body FROM events WHERE type IN ('alert', 'suppressed') AND instr(body, ?) "
            "ORDER BY number"
        )
        return [body for (body,) in self._database.run(query, text)]

    def latest(self, text: str, most: int) -> list[Entry]:
        """The newest alerts, suppressed or not, that have this text in any letter case."""
        query = (
            "SELECT type, stamp, key, body FROM events NOT INDEXED WHERE type IN ('alert', "
            "'suppressed') AND CAST(body AS TEXT) GLOB ? ORDER BY number DESC LIMIT ?"
        )
        # SQLite knows the cases of ASCII alone.
        cases = (f"[{c}{c.swapcase()}]" if c.isalpha() or c in "*?[" else c for c in text)
        return list(map(Entry._make, self._database.run(query, f"*{''.join(cases)}*", most)))

    def alert_stamps(self, most: int) -> list[int]:
        query = "SELECT stamp FROM events WHERE type = 'alert' ORDER BY stamp DESC LIMIT ?"
        return [stamp for (stamp,) in self._database.run(query, most)]

    def drop_through(self, number: int) -> None:
        self._database.run("DELETE FROM events WHERE number <= ?", number)
