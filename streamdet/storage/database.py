"""The state folder: its lock, its format version and its SQLite database."""

import fcntl
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import msgspec

from streamdet.core.errors import ConfigError, StreamdetError

FORMAT_VERSION = 1
_SCHEMA = f"""
BEGIN;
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
CREATE INDEX events_by_time ON events (type, stamp);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class StateInUse(StreamdetError):
    pass


def _lock(folder: Path) -> IO[str]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = (folder / "lock").open("a")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise StateInUse(
            f"the state folder {folder} is in use by another streamdet; stop that one, or give "
            "this one another state.dir"
        ) from None
    return file


class Database:
    """One connection, which threads take in turns."""

    def __init__(self, folder: Path, *, read_only: bool = False) -> None:
        """A reader needs no lock, so it can look while the daemon runs."""
        self.folder, path = folder, folder / "state.db"
        if read_only and not path.is_file():
            raise ConfigError(f"{folder} is not a state folder: it has no state.db")
        self._folder_lock = None if read_only else _lock(folder)
        self._turn = threading.RLock()
        self._after_commit: list[Path] = []
        with self._errors():
            address = f"{path.absolute().as_uri()}?mode={'ro' if read_only else 'rwc'}"
            self._connection = sqlite3.connect(
                address, uri=True, isolation_level=None, check_same_thread=False
            )
            (version,) = self._connection.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                self.close()
                raise StreamdetError(
                    f"{folder} has state format {version}, and this streamdet reads up to "
                    f"{FORMAT_VERSION}; upgrade streamdet"
                )
            if not read_only:
                self._connection.executescript(
                    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                    + _SCHEMA * (not version)
                )

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing, and on disk when it ends."""
        with self._turn, self._errors():
            self._after_commit = []
            self._connection.execute("BEGIN IMMEDIATE")
            with self._connection:
                yield
            for path in self._after_commit:
                path.unlink(missing_ok=True)

    def delete_after_commit(self, path: Path) -> None:
        self._after_commit.append(path)

    def run(self, statement: str, *values: Any) -> list[Any]:
        with self._turn, self._errors():
            return self._connection.execute(statement, values).fetchall()

    def run_many(self, statement: str, rows: list[Any]) -> None:
        with self._turn, self._errors():
            self._connection.executemany(statement, rows)

    def load(self, kind: str) -> dict[str, Any]:
        """The JSON values of one kind, by name."""
        rows = self.run("SELECT name, value FROM settings WHERE kind = ?", kind)
        return {name: msgspec.json.decode(value) for name, value in rows}

    def load_one(self, kind: str, name: str) -> Any:
        rows = self.run("SELECT value FROM settings WHERE kind = ? AND name = ?", kind, name)
        return msgspec.json.decode(rows[0][0]) if rows else None

    def save(self, kind: str, values: Mapping[str, Any]) -> None:
        """None deletes a name."""
        for name, value in values.items():
            if value is None:
                self.run("DELETE FROM settings WHERE kind = ? AND name = ?", kind, name)
            else:
                text = msgspec.json.encode(value).decode()
                self.run("INSERT OR REPLACE INTO settings VALUES (?, ?, ?)", kind, name, text)

    def close(self) -> None:
        with self._turn:
            self._connection.close()
            if self._folder_lock:
                self._folder_lock.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise StreamdetError(
                f"cannot use the state in {self.folder}: {error}; check the disk's free space and "
                "permissions, and start again"
            ) from None
        except sqlite3.DatabaseError as error:
            raise StreamdetError(
                f"{self.folder / 'state.db'} is damaged ({error}); restore the folder from a "
                "backup, or remove it to start afresh"
            ) from None
