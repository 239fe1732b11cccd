"""What the daemon asks of a source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from streamdet.core.batch import Batch

LOOK_SECONDS = 0.02  # between looks for changes to followed files


class Polled(NamedTuple):
    batch: Batch | None
    positions: Mapping[str, Any]  # those that changed, as JSON; None forgets one
    messages: Sequence[bytes] = ()  # as they came, one per rejected row


@dataclass
class Health:
    lag: int = 0  # records of a topic, or bytes of files
    lost: int = 0  # records that were deleted before they were read
    restarts: int = 0  # files or partitions that were replaced, and read from their start
    truncated: int = 0  # offsets that were read, and that a new leader then lacked
    partitions: int = 0
    problems: dict[str, str] = field(default_factory=dict)


class LiveSource(Protocol):
    health: Health

    @property
    def is_behind(self) -> bool:
        """Whether there is known to be more, which polling again will bring."""

    def poll(self, seconds: float) -> Polled | None:
        """What has arrived, after waiting at most about `seconds` for anything."""

    def committed(self) -> None:
        """Note that all that was polled is safely on disk."""

    def close(self) -> None: ...
