"""Produces events to a topic, keyed by entity."""

from collections.abc import Callable, Sequence

from kafka import KafkaProducer
from kafka.errors import KafkaError

from streamdet.core.kafka import connection_faults
from streamdet.sinks.outlet import Mark, Outlet, SendError
from streamdet.sinks.spec import Sink
from streamdet.storage.journal import Entry


class KafkaOutlet(Outlet):
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._producer: KafkaProducer | None = None

    def send(self, entries: Sequence[Entry], mark: Mark, remember: Callable[[Mark], None]) -> Mark:
        topic, timeout = self._sink.topic, self._sink.timeout
        try:
            producer = self._producer = self._producer or KafkaProducer(
                max_block_ms=timeout * 1000, **self._sink.client_options()
            )
            producer.partitions_for(topic)
            sent = [
                producer.send(topic, entry.body, entry.entity and entry.entity.encode())
                for entry in entries
            ]
            # A flush returns normally even when records have expired.
            for future in sent:
                future.get(timeout)
        except KafkaError as error:
            self.close()
            raise SendError(
                f"cannot write to the topic {topic!r}: {connection_faults.explain(error)}"
            ) from None
        return mark

    def check(self) -> None:
        self.send([], {}, lambda mark: None)

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            try:
                producer.close(timeout=0)
            except KafkaError:  # what it still held is sent again from the journal
                producer._sender.force_close()
