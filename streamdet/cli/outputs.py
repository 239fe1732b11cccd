"""Output files that cost a user nothing when a run fails."""

import os
import stat
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Self

from streamdet.core.errors import ConfigError


def check_writable(written: Sequence[Path | str], read: Sequence[Path | str]) -> None:
    """Fail now rather than after a long run, and never write over an input."""
    used = [os.fstat(sys.stdin.fileno()) if path == "-" else os.stat(path) for path in read]
    for path in written:
        with open(path, "ab") as file:
            status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode) and any(os.path.samestat(status, other) for other in used):
            raise ConfigError(f"{path} is already in use by this run; write to another file")
        used.append(status)


def stdout_is_piped() -> bool:
    return stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)


class Replacement:
    """A file that keeps its old contents until there is something to write, or the run succeeds."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: IO[bytes] | None = None

    def write(self, data: bytes) -> None:
        self._file = self._file or self._path.open("wb")
        self._file.write(data)

    def flush(self) -> None:
        if self._file:
            self._file.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        if not error:
            self.write(b"")
        if self._file:
            self._file.close()
