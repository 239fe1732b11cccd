"""The committed events, in order, and those that a sink has refused."""

import logging
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from streamdet.core.events import Alert, Emitted, event_type
from streamdet.storage.database import Database, as_json, checksum

_COLUMNS = "type, stamp, key, body, resolution, checksum"

log = logging.getLogger(__name__)


class Entry(NamedTuple):
    type: str
    stream_time: int
    entity: str | None
    body: bytes
    resolution: int = 0  # of stream time, in microseconds; 0 if it is under a second

    @property
    def name(self) -> str:
        """The event's type and id, for a log line."""
        event = msgspec.json.decode(self.body)
        return f"the {self.type} {event.get('id') or 'event'}"


def entries_of(emitted: Sequence[Emitted], entity: str | None, now: float | None) -> list[Entry]:
    """For records without times, the wall clock's `now` stands in for stream time."""
    return [
        Entry(
            event_type(event),
            stream_time if now is None else int(now * 1e6),
            event.record.get(entity) if entity and isinstance(event, Alert) else None,
            msgspec.json.encode(event),
            resolution,
        )
        for _, stream_time, event, resolution in emitted
    ]


class Journal:
    """Owns the table of events. Each sink reads it at a cursor of its own."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def append(self, entries: list[Entry]) -> None:
        statement = f"INSERT INTO events ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?)"
        self._database.run_many(statement, [(*entry, checksum(*entry)) for entry in entries])

    def end(self) -> int:
        """The newest event's number. They count from 1, without gaps."""
        rows = self._database.run("SELECT seq FROM sqlite_sequence WHERE name = 'events'")
        return int(rows[0][0]) if rows else 0

    def read(self, after: int, kinds: Collection[str], most: int) -> tuple[list[Entry], int]:
        """The wanted among the next `most` events, and the number of the last of those."""
        rows = self._select("WHERE number > ? ORDER BY number LIMIT ?", after, most)
        wanted = [entry for entry in _intact(rows).values() if entry.type in kinds]
        return wanted, rows[-1][0] if rows else after

    def containing(self, text: bytes) -> list[bytes]:
        """Return the alerts that contain `text`, suppressed or not."""
        clauses = "WHERE type IN ('alert', 'suppressed') AND instr(body, ?) ORDER BY number"
        return [entry.body for entry in _intact(self._select(clauses, text)).values()]

    def alerts(self) -> dict[int, Entry]:
        return _intact(self._select("WHERE type IN ('alert', 'suppressed') ORDER BY number"))

    def numbered(self, numbers: Sequence[int]) -> dict[int, Entry]:
        clauses = "WHERE number IN (SELECT value FROM json_each(?))"
        return _intact(self._select(clauses, as_json(numbers)))

    def drop_through(self, number: int) -> None:
        """Delete the events up to this one, but for alerts, which go when they leave the queue."""
        if number > (dropped := self._database.load_one("journal", "dropped") or 0):
            self._database.run(
                "DELETE FROM events WHERE number > ? AND number <= ? "
                "AND type NOT IN ('alert', 'suppressed')",
                *(dropped, number),
            )
            self._database.save("journal", {"dropped": number})

    def _select(self, clauses: str, *values: Any) -> list[Any]:
        return self._database.run(f"SELECT number, {_COLUMNS} FROM events {clauses}", *values)


class SetAside:
    """Owns the events that one sink has refused for good, which wait for another try."""

    def __init__(self, database: Database, sink: str) -> None:
        self._database, self._sink = database, sink

    def count(self) -> int:
        query = "SELECT count(*) FROM set_aside WHERE sink = ?"
        return int(self._database.run(query, self._sink)[0][0])

    def end(self) -> int:
        """The highest number that an event has been set aside under."""
        return int(self._database.run("SELECT coalesce(max(number), 0) FROM set_aside")[0][0])

    def add(self, entries: Iterable[Entry]) -> None:
        statement = f"INSERT INTO set_aside (sink, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)"
        rows = [(self._sink, *entry, checksum(*entry)) for entry in entries]
        self._database.run_many(statement, rows)

    def take_over(self, other_sink: str) -> None:
        """Copy the refused events of a sink that this one replaces."""
        self._database.run(
            f"INSERT INTO set_aside (sink, {_COLUMNS}) "
            f"SELECT ?, {_COLUMNS} FROM set_aside WHERE sink = ? ORDER BY number",
            *(self._sink, other_sink),
        )

    def first_in(self, numbers: range) -> tuple[int, list[Entry]] | None:
        """The first of these numbers that is set aside, and its event unless that is damaged."""
        rows = self._database.run(
            f"SELECT number, {_COLUMNS} FROM set_aside "
            "WHERE sink = ? AND number >= ? AND number < ? ORDER BY number LIMIT 1",
            *(self._sink, numbers.start, numbers.stop),
        )
        return (rows[0][0], list(_intact(rows).values())) if rows else None

    def remove(self, number: int) -> None:
        self._database.run("DELETE FROM set_aside WHERE number = ?", number)

    def drop_oldest(self, count: int) -> None:
        self._database.run(
            "DELETE FROM set_aside WHERE number IN "
            "(SELECT number FROM set_aside WHERE sink = ? ORDER BY number LIMIT ?)",
            *(self._sink, count),
        )


def _intact(rows: list[Any]) -> dict[int, Entry]:
    entries = {}
    for number, *values, stored in rows:
        if checksum(*values) == stored:
            entries[number] = Entry(*values)
        else:
            log.error("event %d is damaged in state.db, and is left out; check the disk", number)
    return entries
