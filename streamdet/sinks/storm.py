"""Folds the alerts past a sink's rate into one event per period of stream time."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from streamdet.core.events import Storm
from streamdet.storage.journal import Entry


class Rate(NamedTuple):
    alerts: int
    microseconds: int


class Allowance(Struct, frozen=True):
    """What a sink has used of the current period."""

    period: int = 0
    passed: int = 0
    storm: Storm | None = None


class _Named(Struct):
    id: str
    time: str | None


def fold(
    entries: Sequence[Entry], rate: Rate | None, used: Allowance
) -> tuple[list[Entry], Allowance]:
    """The entries to send. They do not depend on how the journal is cut into batches."""
    if rate is None:
        return list(entries), used
    sending = []
    for entry in entries:
        if entry.type == "alert":
            if (period := entry.stamp // rate.microseconds) != used.period:
                sending += storm_entries(used)
                used = Allowance(period)
            if used.passed >= rate.alerts:
                used = replace(used, storm=_grown(used.storm, entry))
                continue
            used = replace(used, passed=used.passed + 1)
        sending.append(entry)
    return sending, used


def storm_entries(used: Allowance) -> list[Entry]:
    return [Entry("storm", 0, None, msgspec.json.encode(used.storm))] if used.storm else []


def _grown(storm: Storm | None, entry: Entry) -> Storm:
    alert = msgspec.json.decode(entry.body, type=_Named)
    storm = storm or Storm(f"storm-{alert.id}", 0, alert.time, alert.time, alert.id, alert.id)
    return replace(storm, count=storm.count + 1, last_time=alert.time, last_id=alert.id)
