"""Holds back the alerts that a mute or an entity's cooldown covers."""

from collections import OrderedDict
from collections.abc import Callable, Mapping

import pyarrow as pa

from streamdet.alerts.text import iso_time
from streamdet.config.schema import Config, value_text
from streamdet.features.keys import hash_texts


class Suppressor:
    """For one group. Each detector's alerts must come in their order, but may lag the other's."""

    def __init__(self, config: Config, secret: bytes) -> None:
        self._cooldown, self._entity = config.alerts.cooldown_microseconds, config.fields.entity
        self._mutes = [
            (
                mute.field or self._entity or "",
                value_text(mute.value).strip(),
                mute.until_microseconds,
            )
            for mute in config.mutes
        ]
        keys = hash_texts(pa.array([value for _, value, _ in self._mutes], pa.string()), secret)
        self._keys = [key.tobytes().hex() for key in keys]
        # By detector, each entity's key and when its cooldown began, oldest first.
        self._opened = {detector: OrderedDict[str, int]() for detector in ("distance", "lof")}
        self.on_change: Callable[[str, int | None], None] = lambda name, stream_time: None

    def load(self, stored: Mapping[str, int]) -> None:
        """The names and stamps that `on_change` was told."""
        for name, stream_time in sorted(stored.items(), key=lambda item: item[1]):
            detector, key = name.split(":")
            self._opened[detector][key] = stream_time

    def reason_against(
        self, detector: str, stream_time: int, entity: str, record: Mapping[str, str | None]
    ) -> str | None:
        """Why an alert is held back. One that is not starts a cooldown for `entity`, a key."""
        for (field, value, until), key in zip(self._mutes, self._keys, strict=True):
            shown = record[field] or ""
            matches = shown.casefold() == value.casefold() or (field, key) == (self._entity, entity)
            if matches and stream_time < until:
                return f"{field} {shown} is muted"
        if not self._cooldown or not entity:
            return None
        opened = self._close_cooldowns(detector, stream_time)
        if entity in opened:
            end = iso_time(opened[entity] + self._cooldown)
            return f"this {self._entity} has had an alert, and cools down until {end}"
        opened[entity] = stream_time
        self.on_change(f"{detector}:{entity}", stream_time)
        return None

    def _close_cooldowns(self, detector: str, stream_time: int) -> dict[str, int]:
        """Those that have run out, and any from a future that stream time has come back from."""
        opened = self._opened[detector]
        while opened:
            ahead = next(reversed(opened.values())) > stream_time
            if not ahead and next(iter(opened.values())) + self._cooldown > stream_time:
                break
            self.on_change(f"{detector}:{opened.popitem(last=ahead)[0]}", None)
        return opened
