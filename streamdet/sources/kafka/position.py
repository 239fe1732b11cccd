"""A place in a partition, with what shows whether the log before it is still the same."""

from collections.abc import Iterable

from msgspec import Struct, field
from msgspec.structs import replace

LATEST, EARLIEST = -1, -2  # as Kafka's ListOffsets names them
_MAX_EPOCHS = 16


class Position(Struct, frozen=True, omit_defaults=True):
    next: int  # an offset; or LATEST or EARLIEST, until the leader has said which that is
    since: int | None = None  # with LATEST, start at this message time in milliseconds if earlier
    checksum: int | None = field(default=None, name="print")  # of the last message that was read
    passed: int = 0  # offsets between that message and `next`
    epochs: tuple[tuple[int, int], ...] = ()  # the last leader epochs, each with its first offset
    topic_id: str | None = None

    @property
    def last(self) -> int:
        """The offset of the message that `checksum` is of."""
        return self.next - self.passed - 1

    @property
    def epoch(self) -> int:
        return self.epochs[-1][0] if self.epochs else -1

    def at(self, offset: int, last: tuple[int, int] | None = None) -> Position:
        """Moved to an offset. `last` has the offset and checksum of a message just before it."""
        epochs = tuple(each for each in self.epochs if each[1] < offset)
        passed, checksum = (offset - last[0] - 1, last[1]) if last else (0, None)
        return Position(offset, None, checksum, passed, epochs, self.topic_id)

    def with_epochs(self, epochs: Iterable[tuple[int, int]]) -> Position:
        known = list(self.epochs)
        for epoch, first in epochs:
            known = [each for each in known if each[0] <= epoch]
            if epoch >= 0 and (not known or known[-1][0] < epoch):
                known.append((epoch, first))
        return replace(self, epochs=tuple(known[-_MAX_EPOCHS:]))

    def end_of(self, epoch: int) -> int:
        """Where this epoch ended in the log that was read."""
        return next((first for later, first in self.epochs if later > epoch), self.next)
