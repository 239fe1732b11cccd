"""Reads what a topic holds now, for a replay. It leaves the live group alone."""

import time
from collections.abc import Generator
from contextlib import closing

from msgspec.structs import replace

from streamdet.core.batch import Batch, InputSchema
from streamdet.core.errors import StreamdetError
from streamdet.sources.kafka.decoder import Decoder
from streamdet.sources.kafka.position import LATEST
from streamdet.sources.kafka.reader import TopicReader
from streamdet.sources.spec import SourceConfig, parse_time

_TIMEOUT_SECONDS = 30


class TopicHistory:
    """The messages whose own timestamps lie from `since` up to `until`."""

    def __init__(
        self, source: SourceConfig, schema: InputSchema, since: str | None, until: str | None
    ) -> None:
        if since:
            parse_time("--from", since)
        self._source = replace(source, group=None, shard=None, start=since or "earliest")
        self._until = max(0, parse_time("--until", until) // 1000) if until else LATEST
        self._schema = schema
        self.share_read: float | None = None

    def __iter__(self) -> Generator[Batch]:
        decoder = Decoder(self._source, self._schema)
        with closing(TopicReader(self._source, decoder, {}, self._until)) as reader:
            heard, total = time.monotonic(), 1
            while not reader.is_finished:
                if polled := reader.read(0.1):
                    total = max(total, reader.health.lag)
                    self.share_read = 1 - reader.health.lag / total
                    if polled.batch is not None:
                        yield polled.batch
                    heard = time.monotonic()
                elif reader.refusal and self.share_read is None:
                    raise StreamdetError(reader.refusal)
                elif time.monotonic() - heard > _TIMEOUT_SECONDS:
                    silence = f"the topic {self._source.topic!r} stopped answering"
                    raise StreamdetError(reader.health.problems.get("kafka", silence))
        decoder.field_check.conclude()
