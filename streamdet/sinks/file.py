"""Appends each event to a file exactly once, even where other partitions' events go there too.

The mark says where the next send begins, or began just before a crash. Lines that are found there
are not written again. If the rest has to go elsewhere, the mark also counts those.
"""

import fcntl
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from streamdet.sinks.outlet import Mark, Outlet, json_lines
from streamdet.storage.journal import Entry
from streamdet.storage.pages import sync_folder


class FileOutlet(Outlet):
    def __init__(self, path: str) -> None:
        self._path = Path(path)

    def send(self, entries: Sequence[Entry], mark: Mark, remember: Callable[[Mark], None]) -> Mark:
        done = mark.get("done", 0)
        data = json_lines(entries[done:])
        # Opened for each send, so that the file can be rotated at any time.
        with self._path.open("a+b") as file:
            descriptor = file.fileno()
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            size, start = os.fstat(descriptor).st_size, mark.get("size", -1)
            written = os.pread(descriptor, len(data), start) if 0 <= start <= size else None
            if written is None or not data.startswith(written):
                for entry, line in zip(entries[done:], (written or b"").split(b"\n"), strict=False):
                    if entry.body != line:
                        break
                    done += 1
                if size and os.pread(descriptor, 1, size - 1) != b"\n":
                    size += os.write(descriptor, b"\n")
                sync_folder(self._path.parent)
                start, written, data = size, b"", json_lines(entries[done:])
                remember({"size": start, "done": done})
            file.write(data[len(written) :])
            file.flush()
            os.fsync(descriptor)
        return {"size": start + len(data)}

    def check(self) -> None:
        self._path.open("ab").close()
