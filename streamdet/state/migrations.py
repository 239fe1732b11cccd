"""The steps from an empty database to the current format, one for each format version.

A step changes nothing but the database, so that all of them fit in one transaction and a reader
can run them on a copy in memory. A step that has been released is never edited.
"""

import json
import sqlite3
from typing import Any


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


def _group_in_format_2(group: dict[str, Any]) -> dict[str, Any]:
    state = {key: group[key] for key in ("arrived", "primed", "alerts", "warmup")}
    state["clock"] = group["clock"] + [2**63 - 1] * 4  # nothing is known of the times' resolution
    window = state["window"] = group["judging"]
    if window:
        window["calibration"] = group["learnt"] | {"radius": window["radius"]}
        window["undelayed_start"], window["last_event"] = window["lof_start"], window["last_slide"]
        for slide in window["lof_waiting"]:
            slide["undelayed_start"], slide["arrivals"] = slide["start"], slide["end"]
            slide["stream_time"] = slide["stamp"]
            slide["cause"] = [0, slide["stamp"] - 2**62, slide["stamp"]]
        window["waiting"] = [["lof", slide] for slide in window["lof_waiting"]]
    return {"schema": group["meaning"], "snapshot_at": group["history_at"], "state": state}


def _upgrade_to_format_2(connection: sqlite3.Connection) -> None:
    rows = connection.execute("SELECT kind, name, value FROM settings")
    old, new = {(kind, name): json.loads(text) for kind, name, text in rows}, {}
    for (kind, name), value in old.items():
        if kind == "position" and name.startswith("file:"):
            value["has_rows"] = value["line"] > 1 + bool(value["header"])
        elif kind == "counts":
            by_lof = value.pop("lof_alerts")
            value["by_detector"] = {"distance": value["alerts"] - by_lof, "lof": by_lof}
        elif kind == "group":
            if judging := value["judging"]:
                outliers = old.get(("outliers", name))
                new["detectors", name] = {"distance": outliers, "lof": judging["lof_alerted"]}
            value = _group_in_format_2(value)
        if kind != "outliers":
            new[kind, name] = value
    if groups := {name: value for (kind, name), value in new.items() if kind == "group"}:
        new["scope", ""] = {
            "clock": max(each["state"]["clock"] for each in groups.values()),
            "sequence": 0,
        }
        # Histories now span groups. A lone group's is kept; those of several are computed again.
        snapshot = new["snapshot", ""] = {"sequence": -1}
        if len(groups) == 1:
            ((name, group),) = groups.items()
            snapshot |= {"group": name, "records": {name: group["snapshot_at"]}}
    connection.execute("DELETE FROM settings")
    values = [(*key, json.dumps(value)) for key, value in new.items()]
    connection.executemany("INSERT INTO settings VALUES (?, ?, ?)", values)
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
    CREATE INDEX set_aside_by_sink ON set_aside (sink, number);
    DROP INDEX events_by_time;
    CREATE TABLE alerts (
        number INTEGER PRIMARY KEY, kind INTEGER NOT NULL, score REAL NOT NULL,
        sequence INTEGER NOT NULL, record INTEGER NOT NULL, time INTEGER NOT NULL, grp TEXT,
        entity INTEGER NOT NULL, shown_record INTEGER, shown_entity INTEGER, day INTEGER NOT NULL
    );
    CREATE INDEX alerts_by_time ON alerts (kind, time, sequence);
    CREATE INDEX alerts_by_score ON alerts (kind, day, score, time, sequence);
    CREATE INDEX alerts_by_group_time ON alerts (grp, kind, time, sequence) WHERE grp NOT NULL;
    CREATE INDEX alerts_by_group_score ON alerts (grp, kind, day, score, time, sequence)
        WHERE grp NOT NULL;
    CREATE INDEX alerts_by_sequence ON alerts (sequence);
    CREATE INDEX alerts_by_record ON alerts (record);
    CREATE INDEX alerts_by_entity ON alerts (entity, kind, time, sequence);
    CREATE INDEX alerts_by_shown_record ON alerts (shown_record) WHERE shown_record NOT NULL;
    CREATE INDEX alerts_by_shown_entity ON alerts (shown_entity) WHERE shown_entity NOT NULL;
    CREATE TABLE alert_counts (
        grp TEXT, level INTEGER, period INTEGER, kind INTEGER, count INTEGER NOT NULL,
        PRIMARY KEY (grp, level, period, kind)
    ) WITHOUT ROWID;
    INSERT INTO settings SELECT 'journal', 'unqueued', 'true',
        checksum('journal', 'unqueued', 'true') FROM events LIMIT 1
    """
    _execute(connection, script)


MIGRATIONS = (_create_format_1, _upgrade_to_format_2)
FORMAT_VERSION = len(MIGRATIONS)
