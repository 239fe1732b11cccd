"""Holds back the alerts that a mute, an entity's cooldown or the budget covers."""

from collections import OrderedDict, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct

from streamdet.alerts.findings import Flagged
from streamdet.alerts.text import iso_time
from streamdet.config.schema import Config
from streamdet.core.arrays import Bools
from streamdet.core.events import INFINITE
from streamdet.features.keys import key_column
from streamdet.features.spec import value_text
lazy from streamdet.alerts.budget import Budget, BudgetChanges

Cooldowns = dict[str, int | None]  # when each began, by "DETECTOR:KEY"; None if it has ended


class Suppressions(Struct):
    """What a suppressor has changed, to be stored."""

    cooldowns: dict[str, Cooldowns] = {}  # by group
    budget: dict[str, tuple[int, float] | None] = {}


class Suppressor:
    """Owns one state folder's budgets and cooldowns. Each detector's alerts must come in order."""

    def __init__(
        self, config: Config, secret: bytes, budget: Mapping[str, tuple[int, float]] = frozendict()
    ) -> None:
        self._cooldown, self._entity = config.alerts.cooldown_microseconds, config.fields.entity
        values = [value_text(mute.value).strip() for mute in config.mutes]
        keys = key_column(pa.array(values, pa.string()), secret).to_pylist()
        self._mutes = [
            (mute.field or self._entity or "", value.casefold(), key, mute.until_microseconds)
            for mute, value, key in zip(config.mutes, values, keys, strict=True)
        ]
        self._rate, self._stored_budget = config.alerts.budget_rate, budget
        self._budgets: dict[str, Budget] = {}
        # By group and detector, when each entity's cooldown began, oldest first.
        self._began = defaultdict[tuple[str, str], OrderedDict[bytes, int]](OrderedDict)

    def restore_cooldowns(self, group: str, cooldowns: Mapping[str, int]) -> None:
        for name, time in sorted(cooldowns.items(), key=lambda item: item[1]):
            detector, key = name.split(":")
            self._began[group, detector][bytes.fromhex(key)] = time

    def reasons(self, flagged: Sequence[Flagged], changes: Suppressions) -> list[list[str]]:
        """Why each record's alert is held back, or ""."""
        spent = self._over_budget(flagged, changes.budget)
        return [
            self._reasons(each, over, changes.cooldowns.setdefault(each.group, {}))
            for each, over in zip(flagged, spent, strict=True)
        ]

    def _over_budget(self, flagged: Sequence[Flagged], changes: BudgetChanges) -> list[Bools]:
        spent = [np.zeros(len(each.times), np.bool_) for each in flagged]
        if not self._rate:
            return spent
        alerts = []
        for place, (_, found, _, causes, times, *_) in enumerate(flagged):
            if found.rules:  # they all score 1
                continue
            if (name := found.detector) not in self._budgets:
                self._budgets[name] = Budget(name, self._rate, self._stored_budget)
            scores = np.minimum(found.scores, INFINITE).tolist()
            rows = enumerate(zip(causes.tolist(), times.tolist(), scores, strict=True))
            alerts += [
                (sequence, place, row, now, *own) for row, ((_, sequence, now), *own) in rows
            ]
        for _, place, row, now, time, score in sorted(alerts):
            budget = self._budgets[flagged[place].findings.detector]
            spent[place][row] = budget.is_spent(min(time, now), now, score, changes)
        return spent

    def _reasons(self, flagged: Flagged, over_budget: Bools, changes: Cooldowns) -> list[str]:
        batch, times = flagged.records.batch, flagged.records.stream_times
        reasons = ["budget" if is_over else "" for is_over in over_budget.tolist()]
        if not self._mutes and not self._cooldown:
            return reasons
        detector = flagged.findings.detector
        began = self._began[flagged.group, detector]
        texts = {field: batch.shown_texts(field) for field, *_ in self._mutes}
        keys = (
            batch.columns[f"key:{self._entity}"].to_pylist() if self._entity else [b""] * len(batch)
        )
        for row, (time, entity) in enumerate(zip(times.tolist(), keys, strict=True)):
            if muted := self._mute(
                {field: each[row] for field, each in texts.items()}, entity, time
            ):
                reasons[row] = muted
            elif self._cooldown and any(entity):
                for key in self._end_cooldowns(began, time, max(time, flagged.not_before)):
                    changes[f"{detector}:{key.hex()}"] = None
                # A warm-up's findings may be older than an alert that was raised during it.
                start = began.get(entity)
                if start is not None and abs(time - start) < self._cooldown:
                    end = iso_time(start + self._cooldown)
                    reasons[row] = (
                        f"this {self._entity} has had an alert, and cools down until {end}"
                    )
                elif not reasons[row] and (start is None or start < time):
                    began[entity] = changes[f"{detector}:{entity.hex()}"] = time
        return reasons

    def _mute(self, texts: Mapping[str, str | None], entity: bytes, time: int) -> str:
        for field, value, key, until in self._mutes:
            shown = texts[field] or ""
            is_entity = field == self._entity and key == entity and any(key)
            if (shown.casefold() == value or is_entity) and time < until:
                return f"{field} {shown} is muted"
        return ""

    def _end_cooldowns(self, began: OrderedDict[bytes, int], time: int, now: int) -> list[bytes]:
        """End those that have run out, and any from a future that stream time has left."""
        ended = []
        while began:
            ahead = next(reversed(began.values())) > now
            if not ahead and next(iter(began.values())) + self._cooldown > time:
                break
            ended.append(began.popitem(last=ahead)[0])
        return ended
