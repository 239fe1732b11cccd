"""Writes events as JSON Lines."""

from collections.abc import Collection, Sequence
from typing import IO, Protocol

import msgspec

from streamdet.core.events import Event, event_type


class Sink(Protocol):
    @property
    def kinds(self) -> Collection[str]:
        """The types of event that it takes."""

    def write(self, events: Sequence[Event]) -> None: ...


class JsonLinesSink:
    def __init__(self, file: IO[bytes], kinds: Collection[str]) -> None:
        self.kinds = kinds
        self._file = file
        self._encoder = msgspec.json.Encoder()

    def write(self, events: Sequence[Event]) -> None:
        self._file.write(self._encoder.encode_lines(events))
        self._file.flush()


def deliver(events: Sequence[Event], sinks: Sequence[Sink]) -> None:
    for sink in sinks:
        if wanted := [event for event in events if event_type(event) in sink.kinds]:
            sink.write(wanted)
