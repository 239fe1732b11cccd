"""Produces events to a topic, keyed by entity."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from kafka import KafkaProducer
from kafka.errors import KafkaError, MessageSizeTooLargeError, RecordListTooLargeError

from streamdet.core.kafka import connection_faults
from streamdet.sinks.base import Mark, SendError, Sent, Sink
from streamdet.sinks.spec import SinkConfig
from streamdet.storage.journal import Entry


class KafkaSink(Sink):
    def __init__(self, config: SinkConfig) -> None:
        self._config = config
        self._producer: KafkaProducer | None = None

    def send(self, entries: Sequence[Entry], mark: Mark, remember: Callable[[Mark], None]) -> Sent:
        topic, timeout = self._config.topic, self._config.timeout
        options = {"max_block_ms": timeout * 1000} | self._config.client_options()
        try:
            producer = self._producer = self._producer or KafkaProducer(
                **{key: options[key] for key in options.keys() & KafkaProducer.DEFAULT_CONFIG}
            )
            producer.partitions_for(topic)
            futures, too_large = {}, set(range(len(entries)))
            for index, entry in enumerate(entries):
                with suppress(MessageSizeTooLargeError):
                    key = entry.entity and entry.entity.encode()
                    futures[index] = producer.send(topic, entry.body, key)
            # A flush returns normally even when records have expired.
            for index, future in futures.items():
                # The client splits a batch that is too large, until the fault is one record's.
                with suppress(MessageSizeTooLargeError, RecordListTooLargeError):
                    future.get(timeout)
                    too_large.remove(index)
        except Exception as error:  # whatever it is, a new producer may help
            self.close()
            raise SendError(
                f"cannot write to the topic {topic!r}: {connection_faults.explain(error)}"
            ) from None
        return Sent(mark, dict.fromkeys(too_large, f"it is too large for the topic {topic!r}"))

    def check(self) -> None:
        self.send([], {}, lambda mark: None)

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            try:
                producer.close(timeout=0)
            except KafkaError:  # what it still held is sent again from the journal
                producer._sender.force_close()
