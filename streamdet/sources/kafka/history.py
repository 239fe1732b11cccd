"""Reads what a topic holds now, for a replay. It leaves the live group alone."""

import time
from collections.abc import Generator

from msgspec.structs import replace

from streamdet.core.batch import Batch, InputSchema
from streamdet.core.errors import StreamdetError
from streamdet.sources.kafka.source import KafkaSource
from streamdet.sources.kafka.watch import TopicWatch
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
        self._schema, self._until = schema, parse_time("--until", until) if until else None
        self.share_read: float | None = None

    def __iter__(self) -> Generator[Batch]:
        watch = TopicWatch(self._source)
        watch.refresh()
        if watch.problem:
            raise StreamdetError(watch.problem)
        if self._until is not None:
            watch.end_at(self._until)
        watch.final = True
        watch.close()
        source = KafkaSource(self._source, watch, self._schema, {})
        heard, total = time.monotonic(), 1
        try:
            while not source.caught_up:
                if polled := source.poll(0.1):
                    heard, total = time.monotonic(), max(total, source.health.lag)
                    self.share_read = 1 - source.health.lag / total
                    if polled.batch is not None:
                        yield polled.batch
                elif time.monotonic() - heard > _TIMEOUT_SECONDS:
                    silence = f"the topic {self._source.topic!r} stopped answering"
                    raise StreamdetError(source.health.problems.get("kafka", silence))
        finally:
            source.close()
