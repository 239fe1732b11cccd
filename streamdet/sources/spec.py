"""A source, as a config describes it."""

from datetime import UTC, datetime, timedelta
from typing import Literal

from streamdet.core.errors import ConfigError, quote
from streamdet.core.kafka import Connection


class Source(Connection, frozen=True):
    paths: tuple[str, ...] = ()
    encoding: str = "utf-8"
    topic: str | None = None
    group: str | None = "streamdet"
    start: str = "earliest"
    on_gap: Literal["continue", "stop"] = "continue"
    schema_registry: str | None = None

    @property
    def start_time(self) -> int | None:
        return (
            None if self.start in ("earliest", "latest") else parse_time("source.start", self.start)
        )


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
