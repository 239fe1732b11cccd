"""The steps from an empty database to the current format, one for each format version.

A step changes nothing but the database, so that all of them fit in one transaction and a reader
can run them on a copy in memory. A step that has been released is never edited.
"""

import json
import sqlite3
import zlib


def checksum(*values: object) -> int:
    """The CRC-32 of a row's values, as SQL's function `checksum` gives it."""
    total = 0
    for value in values:
        total = zlib.crc32(value if isinstance(value, bytes) else f"{value}\0".encode(), total)
    return total


def _execute(connection: sqlite3.Connection, script: str) -> None:
    for statement in script.split(";"):  # `executescript` would commit
        connection.execute(statement)


def _create_format_1(connection: sqlite3.Connection) -> None:
    script = """
    CREATE TABLE settings (kind TEXT, name TEXT, value TEXT NOT NULL, PRIMARY KEY (kind, name));
    CREATE TABLE pages (
        id INTEGER PRIMARY KEY AUTOINCREMENT, log TEXT NOT NULL, first INTEGER NOT NULL,
        rows INTEGER NOT NULL, checksum INTEGER
    );
    CREATE INDEX pages_by_log ON pages (log, first);
    CREATE TABLE tail (
        id INTEGER PRIMARY KEY, log TEXT NOT NULL, first INTEGER NOT NULL, rows INTEGER NOT NULL,
        checksum INTEGER NOT NULL, page BLOB NOT NULL
    );
    CREATE INDEX tail_by_log ON tail (log, first);
    CREATE TABLE events (
        number INTEGER PRIMARY KEY AUTOINCREMENT, type TEXT NOT NULL, stamp INTEGER NOT NULL,
        key TEXT, body BLOB NOT NULL
    );
    CREATE INDEX events_by_time ON events (type, stamp)
    """
    _execute(connection, script)


def _upgrade_to_format_2(connection: sqlite3.Connection) -> None:
    for row, kind, name, text in connection.execute("SELECT rowid, * FROM settings").fetchall():
        value = json.loads(text)
        if kind == "position" and name.startswith("file:"):
            value["has_rows"] = value["line"] > 1 + bool(value["header"])
        elif kind == "group":
            value["clock"] += [2**63 - 1] * 4  # nothing is known of the times' resolution
        else:
            continue
        connection.execute(
            "UPDATE settings SET value = ? WHERE rowid = ?", [json.dumps(value), row]
        )
    script = """
    ALTER TABLE settings ADD COLUMN checksum INTEGER;
    UPDATE settings SET checksum = checksum(kind, name, value);
    ALTER TABLE events ADD COLUMN resolution INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE events ADD COLUMN checksum INTEGER;
    UPDATE events SET checksum = checksum(type, stamp, key, body, resolution);
    CREATE TABLE set_aside (
        number INTEGER PRIMARY KEY AUTOINCREMENT, sink TEXT NOT NULL, type TEXT NOT NULL,
        stamp INTEGER NOT NULL, key TEXT, body BLOB NOT NULL, resolution INTEGER NOT NULL,
        checksum INTEGER NOT NULL
    );
    CREATE INDEX set_aside_by_sink ON set_aside (sink, number)
    """
    _execute(connection, script)


_STEPS = [_create_format_1, _upgrade_to_format_2]
FORMAT_VERSION = len(_STEPS)


def upgrade(connection: sqlite3.Connection, version: int) -> None:
    """Bring a database of format `version`, or 0 for a new one, up to date in one transaction."""
    connection.create_function("checksum", -1, checksum)
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        for step in _STEPS[version:]:
            step(connection)
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
