"""What is asked of a topic besides its records: whether it is there, and where it ends."""

import logging
from typing import Any

from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError, KafkaTimeoutError, UnknownTopicOrPartitionError

from streamdet.core.errors import StreamdetError
from streamdet.core.kafka import connection_faults
from streamdet.sources.spec import SourceConfig

TIMEOUT_MS = 3000
CONNECTING = "the broker has not answered yet"

log = logging.getLogger(__name__)


def open_consumer(source: SourceConfig, group: str | None = None) -> KafkaConsumer:
    return KafkaConsumer(
        group_id=group,
        enable_auto_commit=False,
        auto_offset_reset="none",
        isolation_level="read_committed",
        fetch_max_wait_ms=100,
        **source.client_options(),
    )


def offsets_at(client: KafkaConsumer, moment: int, ends: dict[Any, int]) -> dict[Any, int]:
    """Each partition's first offset stamped at or after `moment`, or else its end."""
    found = client.offsets_for_times(dict.fromkeys(ends, max(0, moment // 1000)), TIMEOUT_MS)
    return {key: min(end, found[key].offset) if found[key] else end for key, end in ends.items()}


def describe_fault(source: SourceConfig, error: Exception) -> str:
    if isinstance(error, StreamdetError):
        return str(error)
    cause = connection_faults.explain(error)
    return f"cannot read the topic {source.topic!r} at {source.bootstrap_servers}: {cause}"


class TopicWatch:
    """Asks for the partitions' ends and commits offsets, on a connection of its own.

    To a consumer, an outage looks like an idle topic; and a commit would wait behind its fetch.
    """

    def __init__(self, source: SourceConfig) -> None:
        self._source = source
        self._client: KafkaConsumer | None = None
        self.ends: dict[int, int] = {}
        self.problem: str | None = CONNECTING
        self.outages = 0
        self.was_missing = False
        self.final = False  # nothing past the ends is wanted
        self.to_commit: dict[int, int] = {}
        self.handed_over: dict[int, tuple[int, str]] = {}  # how far another shard got, and which
        self._committed: dict[int, int] = {}
        self._signature = f"shard {source.shard}" if source.shard else ""

    def refresh(self) -> None:
        try:
            client = self._client or self._connect()
            client.end_offsets(list(client.assignment()), TIMEOUT_MS)
            numbers = client.partitions_for_topic(self._source.topic)
            partitions = [
                TopicPartition(self._source.topic, number)
                for number in numbers
                if self._source.reads(number)
            ]
            if not partitions:
                raise StreamdetError(
                    f"the topic has only {len(numbers)} partitions, and none for this shard"
                )
            if self._source.shard and self._source.group and not self.ends:
                self._find_handovers(client, partitions)
            ends = client.end_offsets(partitions, TIMEOUT_MS)
            self.ends = {partition.partition: end for partition, end in ends.items()}
            self.problem = None
        except Exception as error:  # whatever it is, connecting again may help
            self.outages += 1
            self.problem = describe_fault(self._source, error)
            self.close()

    def _connect(self) -> KafkaConsumer:
        """A client that follows the topic. Asking it for an unknown topic would have no timeout."""
        connection_faults.latest = None
        client = self._client = open_consumer(self._source, self._source.group)
        first = [TopicPartition(self._source.topic, 0)]
        client.assign(first)
        try:
            client.end_offsets(first, TIMEOUT_MS)
        except KafkaTimeoutError, UnknownTopicOrPartitionError:
            if connection_faults.latest:
                raise
            self.was_missing = True
            raise StreamdetError(
                f"the topic {self._source.topic!r} does not exist, or is not available"
            ) from None
        return client

    def _find_handovers(self, client: KafkaConsumer, partitions: list[TopicPartition]) -> None:
        for partition in partitions:
            commit = client.committed(partition, metadata=True, timeout_ms=TIMEOUT_MS)
            if (
                commit
                and commit.metadata.startswith("shard ")
                and commit.metadata != self._signature
            ):
                self.handed_over[partition.partition] = commit.offset, commit.metadata

    def end_at(self, moment: int) -> None:
        """Lower the ends to the first messages stamped at or after `moment`."""
        ends = {
            TopicPartition(self._source.topic, number): end for number, end in self.ends.items()
        }
        self.ends = {
            key.partition: end for key, end in offsets_at(self._client, moment, ends).items()
        }

    def commit(self) -> None:
        """Commit offsets to the group. Nothing is lost without them, so a failure only warns."""
        offsets = self.to_commit
        if self._client and self._source.group and offsets != self._committed:
            self._committed = offsets
            try:
                self._client.commit(
                    {
                        TopicPartition(self._source.topic, number): OffsetAndMetadata(
                            offset, self._signature, -1
                        )
                        for number, offset in offsets.items()
                    },
                    TIMEOUT_MS,
                )
            except KafkaError as error:
                log.warning("could not commit offsets to %r: %s", self._source.group, error)

    def close(self) -> None:
        if self._client:
            self._client.close(timeout_ms=TIMEOUT_MS)
        self._client, self._committed = None, {}
