"""Reads a topic, or a shard of it. It joins no group: the stored positions are the truth."""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping

from streamdet.core.errors import StreamdetError
from streamdet.sources.kafka.client import Client
from streamdet.sources.kafka.decoder import Decoder
from streamdet.sources.kafka.fetcher import Fetcher
from streamdet.sources.kafka.group import Group
from streamdet.sources.kafka.merge import Merge
from streamdet.sources.kafka.partition import Partition
from streamdet.sources.kafka.position import EARLIEST, LATEST, Position
from streamdet.sources.kafka.topic import CONNECTING, TopicWatch, describe_fault
from streamdet.sources.live import Health, Polled
from streamdet.sources.spec import SourceConfig

_ROUND_BYTES, _MIN_BYTES = 6 << 20, 128 << 10  # unpacked at once: in all, and per partition
_ROUND_MESSAGES, _MIN_MESSAGES = 30_000, 500  # with fewer held, more are unpacked; likewise
_TIMEOUT_SECONDS = 10  # for a partition whose backlog does not arrive
_AWAY_SECONDS = 2  # after so long a pause in reading, any partition may have a backlog
_TICK_SECONDS, _RETRY_SECONDS, _FLUSH_SECONDS = 0.05, 1, 3

log = logging.getLogger(__name__)


