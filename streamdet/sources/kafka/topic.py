"""Follows a topic's metadata: whether it is there, its id, and who leads each partition."""

import time
from typing import Any, NamedTuple

from kafka.cluster import collect_hosts
from kafka.errors import TopicAuthorizationFailedError, UnknownTopicOrPartitionError, for_code
from kafka.protocol.metadata import MetadataRequest

from streamdet.core.errors import ConfigError
from streamdet.sources.kafka.client import Address, Client, Request
from streamdet.sources.spec import SourceConfig

CONNECTING = "the broker has not answered yet"
STALE_SECONDS = 60  # after which an earlier epoch is believed, as of a cluster that was restored
_HEDGE_SECONDS = 1  # after which another broker is asked too
_SOUND_EPOCHS = 9  # the first version whose leader epochs can be trusted


class Leader(NamedTuple):
    address: Address | None
    epoch: int


class TopicWatch:
    """Owns the latest metadata. It asks the brokers in turn, since any may be cut off and stale."""

    def __init__(self, source: SourceConfig, client: Client) -> None:
        self._source, self._client = source, client
        try:
            hosts = collect_hosts(client.settings["bootstrap_servers"], randomize=False)
        except ValueError:
            client.close()
            raise ConfigError('write bootstrap_servers as "host:port,host:port"') from None
        self._seeds = [Address(host, port) for host, port, _ in hosts]
        self._brokers, self.last_answered = list(self._seeds), self._seeds[0]
        self._former_ids: set[str] = set()
        self._confirmed_at: dict[int, float] = {}  # when each leader was last named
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
        if any(each.sent_at >= self._asked_at for each in self._requests.values()):
            pause = _HEDGE_SECONDS
        elif is_wanted or self.problem or self._failed:
            is_down = self.problem not in (None, CONNECTING)
            pause = settings["reconnect_backoff_max_ms" if is_down else "retry_backoff_ms"] / 1000
        free = [address for address in self._brokers if address not in self._requests]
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
            self._brokers.sort(key=lambda address: address == free[0])
        return self.as_of > as_of

    def _note_failure(self, request: Request) -> None:
        self._failed.add(request.address)
        if self._failed >= set(self._brokers):
            self.problem = describe_fault(self._source, request.fault or "it knows no brokers")

    def _note_reply(self, request: Request) -> None:
        reply, name = request.reply, self._source.topic
        nodes = {each.node_id: Address(each.host, each.port) for each in reply.brokers}
        known = dict.fromkeys([*nodes.values(), *self._seeds])
        self._brokers = [
            *(known.keys() - self._brokers),
            *filter(known.__contains__, self._brokers),
        ]
        self.last_answered = request.address
        self._failed.clear()
        topic: Any = reply.topics[0]
        self.is_missing = topic.error_code == UnknownTopicOrPartitionError.errno
        if self.is_missing:
            self.problem = f"the topic {name!r} does not exist"
        elif topic.error_code or not topic.partitions:
            self.problem = describe_fault(self._source, describe_code(topic.error_code))
        elif str(topic.topic_id) not in self._former_ids:
            self.problem, self.as_of = None, request.sent_at
            has_epochs = reply.API_VERSION >= _SOUND_EPOCHS
            named = {
                each.partition_index: Leader(
                    nodes.get(each.leader_id), each.leader_epoch if has_epochs else -1
                )
                for each in topic.partitions
                if self._source.reads(each.partition_index)
            }
            self._note_leaders(named, str(topic.topic_id) if topic.topic_id else None)
            if not self.leaders:
                count = len(topic.partitions)
                self.problem = f"the topic has only {count} partitions, and none for this shard"

    def _note_leaders(self, named: dict[int, Leader], topic_id: str | None) -> None:
        """An earlier epoch is stale, unless no broker has named the later one for a long time."""
        if self.topic_id and topic_id != self.topic_id:
            self._former_ids.add(self.topic_id)
        known = self.leaders if topic_id and topic_id == self.topic_id else {}
        self.topic_id, leaders = topic_id, dict(known)
        for number, leader in named.items():
            is_stale = number in known and leader.epoch < known[number].epoch
            if not is_stale or self.as_of - self._confirmed_at[number] > STALE_SECONDS:
                leaders[number], self._confirmed_at[number] = leader, self.as_of
        self.leaders = leaders


def describe_code(code: int) -> str:
    if code == TopicAuthorizationFailedError.errno:
        return "this user needs the ACL READ on the topic"
    return f"the broker answers {getattr(for_code(code), 'message', None) or code}"


def describe_fault(source: SourceConfig, cause: object) -> str:
    return f"cannot read the topic {source.topic!r} at {source.bootstrap_servers}: {cause}"
