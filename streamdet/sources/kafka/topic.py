"""Follows a topic's metadata: whether it is there, its id, and who leads each partition."""

import time
from typing import Any, NamedTuple

from kafka.cluster import collect_hosts
from kafka.errors import TopicAuthorizationFailedError, UnknownTopicOrPartitionError, for_code
from kafka.protocol.metadata import MetadataRequest

from streamdet.sources.kafka.client import Address, Client, Request
from streamdet.sources.spec import SourceConfig

CONNECTING = "the broker has not answered yet"
_HEDGE_SECONDS = 1  # after which another broker is asked too
_SOUND_EPOCHS = 9  # the first version whose leader epochs can be trusted


class Leader(NamedTuple):
    address: Address | None
    epoch: int


class TopicWatch:
    """Owns the latest metadata. It asks the broker that last answered, and then the others."""

    def __init__(self, source: SourceConfig, client: Client) -> None:
        self._source, self._client = source, client
        hosts = collect_hosts(client.settings["bootstrap_servers"], randomize=False)
        self._seeds = [Address(host, port) for host, port, _ in hosts]
        self.brokers = list(self._seeds)
        self.leaders: dict[int, Leader] = {}
        self.topic_id: str | None = None
        self.as_of = 0.0  # when what is known was asked for
        self.problem: str | None = CONNECTING
        self.is_missing = False
        self._requests: dict[Address, Request] = {}
        self._failed: set[Address] = set()
        self._asked_at = -float("inf")

    def step(self, is_wanted: bool) -> bool:
        """Take in replies, and ask again if it is time. Return whether there is news."""
        as_of, settings = self.as_of, self._client.settings
        for request in [each for each in self._requests.values() if each.is_done]:
            del self._requests[request.address]
            if request.fault or not request.reply.brokers:
                self._note_failure(request)
            elif request.sent_at > self.as_of:
                self._note_reply(request)
        pause = settings["metadata_max_age_ms"] / 1000
        if self._requests:
            pause = _HEDGE_SECONDS
        elif is_wanted or self.problem or self._failed:
            is_down = self.problem not in (None, CONNECTING)
            pause = settings["reconnect_backoff_max_ms" if is_down else "retry_backoff_ms"] / 1000
        free = [address for address in self.brokers if address not in self._requests]
        if free and (now := time.monotonic()) - self._asked_at >= pause:
            topics = [MetadataRequest.MetadataRequestTopic(name=self._source.topic)]
            question = MetadataRequest(
                topics=topics,
                allow_auto_topic_creation=False,
                include_cluster_authorized_operations=False,
                include_topic_authorized_operations=False,
            )
            self._requests[free[0]] = self._client.send(free[0], "metadata", question)
            self._asked_at = now
        return self.as_of > as_of

    def _note_failure(self, request: Request) -> None:
        self._failed.add(request.address)
        self.brokers.sort(key=lambda address: address == request.address)
        if self._failed >= set(self.brokers):
            self.problem = describe_fault(self._source, request.fault or "it knows no brokers")

    def _note_reply(self, request: Request) -> None:
        reply, name = request.reply, self._source.topic
        nodes = {each.node_id: Address(each.host, each.port) for each in reply.brokers}
        self.brokers = list(dict.fromkeys([request.address, *nodes.values(), *self._seeds]))
        self._failed.clear()
        topic: Any = reply.topics[0]
        self.is_missing = topic.error_code == UnknownTopicOrPartitionError.errno
        if self.is_missing:
            self.problem = f"the topic {name!r} does not exist"
        elif topic.error_code or not topic.partitions:
            self.problem = describe_fault(self._source, describe_code(topic.error_code))
        else:
            self.problem, self.as_of = None, request.sent_at
            self.topic_id = str(topic.topic_id) if topic.topic_id else None
            has_epochs = reply.API_VERSION >= _SOUND_EPOCHS
            self.leaders = {
                each.partition_index: Leader(
                    nodes.get(each.leader_id), each.leader_epoch if has_epochs else -1
                )
                for each in topic.partitions
                if self._source.reads(each.partition_index)
            }
            if not self.leaders:
                count = len(topic.partitions)
                self.problem = f"the topic has only {count} partitions, and none for this shard"


def describe_code(code: int) -> str:
    if code == TopicAuthorizationFailedError.errno:
        return "this user needs the ACL READ on the topic"
    return f"the broker answers {getattr(for_code(code), 'message', None) or code}"


def describe_fault(source: SourceConfig, cause: object) -> str:
    return f"cannot read the topic {source.topic!r} at {source.bootstrap_servers}: {cause}"
