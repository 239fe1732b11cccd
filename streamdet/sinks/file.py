"""Appends each event to a file exactly once.

The mark is the file's size after the last saved send. Whatever lies beyond it was written just
before a crash, and if it is how the next send begins, it is not written again.
"""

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
        data = json_lines(entries)
        # Opened for each send, so that the file can be rotated at any time.
        with self._path.open("a+b") as file:
            descriptor = file.fileno()
            size, start = os.fstat(descriptor).st_size, mark.get("size", -1)
            written = os.pread(descriptor, len(data), start) if 0 <= start <= size else None
            if written is None or not data.startswith(written):
                if size and os.pread(descriptor, 1, size - 1) != b"\n":
                    size += os.write(descriptor, b"\n")
                sync_folder(self._path.parent)
                start, written = size, b""
                remember({"size": start})
            file.write(data[len(written) :])
            file.flush()
            os.fsync(descriptor)
        return {"size": start + len(data)}

    def check(self) -> None:
        self._path.open("ab").close()
