"""Holds back the alerts that a mute or an entity's cooldown covers."""

from collections import OrderedDict, defaultdict
from collections.abc import Mapping

import pyarrow as pa

from streamdet.alerts.text import iso_time
from streamdet.config.schema import Config, value_text
from streamdet.core.records import Records
from streamdet.features.keys import key_column

Cooldowns = dict[str, int | None]  # when each began, by "DETECTOR:KEY"; None if it has ended


class Suppressor:
    """Owns one group's cooldowns. Each detector's alerts must come in their own order."""

    def __init__(
        self, config: Config, secret: bytes, cooldowns: Mapping[str, int] = frozendict()
    ) -> None:
        self._cooldown, self._entity = config.alerts.cooldown_microseconds, config.fields.entity
        values = [value_text(mute.value).strip() for mute in config.mutes]
        keys = key_column(pa.array(values, pa.string()), secret).to_pylist()
        self._mutes = [
            (mute.field or self._entity or "", value.casefold(), key, mute.until_microseconds)
            for mute, value, key in zip(config.mutes, values, keys, strict=True)
        ]
        # By detector, when each entity's cooldown began, oldest first.
        self._began = defaultdict[str, OrderedDict[bytes, int]](OrderedDict)
        for name, time in sorted(cooldowns.items(), key=lambda item: item[1]):
            detector, key = name.split(":")
            self._began[detector][bytes.fromhex(key)] = time

    def reasons(self, detector: str, flagged: Records) -> tuple[list[str], Cooldowns]:
        """Why each record's alert is held back, or ""; and the cooldowns that this changed."""
        batch, times = flagged.batch, flagged.stream_times
        reasons, changed = [""] * len(batch), Cooldowns()
        if not self._mutes and not self._cooldown:
            return reasons, changed
        texts = {field: batch.shown_texts(field) for field, *_ in self._mutes}
        keys = (
            batch.columns[f"key:{self._entity}"].to_pylist() if self._entity else [b""] * len(batch)
        )
        for row, (time, entity) in enumerate(zip(times.tolist(), keys, strict=True)):
            for field, value, key, until in self._mutes:
                shown = texts[field][row] or ""
                is_entity = field == self._entity and key == entity and any(key)
                if (shown.casefold() == value or is_entity) and time < until:
                    reasons[row] = f"{field} {shown} is muted"
                    break
            if self._cooldown and any(entity) and not reasons[row]:
                reasons[row] = self._cool_down(detector, entity, time, changed)
        return reasons, changed

    def _cool_down(self, detector: str, entity: bytes, time: int, changed: Cooldowns) -> str:
        """Say that the entity is cooling down, or else start its cooldown."""
        began = self._began[detector]
        # End those that have run out, and any from a future that stream time has come back from.
        while began:
            ahead = next(reversed(began.values())) > time
            if not ahead and next(iter(began.values())) + self._cooldown > time:
                break
            changed[f"{detector}:{began.popitem(last=ahead)[0].hex()}"] = None
        if entity in began:
            end = iso_time(began[entity] + self._cooldown)
            return f"this {self._entity} has had an alert, and cools down until {end}"
        began[entity] = changed[f"{detector}:{entity.hex()}"] = time
        return ""
