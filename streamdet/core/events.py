"""The events that the pipeline raises. They encode to strict JSON."""

import os
from typing import Literal, NamedTuple

from msgspec import Struct

from streamdet.core.batch import Batch

EventType = Literal[
    "alert", "suppressed", "window", "reject", "drift", "audit", "dead_letter", "label", "model"
]
INFINITE = 1e308  # JSON has no infinity

Position = dict[str, str | int]


class FeatureValue(Struct, gc=False, omit_defaults=True):
    value: float
    typical: float | None = None  # None until it is learnt
    share: float | None = None  # of the distance, for a detector that measures one


class Neighbour(Struct, gc=False):
    record_id: str
    distance: float


class Contribution(Struct, gc=False):
    value: float | None  # None if it was missing, or is a category
    weight: float  # what it added to the log of the odds


class Alert(Struct, tag="alert", gc=False, omit_defaults=True):
    id: str
    detector: str
    record_id: str
    time: str | None
    score: float
    summary: str
    record: dict[str, str | None]
    features: dict[str, FeatureValue]
    source: Position
    config: str
    nearest: list[Neighbour] = []
    amount: float | None = None
    rule: str | None = None
    inputs: dict[str, Contribution] = {}
    group: str | None = None


class Suppressed(Struct, tag="suppressed", gc=False):
    reason: str
    alert: Alert


class Ranked(Struct, gc=False):
    record_id: str
    score: float


class Window(Struct, tag="window", gc=False, omit_defaults=True):
    time: str | None
    records: int
    size: int
    waiting: int
    needed: int | None
    cells: dict[str, int] | None
    outliers: int
    entered: list[str]
    left: list[str]
    top: list[Ranked]
    config: str
    group: str | None = None


class Reject(Struct, tag="reject", gc=False):
    source: Position
    reason: str

    @property
    def place(self) -> str:
        return place_of(self.source)


class DeadLetter(Struct, tag="dead_letter", gc=False):
    source: Position
    reason: str
    message: bytes


class Drift(Struct, tag="drift", gc=False, omit_defaults=True):
    time: str | None
    feature: str
    median: float
    spread: float
    learnt_median: float
    learnt_spread: float
    summary: str
    factor: float | None = None  # by which the scales were multiplied, if it was mended
    group: str | None = None


class Audit(Struct, tag="audit", gc=False, omit_defaults=True):
    time: str | None
    records: int
    size: int
    algorithm: str
    pages: int
    passes: float
    outliers: int
    disagreements: int
    missed: list[str]
    spurious: list[str]
    summary: str
    group: str | None = None


class Label(Struct, tag="label", gc=False, omit_defaults=True):
    record_id: str
    verdict: str
    time: str | None
    standing: str  # the record's verdict now, which a later label may have given
    group: str | None = None


class ModelFitted(Struct, tag="model", gc=False, omit_defaults=True):
    time: str
    frauds: int
    records: int
    reported: float  # the share of fraud that is thought to get a label
    inputs: dict[str, float]  # those that matter most, with their shares of the gain
    summary: str
    partition: str | None = None


class Outlier(Struct, tag="outlier", gc=False, kw_only=True, omit_defaults=True):
    """A result of `scan`."""

    row: int
    neighbors: int | None = None
    score: float | None = None
    values: dict[str, float]
    record: dict[str, str | None]
    source: Position


class Storm(Struct, tag="storm", gc=False):
    id: str
    count: int
    first_time: str | None
    last_time: str | None
    first_id: str
    last_id: str
    alerts: list[Alert] = []  # those with the highest scores, highest first


Event = (
    Alert | Suppressed | Window | Reject | DeadLetter | Drift | Audit | Label | ModelFitted | Storm
)


class Emitted(NamedTuple):
    order: int  # its place among the events of one step
    stream_time: int
    event: Event
    resolution: int = 0  # of stream time until then: a day if times have no time of day


class Notice(NamedTuple):
    """A line for the log."""

    level: int
    text: str


def alert_in(event: Alert | Suppressed) -> Alert:
    return event.alert if isinstance(event, Suppressed) else event


def place_of(source: Position) -> str:
    return " ".join(str(part) for pair in source.items() for part in pair).removeprefix("file ")


def short_place(source: Position) -> str:
    """Spell a record's source without its folders, for a file that may be passed on."""
    return place_of({k: os.path.basename(str(v)) if k == "file" else v for k, v in source.items()})


def rejects_of(batch: Batch) -> list[Reject]:
    return [
        Reject(batch.origins[row.origin].describe(row.position), row.reason) for row in batch.faults
    ]


def event_type(event: Event) -> str:
    return str(event.__struct_config__.tag)
