"""Lets the start of a pipe be read twice: once to look at it, and once for good."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

STDIN = "-"


class Pipe(io.RawIOBase):
    def __init__(self, descriptor: int, kept: bytearray, keeping: bool) -> None:
        self._descriptor, self._kept, self._keeping = descriptor, kept, keeping
        self._again = io.BytesIO(kept)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._again.readinto(buffer):
            return count
        count = os.readv(self._descriptor, [buffer])
        if self._keeping:
            self._kept += memoryview(buffer)[:count]
        return count


class Opener:
    """Opens files, and owns what has been read of each pipe."""

    def __init__(self) -> None:
        self._peeking = False
        self._pipes: dict[str, tuple[int, bytearray]] = {}

    @contextmanager
    def peeking(self) -> Iterator[None]:
        """Keep what is read of a pipe meanwhile, so that it can be read again."""
        self._peeking = True
        yield
        self._peeking = False

    def open(self, path: str) -> io.BufferedReader:
        if path != STDIN and (os.path.isfile(path) or os.path.isdir(path)):
            return open(path, "rb")
        if path not in self._pipes:
            # Not sys.stdin itself: a thread that holds its lock at exit aborts the interpreter.
            descriptor = sys.stdin.fileno() if path == STDIN else os.open(path, os.O_RDONLY)
            self._pipes[path] = descriptor, bytearray()
        return io.BufferedReader(Pipe(*self._pipes[path], self._peeking))
