"""Where a sink's events leave the process."""

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from streamdet.storage.journal import Entry

Mark = dict[str, Any]  # what a sink must remember between sends, as JSON


class SendError(Exception):
    """Sending failed, and is worth another try. The message holds no secret."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Sent(NamedTuple):
    mark: Mark  # to save with the new cursor
    refused: Mapping[int, str] = frozendict()  # why, by the entry's index


class Sink:
    batch_size = 1000

    def send(self, entries: Sequence[Entry], mark: Mark, remember: Callable[[Mark], None]) -> Sent:
        """Deliver every entry that the receiver does not refuse for good, or raise."""
        raise NotImplementedError

    def check(self) -> None:
        """Raise if a send would fail, as far as can be told without one."""

    def close(self) -> None:
        pass


def json_lines(entries: Sequence[Entry]) -> bytes:
    return b"".join(entry.body + b"\n" for entry in entries)


class StdoutSink(Sink):
    _turn = threading.Lock()  # each partition has a sink of its own

    def send(self, entries: Sequence[Entry], mark: Mark, remember: Callable[[Mark], None]) -> Sent:
        with self._turn, open(sys.stdout.fileno(), "wb", closefd=False) as stream:
            stream.write(json_lines(entries))
        return Sent(mark)
