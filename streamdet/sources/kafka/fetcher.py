"""Keeps one request under way to each broker that leads a partition, and deals out the replies."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from kafka.errors import (
    IncompatibleBrokerVersion,
    KafkaTimeoutError,
    OffsetOutOfRangeError,
    RequestTimedOutError,
)
from kafka.protocol.consumer import FetchRequest, ListOffsetsRequest, OffsetForLeaderEpochRequest

from streamdet.sources.kafka.client import Address, Client, Request
from streamdet.sources.kafka.partition import Partition, Question
from streamdet.sources.kafka.record_batches import RecordBatches
from streamdet.sources.kafka.topic import describe_code

_READ_COMMITTED, _CONSUMER = 1, -1
_REST_SHARE, _MAX_REST_MS = 0.25, 20  # between fetches, of the time since the last message
_SILENCE_SECONDS = 5  # after which a broker is said not to answer
_SILENT = " does not answer"
_GRACE_SECONDS = 2  # for a fault, since a healthy cluster moves leaders too


class _Asked(NamedTuple):
    request: Request
    question: Question | None  # None for a fetch
    partitions: dict[int, tuple[Partition, int]]  # each with its attempt

    @property
    def current(self) -> dict[int, Partition]:
        return {
            n: each for n, (each, attempt) in self.partitions.items() if each.attempt == attempt
        }


class Fetcher:
    """Owns the requests to the leaders."""

    def __init__(self, topic: str, client: Client) -> None:
        self._topic, self._client = topic, client
        self._asked: dict[Address, _Asked] = {}
        self._fetched_at = defaultdict[Address, float](float)

    @property
    def has_replies(self) -> bool:
        return any(each.request.is_done for each in self._asked.values())

    def send(self, partitions: Collection[Partition], behind: Collection[int], wait: bool) -> float:
        """Return the seconds until a request that was put off is due.

        With `wait`, also ask for the next messages of leaders that have no backlog.
        """
        pause = math.inf
        by_leader = defaultdict[Address, list[Partition]](list)
        # A broker fills its reply in this order, and only the first is sure of a whole batch.
        for each in sorted(partitions, key=attrgetter("served_at")):
            if each.leader.address and not each.is_blocked and not each.is_finished:
                by_leader[each.leader.address].append(each)
        for address, own in by_leader.items():
            if address in self._asked or self._client.is_throttled(address, "fetch"):
                continue
            question = next((each.question for each in own if each.question), None)
            asking = [each for each in own if each.question == question and not each.unread]
            has_backlog = any(p.number in behind and p.dry_since == math.inf for p in asking)
            # A fetch that waits for idle partitions would hold up the next one for the others.
            may_wait = not has_backlog and len(asking) == len(own)
            waited_ms = (time.monotonic() - self._fetched_at[address]) * 1000
            is_due = waited_ms > self._client.settings["fetch_max_wait_ms"]
            if may_wait:  # some brokers answer at once though they have nothing
                idle_ms = (time.monotonic() - max(each.served_at for each in own)) * 1000
                rest_ms = min(idle_ms * _REST_SHARE, _MAX_REST_MS) - waited_ms
                is_due = wait and rest_ms <= 0
                pause = min(pause, rest_ms / 1000) if rest_ms > 0 else pause
            if question:
                request = self._question(question, asking)
            elif asking and (has_backlog or is_due):
                request = self._fetch(asking, may_wait)
                self._fetched_at[address] = time.monotonic()
            else:
                continue
            attempts = {each.number: (each, each.attempt) for each in asking}
            sent = self._client.send(address, "fetch", request)
            self._asked[address] = _Asked(sent, question, attempts)
        return pause

    def receive(self) -> None:
        for asked in [each for each in self._asked.values() if each.request.is_done]:
            request, question, partitions = asked.request, asked.question, asked.current
            del self._asked[request.address]
            is_of_epoch = question is not None and question.kind == "epoch"
            if is_of_epoch and isinstance(request.fault, IncompatibleBrokerVersion):
                for each in partitions.values():
                    each.answer(-1, -1)
            elif request.fault or (not question and request.reply.error_code):
                cause = request.fault or describe_code(request.reply.error_code)
                is_late = isinstance(cause, KafkaTimeoutError | RequestTimedOutError) or (
                    time.monotonic() - request.sent_at > _SILENCE_SECONDS
                )
                told = f"{request.address}{_SILENT if is_late else f': {cause}'}"
                for each in partitions.values():
                    each.fail(told, since=request.sent_at)
            else:
                topics, is_first = (
                    request.reply.topics if question else request.reply.responses,
                    True,
                )
                for part in (part for topic in topics for part in topic.partitions):
                    number = part.partition if is_of_epoch else part.partition_index
                    if number in partitions:
                        _take(partitions[number], part, asked, is_first)
                    is_first = is_first and not question and not part.records

    def problems(self, partitions: Collection[Partition]) -> dict[int, str]:
        """Why each partition that has not been read for a while cannot be."""
        now = time.monotonic()
        limit = _SILENCE_SECONDS + self._client.settings["fetch_max_wait_ms"] / 1000
        silent = {at for at, each in self._asked.items() if now - each.request.sent_at > limit}
        problems = {}
        for each in partitions:
            if each.leader.address in silent and not each.is_finished:
                problems[each.number] = f"{each.leader.address}{_SILENT}"
            elif each.fault and now - each.faulty_since > _GRACE_SECONDS and not each.is_finished:
                problems[each.number] = each.fault
        return problems

    def _fetch(self, partitions: Sequence[Partition], may_wait: bool) -> FetchRequest:
        settings = self._client.settings
        parts = [
            FetchRequest.FetchTopic.FetchPartition(
                partition=each.number,
                current_leader_epoch=each.leader.epoch,
                fetch_offset=each.fetch_offset,
                partition_max_bytes=settings["max_partition_fetch_bytes"],
            )
            for each in partitions
        ]
        return FetchRequest(
            max_wait_ms=settings["fetch_max_wait_ms"] if may_wait else 0,
            min_bytes=settings["fetch_min_bytes"],
            max_bytes=settings["fetch_max_bytes"],
            isolation_level=_READ_COMMITTED,
            topics=[FetchRequest.FetchTopic(topic=self._topic, partitions=parts)],
            forgotten_topics_data=[],
            min_version=4,  # the first with transactions
            max_version=12,  # the last that names topics
        )

    def _question(self, question: Question, partitions: Sequence[Partition]) -> Any:
        if question.kind == "epoch":
            topic = OffsetForLeaderEpochRequest.OffsetForLeaderTopic
            parts = [
                topic.OffsetForLeaderPartition(
                    partition=each.number,
                    current_leader_epoch=each.leader.epoch,
                    leader_epoch=question.value,
                )
                for each in partitions
            ]
            topics = [topic(topic=self._topic, partitions=parts)]
            return OffsetForLeaderEpochRequest(replica_id=_CONSUMER, topics=topics, min_version=3)
        topic = ListOffsetsRequest.ListOffsetsTopic
        parts = [
            topic.ListOffsetsPartition(
                partition_index=each.number,
                current_leader_epoch=each.leader.epoch,
                timestamp=question.value,
            )
            for each in partitions
        ]
        return ListOffsetsRequest(
            isolation_level=_READ_COMMITTED,
            topics=[topic(name=self._topic, partitions=parts)],
            timeout_ms=self._client.settings["request_timeout_ms"],
            min_version=2,
        )


def _take(partition: Partition, part: Any, asked: _Asked, is_first: bool) -> None:
    """Give a partition its part of a reply. `is_first` says that no earlier part has records."""
    question = asked.question
    if part.error_code:
        is_out_of_range = part.error_code == OffsetOutOfRangeError.errno
        partition.fail(describe_code(part.error_code), is_out_of_range=is_out_of_range)
    elif question and question.kind == "epoch":
        partition.answer(part.end_offset, part.leader_epoch)
    elif question and part.offset < 0 and question.value < 0:
        partition.fail("the broker knows no offsets")
    elif question:
        partition.answer(part.offset, part.leader_epoch)
    else:
        aborted = [(a.first_offset, a.producer_id) for a in part.aborted_transactions or ()]
        batches = RecordBatches(part.records or b"", aborted, part.high_watermark)
        end = part.last_stable_offset if part.last_stable_offset >= 0 else part.high_watermark
        if part.records and not batches and is_first:
            partition.fail(f"the batch at offset {partition.fetch_offset} is cut short", pause=1)
        else:
            had_room = is_first and not asked.request.reply.throttle_time_ms
            partition.receive(batches, end, asked.request.sent_at, had_room)
