"""The state folder: its lock, its format version and its SQLite database."""

import fcntl
import json
import logging
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import msgspec

from streamdet.core.errors import ConfigError, StreamdetError

# These say that something is in the way, and any other error that the file is damaged.
_OBSTACLES = (
    "FULL",
    "IOERR",
    "CANTOPEN",
    "READONLY",
    "PERM",
    "BUSY",
    "LOCKED",
    "NOMEM",
    "PROTOCOL",
)
_WAL_BYTES = 4 << 20  # that the write-ahead log shrinks back to

log = logging.getLogger(__name__)


Migration = Callable[[sqlite3.Connection], None]


def checksum(*values: object) -> int:
    """The CRC-32 of a row's values. Migrations can call it from SQL."""
    total = 0
    for value in values:
        total = zlib.crc32(value if isinstance(value, bytes) else f"{value}\0".encode(), total)
    return total


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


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
    """Owns the folder's lock and one connection, which threads take in turns."""

    def __init__(
        self, folder: Path, migrations: Sequence[Migration], read_only: bool, upgrade: bool
    ) -> None:
        """A reader needs no lock, so it can look while the daemon runs.

        `migrations` lead from each format to the next. They run on disk, or on a copy in memory
        for a reader and without `upgrade`.
        """
        self.folder, path = folder, folder / "state.db"
        if read_only and not path.is_file():
            raise ConfigError(f"{folder} is not a state folder: it has no state.db")
        if not _has_bytes(path) and (self._has_pages() or _has_bytes(folder / "state.db-wal")):
            raise self._damaged("it is empty or missing, but the folder has other state")
        self._turn, self._format = threading.RLock(), len(migrations)
        self._after_commit: list[Path] = []
        with ExitStack() as stack, self._errors():
            if not read_only:
                stack.enter_context(_lock(folder))
            address = f"{path.absolute().as_uri()}?mode={'ro' if read_only else 'rwc'}"
            self._connection = stack.enter_context(_connect(address))
            version = self._checked_version()
            if not read_only:
                self._check_integrity(version)
                self._connection.executescript(
                    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; "
                    f"PRAGMA journal_size_limit = {_WAL_BYTES}"
                )
            if version < self._format:
                if read_only or (version and not upgrade):
                    on_disk, self._connection = self._connection, stack.enter_context(_connect())
                    on_disk.backup(self._connection)
                elif version:
                    log.info("upgrading %s from format %d to %d", folder, version, self._format)
                self._connection.create_function("checksum", -1, checksum)
                with self.transaction():
                    for migrate in migrations[version:]:
                        migrate(self._connection)
                    self.run(f"PRAGMA user_version = {self._format}")
            self._closing = stack.pop_all()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit all of the block's changes to disk, or none."""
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
        rows = self._settings("WHERE kind = ?", kind)
        return {name: msgspec.json.decode(value) for name, value in rows}

    def names(self, kind: str) -> list[str]:
        return [name for (name,) in self.run("SELECT name FROM settings WHERE kind = ?", kind)]

    def load_one(self, kind: str, name: str) -> Any:
        rows = self._settings("WHERE kind = ? AND name = ?", kind, name)
        return msgspec.json.decode(rows[0][1]) if rows else None

    def load_some(self, kind: str, names: Iterable[str]) -> dict[str, Any]:
        clause = "WHERE kind = ? AND name IN (SELECT value FROM json_each(?))"
        rows = self._settings(clause, kind, as_json(list(names)))
        return {name: msgspec.json.decode(value) for name, value in rows}

    def save(self, kind: str, values: Mapping[str, Any]) -> None:
        """Store JSON values by name. None deletes one."""
        for name, value in values.items():
            if value is None:
                self.run("DELETE FROM settings WHERE kind = ? AND name = ?", kind, name)
            else:
                row = kind, name, as_json(value)
                self.run(
                    "INSERT OR REPLACE INTO settings VALUES (?, ?, ?, ?)", *row, checksum(*row)
                )

    def close(self) -> None:
        with self._turn:
            self._closing.close()

    def _settings(self, clause: str, *values: str) -> list[tuple[str, str]]:
        rows = self.run(f"SELECT kind, name, value, checksum FROM settings {clause}", *values)
        if any(checksum(*row) != stored for *row, stored in rows):
            raise self._damaged("its checkpoint does not match its checksum")
        return [(name, value) for _, name, value, _ in rows]

    def _has_pages(self) -> bool:
        return any(self.folder.glob("pages/*.arrow"))

    def _checked_version(self) -> int:
        ((version,),) = self.run("PRAGMA user_version")
        if version > self._format:
            raise StreamdetError(
                f"{self.folder} has state format {version}, and this streamdet reads up to "
                f"{self._format}; upgrade streamdet"
            )
        if version < 0 or (not version and self._has_pages()):
            raise self._damaged("it holds no state, but the folder has pages")
        return int(version)

    def _check_integrity(self, version: int) -> None:
        """Raise on any damage, before something is written or deleted because of it."""
        if (outcome := self.run("PRAGMA integrity_check(1)")[0][0]) != "ok":
            raise self._damaged(outcome)
        if version == self._format:
            self._settings("")

    def _damaged(self, cause: object) -> StreamdetError:
        return StreamdetError(
            f"{self.folder / 'state.db'} is damaged ({cause}); restore the folder from a backup, "
            "or move it aside to start afresh"
        )

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError, json.JSONDecodeError) as error:
            name = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
            if not name.startswith(_OBSTACLES):
                raise self._damaged(error) from None
            raise StreamdetError(
                f"cannot use the state in {self.folder}: {error}; check the disk's free space and "
                "permissions, and start again"
            ) from None


def _has_bytes(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _connect(address: str = ":memory:") -> closing[sqlite3.Connection]:
    connection = sqlite3.connect(address, uri=True, isolation_level=None, check_same_thread=False)
    connection.text_factory = partial(str, errors="replace")  # checksums then find the damage
    return closing(connection)
