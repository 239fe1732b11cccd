"""Commits offsets to a consumer group, for lag tools and for the shards' guard. It joins none."""

import logging
import math
import time
from collections.abc import Generator, Mapping
from contextlib import closing, suppress
from typing import Any

from kafka.errors import GroupAuthorizationFailedError, KafkaError
from kafka.protocol.consumer import HeartbeatRequest, OffsetCommitRequest, OffsetFetchRequest
from kafka.protocol.metadata import FindCoordinatorRequest

from streamdet.core.errors import StreamdetError
from streamdet.sources.kafka.client import Address, Client
from streamdet.sources.kafka.topic import CONNECTING, TopicWatch, describe_code
from streamdet.sources.spec import SourceConfig

_PAUSE_SECONDS = 1
_RENEW_SECONDS = 60  # a broker forgets offsets that are not committed again
_GRACE_SECONDS = 5  # for a coordinator that is loading or moving
_CHECK_SECONDS = 12

type Steps[Result] = Generator[None, None, Result]


log = logging.getLogger(__name__)


class Group:
    """Owns the talk with the group's coordinator. Nothing is lost without it, so it only warns."""

    def __init__(self, source: SourceConfig, client: Client, watch: TopicWatch) -> None:
        self._source, self._client, self._watch = source, client, watch
        self._signature = f"shard {source.shard}" if source.shard else ""
        self.problem: str | None = None
        self.is_refused = False
        # How far other shards got with this one's partitions, and which; None until that is known.
        self.handed_over: dict[int, tuple[int, str]] | None = None
        self._offsets: Mapping[int, int] = {}
        self._committed: Mapping[int, int] = {}
        self._due_at = self._renew_at = 0.0
        self._steps = self._run()

    def step(self, offsets: Mapping[int, int]) -> None:
        self._offsets = offsets
        next(self._steps)

    def flush(self, offsets: Mapping[int, int], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while offsets != self._committed and not self.problem and time.monotonic() < deadline:
            self._due_at = 0
            self.step(offsets)
            self._client.wait(0.01)

    def _run(self) -> Steps[None]:
        warned, failing_since = None, math.inf
        while True:
            try:
                coordinator = yield from self._find_coordinator()
                if self._source.shard and self.handed_over is None:
                    yield from self._find_handovers(coordinator)
                while True:
                    if (yield from self._commit_if_due(coordinator)):
                        self.problem, warned, failing_since = None, None, math.inf
                    yield
            except KafkaError as error:
                self._note_fault(error)
            failing_since = min(failing_since, now := time.monotonic())
            if warned != self.problem and (self.is_refused or now - failing_since > _GRACE_SECONDS):
                log.warning("%s", warned := self.problem)
            while time.monotonic() < now + _PAUSE_SECONDS:
                yield

    def probe(self) -> Steps[None]:
        """Do what commits need the right to, but change nothing."""
        try:
            coordinator = yield from self._find_coordinator()
            yield from self._find_handovers(coordinator)
            beat = HeartbeatRequest(group_id=self._source.group, generation_id=-1, member_id="")
            self.problem = None
            with suppress(KafkaError):
                code = (yield from self._ask(coordinator, beat)).error_code
                if code == GroupAuthorizationFailedError.errno:
                    self._note_fault(GroupAuthorizationFailedError())
        except KafkaError as error:
            self._note_fault(error)

    def _note_fault(self, error: KafkaError) -> None:
        self.is_refused = isinstance(error, GroupAuthorizationFailedError)
        cause = error.args[0] if error.args else error
        if self.is_refused:
            cause = (
                'this user needs the ACL READ on it; or set another source.group, or "" for none'
            )
        self.problem = f"cannot commit offsets to the group {self._source.group!r}: {cause}"

    def _ask(self, address: Address, request: Any) -> Steps[Any]:
        return self._client.send(address, "group", request).outcome()

    def _find_coordinator(self) -> Steps[Address]:
        while not self._watch.leaders:
            yield
        request = FindCoordinatorRequest(key=self._source.group, max_version=3)
        reply = yield from self._ask(self._watch.last_answered, request)
        _check(reply.error_code)
        return Address(reply.host, reply.port)

    def _find_handovers(self, coordinator: Address) -> Steps[None]:
        topic = OffsetFetchRequest.OffsetFetchRequestTopic(
            name=self._source.topic, partition_indexes=list(self._watch.leaders)
        )
        request = OffsetFetchRequest(group_id=self._source.group, topics=[topic], max_version=7)
        reply = yield from self._ask(coordinator, request)
        parts = [part for topic in reply.topics for part in topic.partitions]
        _check(reply.error_code, *(part.error_code for part in parts))
        self.handed_over = {
            part.partition_index: (part.committed_offset, part.metadata)
            for part in parts
            if (part.metadata or "").startswith("shard ") and part.metadata != self._signature
        }

    def _commit_if_due(self, coordinator: Address) -> Steps[bool]:
        offsets, now = self._offsets, time.monotonic()
        if not offsets or now < (self._renew_at if offsets == self._committed else self._due_at):
            return False
        topic = OffsetCommitRequest.OffsetCommitRequestTopic
        parts = [
            topic.OffsetCommitRequestPartition(
                partition_index=number, committed_offset=offset, committed_metadata=self._signature
            )
            for number, offset in offsets.items()
            if number in self._watch.leaders
        ]
        topics = [topic(name=self._source.topic, partitions=parts)]
        request = OffsetCommitRequest(
            group_id=self._source.group, member_id="", topics=topics, max_version=8
        )
        reply = yield from self._ask(coordinator, request)
        _check(*(part.error_code for topic in reply.topics for part in topic.partitions))
        self._committed = offsets
        self._due_at, self._renew_at = now + _PAUSE_SECONDS, now + _RENEW_SECONDS
        return True


def check_group(source: SourceConfig) -> None:
    """Raise unless offsets can be committed to `source.group`, where the topic can be read."""
    with closing(Client(source)) as client:
        watch = TopicWatch(source, client)
        group, deadline = Group(source, client, watch), time.monotonic() + _CHECK_SECONDS
        group.problem = CONNECTING
        while group.problem and not group.is_refused and time.monotonic() < deadline:
            for _ in group.probe():
                watch.step(False)
                client.wait(0.1)
                if time.monotonic() > deadline:
                    break
            time.sleep(0.2 if group.problem else 0)
        if group.problem:
            raise StreamdetError(watch.problem or group.problem)


def _check(*codes: int) -> None:
    if GroupAuthorizationFailedError.errno in codes:
        raise GroupAuthorizationFailedError
    if code := next(filter(None, codes), 0):
        raise KafkaError(describe_code(code))
