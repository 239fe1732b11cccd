"""Reads a topic, or a shard of it. It joins no group: the stored offsets are the truth."""

import logging
import time
from collections.abc import Mapping
from typing import Any

from kafka import KafkaConsumer, TopicPartition
from kafka.errors import KafkaError

from streamdet.core.batch import InputSchema
from streamdet.core.errors import StreamdetError
from streamdet.sources.kafka.merge import Merge, message_checksum
from streamdet.sources.kafka.registry import Registry
from streamdet.sources.kafka.watch import (
    CONNECTING,
    TIMEOUT_MS,
    TopicWatch,
    describe_fault,
    offsets_at,
    open_consumer,
)
from streamdet.sources.live import Health, Polled
from streamdet.sources.spec import SourceConfig

_POLL_RECORDS = 10_000
_MAX_HELD = 10_000  # per partition
_BUSY_WAIT_SECONDS = 0.002
_TIMEOUT_SECONDS = 10  # for a partition whose backlog does not arrive

log = logging.getLogger(__name__)


class KafkaSource:
    """Owns the consumer, and each partition's next offset with its last message's checksum."""

    def __init__(
        self,
        source: SourceConfig,
        watch: TopicWatch,
        schema: InputSchema,
        positions: Mapping[str, Any],
    ) -> None:
        self.health = Health()
        self._source, self._watch, self._prefix = source, watch, f"kafka:{source.topic}:"
        to_json = Registry(source).to_json if source.schema_registry else None
        self._merge = Merge(str(source.topic), schema, to_json)
        self._positions: dict[int, dict[str, int]] = {
            int(key.removeprefix(self._prefix)): position
            for key, position in positions.items()
            if key.startswith(self._prefix)
        }
        self._changed: set[int] = set()
        self._client: KafkaConsumer | None = None
        self._fetched: dict[int, int] = {}  # the offset up to which each partition has been fetched
        self._unverified: set[int] = set()
        self._waiting_since: dict[int, float] = {}
        self._outages, self._retry_at = 0, 0.0

    @property
    def caught_up(self) -> bool:
        return bool(self._client) and not self._behind() and not self._merge.held()

    @property
    def is_behind(self) -> bool:
        return not self.caught_up and self.health.problems.get("kafka", CONNECTING) == CONNECTING

    def poll(self, seconds: float) -> Polled | None:
        watch = self._watch
        if watch.outages != self._outages or not watch.ends.keys() <= self._fetched.keys():
            self._outages = watch.outages
            self.close()  # the topic may be another by now, which connecting checks
        if watch.problem or time.monotonic() < self._retry_at:
            self._note_problem(watch.problem or self.health.problems.get("kafka"))
            time.sleep(min(seconds, 0.02))
            return None
        try:
            client = self._client or self._connect()
            self._fetch(client, seconds)
        except (KafkaError, OSError, ValueError, AssertionError) as error:
            # After an error in a fetch the consumer spins, so it is replaced.
            self.close()
            self._retry_at = time.monotonic() + 1
            self._note_problem(describe_fault(self._source, error))
            return None
        self._note_problem(None)
        return self._hand_over()

    def committed(self) -> None:
        self._watch.to_commit = {number: place["next"] for number, place in self._positions.items()}

    def close(self) -> None:
        if self._client:
            self._client.close(timeout_ms=TIMEOUT_MS)
        self._client, self._fetched = None, {}
        self._merge.clear()

    def _partition(self, number: int) -> TopicPartition:
        return TopicPartition(self._source.topic, number)

    def _connect(self) -> KafkaConsumer:
        for number, (offset, shard) in self._watch.handed_over.items():
            if self._positions.get(number, {"next": -1})["next"] < offset:
                raise StreamdetError(
                    f"{shard} has read partition {number} further than the state here, so alerts "
                    f"would repeat; move its folder partition-{number} here, or set another "
                    "source.group to start afresh"
                )
        self._watch.handed_over = {}
        client = self._client = open_consumer(self._source)
        partitions = [self._partition(number) for number in sorted(self._watch.ends)]
        client.assign(partitions)
        self.health.partitions = len(partitions)
        firsts = client.beginning_offsets(partitions, TIMEOUT_MS)
        ends = client.end_offsets(partitions, TIMEOUT_MS)
        # A partition or topic that appears later is new, and is read whole.
        fresh = not self._positions and not self._watch.was_missing
        starts = self._first_offsets(client, firsts, ends) if fresh else firsts
        self._unverified, self._waiting_since = set(), {}
        for partition in partitions:
            number, first = partition.partition, firsts[partition]
            if number not in self._positions:
                self._move(number, starts[partition])
            elif self._positions[number]["next"] > ends[partition]:
                self._restart(number, first)
            elif self._positions[number]["next"] < first:
                self._skip_gap(number, first)
            place = self._positions[number]
            self._fetched[number] = place["next"]
            if "print" in place and place["next"] > first:
                self._unverified.add(number)
            client.seek(partition, place["next"] - (number in self._unverified))
        return client

    def _first_offsets(self, client: KafkaConsumer, firsts: Any, ends: Any) -> Any:
        start = self._source.start_time
        if start is None:
            return ends if self._source.start == "latest" else firsts
        return offsets_at(client, start, ends)

    def _move(self, number: int, offset: int, **more: int) -> None:
        self._positions[number] = {"next": offset, **more}
        self._changed.add(number)

    def _restart(self, number: int, first: int) -> None:
        log.warning(
            "partition %d of %r no longer holds what was read from it; reading it from its start",
            *(number, self._source.topic),
        )
        self.health.restarts += 1
        self._move(number, first)

    def _skip_gap(self, number: int, first: int) -> None:
        lost = first - self._positions[number]["next"]
        gap = (
            f"{lost:,} records of partition {number} of {self._source.topic!r} were deleted unread"
        )
        if self._source.on_gap == "stop":
            raise StreamdetError(f'{gap}; set source.on_gap = "continue" to go on without them')
        log.error("%s; going on from offset %d", gap, first)
        self.health.lost += lost
        self._move(number, first)

    def _fetch(self, client: KafkaConsumer, seconds: float) -> None:
        held = self._merge.held()
        full = {self._partition(number) for number, count in held.items() if count >= _MAX_HELD}
        if self._watch.final:
            full |= set(map(self._partition, self._fetched.keys() - self._behind()))
        paused = client.paused()
        client.pause(*full - paused)
        client.resume(*paused - full)
        # With partitions paused, the consumer may sleep out its timeout though it has records.
        wait = _BUSY_WAIT_SECONDS if held or self._behind() else seconds
        polled = client.poll(wait * 1000, _POLL_RECORDS)
        fetched = {partition.partition: run for partition, run in polled.items()}
        for number in self._unverified & fetched.keys():
            self._unverified.remove(number)
            place, message = self._positions[number], fetched[number][0]
            if message.offset < place["next"]:
                del fetched[number][0]
                if message_checksum(message) != place["print"]:
                    partition = self._partition(number)
                    self._restart(
                        number, client.beginning_offsets([partition], TIMEOUT_MS)[partition]
                    )
                    self._fetched[number] = self._positions[number]["next"]
                    client.seek(partition, self._fetched[number])
                    fetched[number] = []
        if self._watch.final:
            ends = self._watch.ends
            fetched = {
                n: [each for each in run if each.offset < ends[n]] for n, run in fetched.items()
            }
        if fetched := {number: run for number, run in fetched.items() if run}:
            self._merge.add(fetched)
        for number, run in fetched.items():
            self._fetched[number] = run[-1].offset + 1
            self._waiting_since.pop(number, None)
        # Offsets have gaps, so only the consumer knows that nothing more lies before the end.
        for number in self._behind() - fetched.keys():
            position = client.position(self._partition(number), TIMEOUT_MS) or 0
            self._fetched[number] = max(self._fetched[number], position)

    def _behind(self) -> set[int]:
        ends = self._watch.ends
        return {number for number, offset in self._fetched.items() if offset < ends.get(number, 0)}

    def _hand_over(self) -> Polled | None:
        behind, now = self._behind(), time.monotonic()
        awaited = behind - self._merge.held().keys()
        self._waiting_since = {number: self._waiting_since.get(number, now) for number in awaited}
        stalled = {n for n, since in self._waiting_since.items() if now - since > _TIMEOUT_SECONDS}
        batch, values, last = self._merge.take(behind - stalled) or (None, [], [])
        for message in last:
            self._move(message.partition, message.offset + 1, print=message_checksum(message))
        unfetched = sum(max(0, self._watch.ends.get(n, 0) - self._fetched[n]) for n in behind)
        self.health.lag = unfetched + sum(self._merge.held().values())
        changes = {f"{self._prefix}{number}": self._positions[number] for number in self._changed}
        self._changed = set()
        return Polled(batch, changes, values) if changes else None

    def _note_problem(self, problem: str | None) -> None:
        if problem is None:
            if self.health.problems.pop("kafka", None):
                log.info("reading the topic %r", self._source.topic)
        elif self.health.problems.get("kafka") != problem:
            self.health.problems["kafka"] = problem
            log.log(logging.DEBUG if problem == CONNECTING else logging.WARNING, "%s", problem)
