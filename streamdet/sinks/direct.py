"""Sinks for a replay, which takes events as they come and keeps no journal."""

import logging
import time
from collections.abc import Collection, Sequence
from itertools import batched
from typing import Protocol

import msgspec

from streamdet.core.errors import StreamdetError
from streamdet.core.events import Emitted, event_type
from streamdet.sinks.base import SendError
from streamdet.sinks.factory import open_sink
from streamdet.sinks.spec import SinkConfig
from streamdet.sinks.storm import Allowance, Rate, fold, storm_entries
from streamdet.storage.journal import Entry, entries_of

_ENCODER = msgspec.json.Encoder()

log = logging.getLogger(__name__)


class Receiver(Protocol):
    @property
    def kinds(self) -> Collection[str]:
        """The types of event that it takes."""

    def write(self, emitted: Sequence[Emitted]) -> None: ...


class Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...

    def flush(self) -> None: ...


class JsonLines:
    def __init__(self, file: Writable, kinds: Collection[str]) -> None:
        self.kinds, self._file = kinds, file

    def write(self, emitted: Sequence[Emitted]) -> None:
        for part in batched(emitted, 10_000, strict=False):  # a bad file has millions of rejects
            self._file.write(_ENCODER.encode_lines(each.event for each in part))
        self._file.flush()


class Configured:
    """One of the config's sinks. A failure ends the replay; an event that is refused does not."""

    def __init__(
        self, sink: SinkConfig, rate: Rate | None, entity: str | None, timed: bool
    ) -> None:
        self.kinds, self.refused = sink.events, 0
        self._sink, self._rate, self._entity = open_sink(sink), rate, entity
        self._used, self._timed = Allowance(), timed

    def write(self, emitted: Sequence[Emitted]) -> None:
        entries = entries_of(emitted, self._entity, None if self._timed else time.time())
        sending, self._used = fold(entries, self._rate, self._used)
        self._send(sending)

    def close(self) -> None:
        self._send(storm_entries(self._used))
        self._sink.close()

    def _send(self, entries: Sequence[Entry]) -> None:
        try:
            refused = self._sink.send(entries, {}, lambda mark: None).refused if entries else {}
        except SendError as error:
            raise StreamdetError(str(error)) from None
        for index, why in refused.items():
            log.error("%s was refused: %s", entries[index].name, why)
        self.refused += len(refused)


def deliver(emitted: Sequence[Emitted], receivers: Sequence[Receiver]) -> None:
    for receiver in receivers:
        if wanted := [each for each in emitted if event_type(each.event) in receiver.kinds]:
            receiver.write(wanted)
