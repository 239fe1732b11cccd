"""Sinks for a replay, which takes events as they come and keeps no journal."""

from collections.abc import Collection, Sequence
from typing import Protocol

import msgspec

from streamdet.core.errors import StreamdetError
from streamdet.core.events import Raised, event_type
from streamdet.sinks.outlet import SendError, open_outlet
from streamdet.sinks.spec import Sink
from streamdet.sinks.storm import Allowance, Rate, fold, storm_entries
from streamdet.storage.journal import Entry, entries_of


class Receiver(Protocol):
    @property
    def kinds(self) -> Collection[str]:
        """The types of event that it takes."""

    def write(self, raised: Sequence[Raised]) -> None: ...


class Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...

    def flush(self) -> None: ...


class JsonLines:
    def __init__(self, file: Writable, kinds: Collection[str]) -> None:
        self.kinds = kinds
        self._file = file
        self._encoder = msgspec.json.Encoder()

    def write(self, raised: Sequence[Raised]) -> None:
        self._file.write(self._encoder.encode_lines([each.event for each in raised]))
        self._file.flush()


class Configured:
    """One of the config's sinks. A failure ends the replay."""

    def __init__(self, sink: Sink, rate: Rate | None, entity: str | None) -> None:
        self.kinds = sink.events
        self._outlet, self._rate, self._entity = open_outlet(sink), rate, entity
        self._used = Allowance()

    def write(self, raised: Sequence[Raised]) -> None:
        sending, self._used = fold(entries_of(raised, self._entity), self._rate, self._used)
        self._send(sending)

    def close(self) -> None:
        self._send(storm_entries(self._used))
        self._outlet.close()

    def _send(self, entries: Sequence[Entry]) -> None:
        try:
            if entries:
                self._outlet.send(entries, {}, lambda mark: None)
        except SendError as error:
            raise StreamdetError(str(error)) from None


def deliver(raised: Sequence[Raised], receivers: Sequence[Receiver]) -> None:
    for receiver in receivers:
        if wanted := [each for each in raised if event_type(each.event) in receiver.kinds]:
            receiver.write(wanted)
