"""The daemon's Kafka source. It reads on a thread, and ahead while there is a backlog."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import msgspec

from streamdet.core.batch import InputSchema
from streamdet.sources.kafka.decoder import Decoder
from streamdet.sources.kafka.position import Position
from streamdet.sources.kafka.reader import TopicReader
from streamdet.sources.live import Polled
from streamdet.sources.spec import SourceConfig

_READ_SECONDS = 0.1


class KafkaSource:
    """Owns the reader's thread, and the offsets of what has been polled."""

    def __init__(
        self, source: SourceConfig, schema: InputSchema, positions: Mapping[str, Any]
    ) -> None:
        self._prefix = source.position_name("")
        stored = {
            int(name.removeprefix(self._prefix)): msgspec.convert(position, Position)
            for name, position in positions.items()
            if name.startswith(self._prefix)
        }
        self._offsets = {number: each.next for number, each in stored.items()}
        self._reader = TopicReader(source, Decoder(source, schema), stored)
        self._executor = ThreadPoolExecutor(1, "streamdet kafka")
        self._reading: Future[Polled | None] | None = None
        self.health, self.is_behind = self._reader.health, True
        self.committed()

    def poll(self, seconds: float) -> Polled | None:
        reading = self._reading = self._reading or self._read()
        if not wait([reading], seconds).done:
            return None
        polled, self.is_behind = reading.result(), self._reader.is_behind
        self._reading = self._read() if self.is_behind else None
        for name, position in polled.positions.items() if polled else ():
            self._offsets[int(name.removeprefix(self._prefix))] = position.next
        return polled

    def committed(self) -> None:
        self._reader.to_commit = {n: offset for n, offset in self._offsets.items() if offset >= 0}

    def close(self) -> None:
        self._executor.shutdown()
        self._reader.close()

    def _read(self) -> Future[Polled | None]:
        return self._executor.submit(self._reader.read, _READ_SECONDS)
