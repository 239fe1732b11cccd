"""The sources of records and of labels, as a config describes them."""

import re
from datetime import UTC, datetime, timedelta
from typing import Literal

from streamdet.core.errors import ConfigError, quote
from streamdet.core.formats import TimeFormat
from streamdet.core.kafka import Connection


class FilesOrTopic(Connection, frozen=True):
    paths: tuple[str, ...] = ()
    encoding: str = "utf-8"
    topic: str | None = None
    schema_registry: str | None = None
    registry_username: str | None = None
    registry_password: str | None = None


class SourceConfig(FilesOrTopic, frozen=True):
    group: str | None = "streamdet"
    start: str = "earliest"
    on_gap: Literal["continue", "stop"] = "continue"
    shard: str | None = None

    def reads(self, partition: int) -> bool:
        """Whether this shard has it: "2/3" has those with `partition % 3 == 2`; "3/3" is "0/3"."""
        parts = re.fullmatch(r"([0-9]{1,5})/([1-9][0-9]{0,4})", self.shard or "0/1")
        if not parts or int(parts[1]) > int(parts[2]):
            raise ConfigError(
                f'source.shard cannot be {quote(self.shard)}; write "2/3" for the second of three'
            )
        return (partition - int(parts[1])) % int(parts[2]) == 0

    def position_name(self, partition: int | str) -> str:
        """The name under which a partition's position is stored."""
        return f"kafka:{self.topic}:{partition}"

    @property
    def start_time(self) -> int | None:
        return (
            None if self.start in ("earliest", "latest") else parse_time("source.start", self.start)
        )


class LabelsConfig(FilesOrTopic, frozen=True):
    id: str | None = None
    verdict: str | None = None
    time: str | None = None
    time_format: TimeFormat | None = None
    horizon: str = "60d"

    @property
    def source(self) -> SourceConfig:
        """Where they are read: from the start, whole by every shard, and under no group."""
        shared = {key: getattr(self, key) for key in FilesOrTopic.__struct_fields__}
        return SourceConfig(**shared, group=None)


def parse_time(key: str, text: str) -> int:
    """An ISO 8601 time in microseconds; without an offset, UTC."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ConfigError(
            f"{key} cannot be {quote(text)}; write a time such as 2026-03-01T12:00:00Z"
        ) from None
    moment = moment.replace(tzinfo=moment.tzinfo or UTC)
    return (moment - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)