class TopicReader:
    """Owns the positions that it has handed over, and all that is read beyond them.

    One thread at a time may call it. Any thread may read `health` and set `to_commit`.
    """

    def __init__(
        self,
        source: SourceConfig,
        decoder: Decoder,
        positions: Mapping[int, Position],
        until: int | None = None,
    ) -> None:
        """`until` is a message time to stop at, or LATEST for today's end, or None for never."""
        self._source, self._decoder, self._until = source, decoder, until
        self.health, self.to_commit = Health(problems={"kafka": CONNECTING}), dict[int, int]()
        self.is_behind = True  # there is known to be more, which reading again will bring
        self._positions, self._is_new = dict(positions), not positions
        self._error: str | None = None
        self._retry_at = self._read_at = self._resumed_at = 0.0
        self._connect()

    @property
    def is_finished(self) -> bool:
        done = all(each.is_finished for each in self._partitions.values())
        return bool(self._partitions) and done and not self._merge.held()

    @property
    def refusal(self) -> str | None:
        """Why the cluster or the topic as a whole cannot be reached."""
        return None if self._watch.problem == CONNECTING else self._watch.problem

    def read(self, seconds: float) -> Polled | None:
        """What is due, after waiting at most about `seconds` for anything."""
        if (now := time.monotonic()) < self._retry_at:
            time.sleep(min(seconds, self._retry_at - now))
            return None
        if now - self._read_at > _AWAY_SECONDS:
            self._resumed_at = now
        try:
            return self._read(now + seconds)
        except StreamdetError:
            raise
        except Exception as error:  # whatever it is, connecting again may help
            cause = error if isinstance(error, OSError) else type(error).__name__
            log.debug("reading failed", exc_info=True)
            self._error, self.is_behind = describe_fault(self._source, cause), False
            self._note_problem(self._error)
            self._client.close()
            self._connect()
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            return None
        finally:
            self._read_at = time.monotonic()

    def close(self) -> None:
        try:
            if self._group:
                self._group.flush(self.to_commit, _FLUSH_SECONDS)
        finally:
            self._client.close()

    def _connect(self) -> None:
        source, self._client = self._source, Client(self._source)
        self._watch = TopicWatch(source, self._client)
        self._fetcher = Fetcher(str(source.topic), self._client)
        self._group = Group(source, self._client, self._watch) if source.group else None
        self._merge, self._partitions = Merge(self._decoder.origins), dict[int, Partition]()
        self._awaited_since: dict[int, float] = {}

    def _read(self, deadline: float) -> Polled | None:
        wait = 0.0
        while True:
            self._client.wait(wait)
            self._follow_topic()
            self._fetcher.receive()
            due = self._due_to_unpack()
            size = max(_MIN_BYTES, _ROUND_BYTES // max(len(due), 1))
            runs = {each.number: run for each in due if (run := each.unpack(size))}
            partitions = self._partitions.values()
            behind = {each.number for each in partitions if each.is_behind(self._resumed_at)}
            # Without a backlog the next fetch is put off, so that it brings all that has come.
            pause = self._fetcher.send(partitions, behind, wait=not runs)
            if runs:
                if behind:
                    self._client.wait(0)  # so that the brokers work while these are decoded
                for number, decoded in self._decoder.decode(runs).items():
                    self._merge.add(number, decoded, self._partitions[number].position)
            polled = self._hand_over(behind)
            if polled or (left := deadline - time.monotonic()) <= 0:
                return polled
            has_news = due or self._fetcher.has_replies
            wait = 0 if has_news else min(left, pause, _TICK_SECONDS)

    def _follow_topic(self) -> None:
        watch, group, partitions = self._watch, self._group, self._partitions
        has_news = watch.step(any(p.is_blocked and not p.is_gone for p in partitions.values()))
        self._is_new &= not watch.is_missing  # a topic that appears later is read whole
        if group:
            group.step(self.to_commit)
        if not partitions and group and self._source.shard:
            if group.handed_over is None:
                return
            self._check_handovers(group.handed_over)
        if has_news or (watch.leaders and not partitions):
            for number in sorted(watch.leaders.keys() - partitions.keys()):
                start = self._positions.get(number) or self._start()
                partitions[number] = Partition(
                    self._source, number, start, self._until, self.health
                )
            for number, partition in partitions.items():
                partition.follow(watch.leaders.get(number), watch.topic_id, watch.as_of)
            self._is_new &= not partitions  # and so is a partition that appears later
            self.health.partitions = len(watch.leaders)

    def _start(self) -> Position:
        if not self._is_new or self._source.start == "earliest":
            return Position(EARLIEST)
        moment = self._source.start_time
        return Position(LATEST, None if moment is None else max(0, moment // 1000))

    def _check_handovers(self, handed_over: Mapping[int, tuple[int, str]]) -> None:
        for number, (offset, shard) in handed_over.items():
            if self._positions.get(number, Position(EARLIEST)).next < offset:
                raise StreamdetError(
                    f"{shard} has read partition {number} further than the state here, so alerts "
                    f"would repeat; move its folder partition-{number} here, or set another "
                    "source.group to start afresh"
                )

    def _due_to_unpack(self) -> list[Partition]:
        held, unread = self._merge.held(), [p for p in self._partitions.values() if p.unread]
        enough = max(_MIN_MESSAGES, _ROUND_MESSAGES // max(len(unread), 1))
        return [each for each in unread if held.get(each.number, 0) < enough]

    def _hand_over(self, behind: set[int]) -> Polled | None:
        now, partitions = time.monotonic(), self._partitions
        awaited = behind - self._merge.held().keys()
        self._awaited_since = {number: self._awaited_since.get(number, now) for number in awaited}
        # One that is passing over aborted or empty batches is on its way.
        behind = behind - {
            number
            for number, since in self._awaited_since.items()
            if now - since > _TIMEOUT_SECONDS and not partitions[number].unread
        }
        batch, values, positions = self._merge.take(behind) or (None, [], {})
        held = self._merge.held()
        positions |= {n: each.position for n, each in partitions.items() if n not in held}
        changes = {n: each for n, each in positions.items() if each != self._positions.get(n)}
        self._positions |= changes
        self.health.lag = sum(each.lag for each in partitions.values()) + sum(held.values())
        if batch is not None or (partitions and not behind):
            self._error = None
        self._note_problem(problem := self._problem())
        self.is_behind = bool(held or behind) if partitions else problem == CONNECTING
        if batch is None and not changes:
            return None
        return Polled(batch, {self._source.position_name(n): p for n, p in changes.items()}, values)

    def _problem(self) -> str | None:
        if self.refusal or self._error or not self._partitions:
            waiting = self._group and self._source.shard and self._group.problem
            return self.refusal or self._error or waiting or CONNECTING
        by_cause = defaultdict[str, list[str]](list)
        for number, cause in self._fetcher.problems(self._partitions.values()).items():
            by_cause[cause].append(str(number))
        topic = self._source.topic
        return "; ".join(
            f"cannot read partition {', '.join(numbers)} of {topic!r}: {cause}"
            for cause, numbers in by_cause.items()
        )

    def _note_problem(self, problem: str | None) -> None:
        if not problem:
            if self.health.problems.pop("kafka", None) and self._until is None:
                log.info("reading the topic %r", self._source.topic)
        elif self.health.problems.get("kafka") != problem:
            self.health.problems["kafka"] = problem
            if problem != CONNECTING and self._until is None:  # a replay raises it if it lasts
                log.warning("%s", problem)
