"""Folds the alerts past a sink's rate into one event per period of stream time."""

import heapq
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from streamdet.core.events import Alert, Storm
from streamdet.storage.journal import Entry

_PERIODS_KEPT = 64
_ALERTS_CARRIED = 10


class Rate(NamedTuple):
    alerts: int
    microseconds: int


class Allowance(Struct, frozen=True):
    """How many alerts a sink has had in each recent period.

    There are several, since each group has its own stream time, and LOF's alerts come late.
    """

    counts: dict[int, int] = {}
    storm: Storm | None = None


class _Named(Struct):
    id: str
    time: str | None
    score: float


def fold(
    entries: Sequence[Entry], rate: Rate | None, used: Allowance
) -> tuple[list[Entry], Allowance]:
    """The entries to send. They do not depend on how the journal is cut into batches."""
    if rate is None:
        return list(entries), used
    sending, counts, storm = [], dict(used.counts), used.storm
    for entry in entries:
        if entry.type == "alert":
            period = entry.stream_time // rate.microseconds
            if period not in counts:
                sending += storm_entries(Allowance(storm=storm))
                storm = None
                if len(counts) == _PERIODS_KEPT:
                    del counts[next(iter(counts))]
            count = counts[period] = counts.pop(period, 0) + 1
            # Where times have no time of day, one period holds a whole day's alerts.
            if count > rate.alerts * max(1, entry.resolution / rate.microseconds):
                storm = _grown(storm, entry)
                continue
        sending.append(entry)
    return sending, Allowance(counts, storm)


def storm_entries(used: Allowance) -> list[Entry]:
    return [Entry("storm", 0, None, msgspec.json.encode(used.storm))] if used.storm else []


def _grown(storm: Storm | None, entry: Entry) -> Storm:
    alert = msgspec.json.decode(entry.body, type=_Named)
    storm = storm or Storm(f"storm-{alert.id}", 0, alert.time, alert.time, alert.id, alert.id)
    worst = storm.alerts
    if len(worst) < _ALERTS_CARRIED or alert.score > worst[-1].score:
        worst = [*worst, msgspec.json.decode(entry.body, type=Alert)]
        worst = heapq.nlargest(_ALERTS_CARRIED, worst, key=attrgetter("score"))
    count = storm.count + 1
    return replace(storm, count=count, last_time=alert.time, last_id=alert.id, alerts=worst)
