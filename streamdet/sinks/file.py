"""Appends each event to a file exactly once, even where other partitions' events go there too.

The mark says where the next send begins, or began just before a crash. Lines that are found there,
in the file or in a rotation of it, are not written again. If the rest has to go elsewhere, the mark
also counts those.
"""

import fcntl
import gzip
import os
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from streamdet.sinks.base import Mark, Sent, Sink, json_lines
from streamdet.storage.journal import Entry
from streamdet.storage.pages import sync_folder

_CLOCK_SLACK_SECONDS = 60  # a file server's clock may differ from ours


class FileSink(Sink):
    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._returned: Mark | None = None  # any other mark may be from before a crash

    def send(self, entries: Sequence[Entry], mark: Mark, remember: Callable[[Mark], None]) -> Sent:
        done = mark.get("done", 0)
        data = json_lines(entries[done:])
        # Opened for each send, so that the file can be rotated at any time.
        with self._path.open("a+b") as file:
            descriptor = file.fileno()
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            status, start = os.fstat(descriptor), mark.get("size", -1)
            size, where = status.st_size, {"inode": status.st_ino, "time": time.time()}
            written = os.pread(descriptor, len(data), start) if 0 <= start <= size else b""
            found = _lines_found(entries[done:], written)
            is_same_file = size >= max(start, 1) and mark.get("inode") == status.st_ino
            if mark and mark != self._returned and not found and not is_same_file:
                rotated = self._rotations_at(mark, len(data))
                found = max((_lines_found(entries[done:], each) for each in rotated), default=0)
                start = -1 if found else start
            self._returned = None
            goes_on = 0 <= start <= size and data.startswith(written) and (written or is_same_file)
            if not goes_on:
                done += found
                if size and os.pread(descriptor, 1, size - 1) != b"\n":
                    size += os.write(descriptor, b"\n")
                sync_folder(self._path.parent)
                start, written, data = size, b"", json_lines(entries[done:])
                remember({"size": start, "done": done, **where})
            file.write(data[len(written) :])
            file.flush()
            os.fsync(descriptor)
        self._returned = {"size": start + len(data), **where}
        return Sent(self._returned)

    def check(self) -> None:
        self._path.open("ab").close()

    def _rotations_at(self, mark: Mark, length: int) -> Iterator[bytes]:
        """What stands at the mark in each file that this one may have been moved or copied to."""
        folder, stem = self._path.parent, self._path.name.partition(".")[0]
        for path in [*folder.iterdir(), *folder.glob("*/*")]:
            with suppress(OSError, EOFError, zlib.error):
                status = path.stat()
                is_related = path.name.startswith(stem) or status.st_ino == mark.get("inode")
                is_recent = status.st_mtime > mark.get("time", 0) - _CLOCK_SLACK_SECONDS
                if is_related and is_recent and path.is_file():
                    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
                        file.seek(mark["size"])
                        yield file.read(length)


def _lines_found(entries: Sequence[Entry], written: bytes) -> int:
    """How many of the first entries stand whole at the start of `written`."""
    found = 0
    for entry, line in zip(entries, written.split(b"\n"), strict=False):
        if entry.body != line:
            break
        found += 1
    return found
