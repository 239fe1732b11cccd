"""One partition's reading: where to go on after a start or a fault, and what has been fetched."""

import logging
import math
import sys
import time
from collections.abc import Generator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from streamdet.core.errors import StreamdetError
from streamdet.sources.kafka.position import EARLIEST, LATEST, Position
from streamdet.sources.kafka.record_batches import Messages, RecordBatches
from streamdet.sources.kafka.topic import STALE_SECONDS, Leader
from streamdet.sources.live import Health
from streamdet.sources.spec import SourceConfig

_DRY_SECONDS = 10  # of empty replies, after which the rest of a log is taken to be compacted away
_DAMAGE_SECONDS = 1  # between tries of a damaged batch

log = logging.getLogger(__name__)


class Question(NamedTuple):
    """For the leader: the offset at a time, or the end of an epoch. It adds an epoch to each."""

    kind: Literal["offset", "epoch"]
    value: int


type Inquiry[Result] = Generator[Question, tuple[int, int], Result]


class Partition:
    """Owns the position up to which it has been unpacked. Its faults concern no other one."""

    def __init__(
        self, source: SourceConfig, number: int, start: Position, until: int | None, health: Health
    ) -> None:
        """`until` is a message time to stop at, or LATEST for today's end, or None for never."""
        self._source, self.number, self._until, self._health = source, number, until, health
        self.position, self.leader = start, Leader(None, -1)
        self.question: Question | None = None
        self.unread: RecordBatches | None = None
        self.attempt = 0  # a reply counts only in the attempt that asked for it
        self.fault: str | None = None
        self.faulty_since = self.served_at = 0.0
        self.is_gone = False
        self.dry_since = self._stale_since = math.inf  # replies short of the end bring nothing
        self._blocked_until: float | None = 0.0  # when metadata must be from, to try again
        self._end, self._end_as_of, self._stop = 0, -math.inf, sys.maxsize
        self._topic_id: str | None = None
        self._is_out_of_range = self._is_unverified = False

    @property
    def is_blocked(self) -> bool:
        return self._blocked_until is not None

    @property
    def is_finished(self) -> bool:
        return self.is_gone or (self.position.next >= self._stop and not self._is_unverified)

    @property
    def fetch_offset(self) -> int:
        return self.position.last if self._is_unverified else self.position.next

    @property
    def lag(self) -> int:
        is_known = self.position.next >= 0 and not self.is_gone
        return max(0, min(self._end, self._stop) - self.position.next) if is_known else 0

    @property
    def _is_of_other_topic(self) -> bool:
        return bool(self._topic_id) and self.position.topic_id not in (None, self._topic_id)

    def is_behind(self, moment: float) -> bool:
        """Whether it may have had more to read at that moment."""
        return not self.is_finished and (self.lag > 0 or self._end_as_of < moment)

    def follow(self, leader: Leader | None, topic_id: str | None, as_of: float) -> None:
        """Take in metadata. A new leader, or news after a fault, begins a new attempt."""
        self.is_gone = leader is None
        leader = leader or Leader(None, -1)
        is_due = self._blocked_until is not None and as_of >= self._blocked_until
        if not is_due and (leader, topic_id) == (self.leader, self._topic_id):
            return
        self.leader, self._topic_id = leader, topic_id
        is_stale = 0 <= leader.epoch < self.position.epoch and topic_id == self.position.topic_id
        self._stale_since = min(self._stale_since, as_of) if is_stale else math.inf
        if not leader.address:
            self.fail("there is no leader")
        elif topic_id and is_stale and as_of - self._stale_since < STALE_SECONDS:
            self.fail("the broker names a leader from the past")
        else:
            self.attempt, self.unread, self._blocked_until = self.attempt + 1, None, None
            self._inquiry = self._locate()
            self.question = next(self._inquiry, None)

    def fail(
        self, cause: str, *, is_out_of_range: bool = False, pause: float = 0, since: float = 0
    ) -> None:
        now = time.monotonic()
        self.faulty_since = self.faulty_since if self.fault else since or now
        self.fault, self._blocked_until = cause, now + pause
        self.attempt, self.question, self.unread = self.attempt + 1, None, None
        self._is_out_of_range |= is_out_of_range

    def answer(self, offset: int, epoch: int) -> None:
        try:
            self.question = self._inquiry.send((offset, epoch))
        except StopIteration:
            self.question = None

    def receive(self, batches: RecordBatches, end: int, as_of: float, had_room: bool) -> None:
        """`had_room` says that the reply was not filled by other partitions, or throttled."""
        self._end, self._end_as_of = end, as_of
        if batches:
            self.unread, self.served_at, self.dry_since = batches, time.monotonic(), math.inf
            return
        self.fault = None
        if self._is_of_other_topic and end <= self.position.last:
            self._start_again()
        elif had_room and self.lag:
            self.dry_since = min(self.dry_since, as_of)
            if as_of - self.dry_since > _DRY_SECONDS:
                self._end = self.position.next
                if self._until is not None:
                    self._stop = self._end
                    log.warning(
                        "partition %d gives nothing from offset %d on", self.number, self._end
                    )

    def unpack(self, enough_bytes: int) -> Messages | None:
        """The next of the messages that were fetched, which the position then passes."""
        assert self.unread
        messages, end, epochs, damage = self.unread.unpack(enough_bytes)
        self.unread, place = self.unread or None, self.position
        if self._is_unverified and end > place.last:
            self._is_unverified = False
            again = messages.between(place.last, place.last + 1)
            found = again.checksum(0) if len(again.offsets) else None  # it may be compacted away
            if found != place.checksum and (found is not None or self._is_of_other_topic):
                self._start_again()
                return None
            place = self.position = replace(place, topic_id=self._topic_id or place.topic_id)
        if (end := min(end, self._stop)) > place.next:
            messages = messages.between(place.next, end)
            last = None if place.checksum is None else (place.last, place.checksum)
            if len(messages.offsets):
                last = int(messages.offsets[-1]), messages.checksum(-1)
            # An epoch has no checksum, and none can be later than the leader's.
            sound = [each for each in epochs if each[0] <= self.leader.epoch]
            self.position = place.with_epochs(sound).at(end, last)
        if damage:
            cause = f"the batch at offset {self.position.next} is damaged, as {damage}"
            self.fail(cause, pause=_DAMAGE_SECONDS)
        elif end > place.next:
            self.fault = None
        return messages if end > place.next and len(messages.offsets) else None

    def _locate(self) -> Inquiry[None]:
        if self._is_of_other_topic and (self.position.checksum is None or self._is_out_of_range):
            self._restart()
        elif self._is_of_other_topic:  # it may be a mirror, which the checksum will tell
            self.position = replace(self.position, epochs=())
        elif self._topic_id:
            self.position = replace(self.position, topic_id=self._topic_id)
        if self.leader.epoch >= 0 and self.position.epoch not in (-1, self.leader.epoch):
            yield from self._find_divergence()
        if self._is_out_of_range and self.position.next >= 0:
            yield from self._return_to_range()
        if (place := self.position).next < 0:
            offset, epoch = yield from _offset_at(
                place.next if place.since is None else place.since
            )
            self.position = place.at(offset).with_epochs([(epoch, offset)])
        if self._until is not None and self._stop == sys.maxsize:
            self._stop, _ = yield from _offset_at(self._until)
        self._is_out_of_range, self._is_unverified = False, self.position.checksum is not None

    def _find_divergence(self) -> Inquiry[None]:
        """Go back to where the new leader's log parts from what was read, as in KIP-320."""
        while True:
            asked = self.position.epoch
            end, epoch = yield Question("epoch", asked)
            if end < 0 or epoch < 0:  # so only the checksum can tell
                self.position = replace(self.position, epochs=())
                return
            if epoch >= asked and end >= self.position.next:
                return
            self._truncate(min(end, self.position.end_of(epoch)), epoch)
            if epoch >= asked:
                return

    def _return_to_range(self) -> Inquiry[None]:
        first, _ = yield Question("offset", EARLIEST)
        end, _ = yield Question("offset", LATEST)
        if self.position.next < first:
            self._skip_gap(first)
        elif self.position.last < first:
            self.position = replace(self.position, checksum=None, passed=0)
        elif self.position.next > end:
            self._restart()

    def _truncate(self, offset: int, epoch: int) -> None:
        place = self.position
        if count := place.next - offset:
            log.warning(
                "a new leader of partition %d of %r lacks the last %d offsets that were read; "
                "going on from offset %d",
                *(self.number, self._source.topic, count, offset),
            )
            self._health.truncated += count
        place = place.at(offset)
        self.position = place if place.epochs else place.with_epochs([(epoch, offset)])

    def _start_again(self) -> None:
        self._restart()
        self.fail("the topic was made again")

    def _restart(self) -> None:
        log.warning(
            "partition %d of %r no longer holds what was read from it; reading it from its start",
            *(self.number, self._source.topic),
        )
        self._health.restarts += 1
        self.position = Position(EARLIEST, topic_id=self._topic_id)

    def _skip_gap(self, first: int) -> None:
        lost, topic = first - self.position.next, self._source.topic
        records = "1 record" if lost == 1 else f"{lost:,} records"
        gap = f"partition {self.number} of {topic!r} has lost {records} unread"
        if self._source.on_gap == "stop":
            raise StreamdetError(f'{gap}; set source.on_gap = "continue" to go on without them')
        log.error("%s; going on from offset %d", gap, first)
        self._health.lost += lost
        self.position = self.position.at(first)


def _offset_at(moment: int) -> Inquiry[tuple[int, int]]:
    """The offset and epoch at LATEST or EARLIEST, or of the first message from a time on."""
    edge = yield Question("offset", min(moment, LATEST))
    if moment < 0:
        return edge
    found = yield Question("offset", moment)
    return found if 0 <= found[0] < edge[0] else edge
