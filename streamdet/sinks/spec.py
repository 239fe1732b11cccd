"""A sink, as a config describes it."""

import hashlib
import os
from typing import Annotated, Literal

from msgspec import Meta, field

from streamdet.core.events import EventType
from streamdet.core.kafka import Connection


class SinkConfig(Connection, frozen=True):
    type: Literal["file", "stdout", "kafka", "webhook"]
    events: tuple[EventType, ...] = ("alert",)
    max_rate: str | None = None
    path: str | None = None
    topic: str | None = None
    url: str | None = None
    format: Literal["json", "slack", "alertmanager"] = "json"
    headers: dict[str, str] = field(default_factory=dict)
    secret: str | None = None
    timeout: Annotated[float, Meta(gt=0, le=600)] = 10

    @property
    def identity(self) -> str:
        """The name of its cursor: a hash of where it writes, which hides a URL's secrets."""
        path = self.path and os.path.abspath(self.path)
        target = (path, self.topic, self.url, self.bootstrap_servers)
        return f"{self.type}:{hashlib.sha256(repr(target).encode()).hexdigest()[:16]}"
