"""The config's tables and their keys."""

import math
from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta, Struct

from streamdet.config.units import MAX_RECORDS, Span, parse_memory, parse_rate, parse_span
from streamdet.core.batch import DAY
from streamdet.core.formats import Decimal, TimeFormat
from streamdet.features.spec import (
    ConditionTable,
    Value,
)
from streamdet.sinks.storm import Rate
from streamdet.sources.spec import parse_time

Count = Annotated[int, Meta(ge=1, le=MAX_RECORDS)]
_USUAL_WARMUP = 10_000


class Table(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Columns(Table, frozen=True):
    """Which columns have each role, and how they are written."""

    id: str | None = None
    time: str | Annotated[tuple[str, ...], Meta(min_length=1, max_length=8)] | None = None
    entity: str | None = None
    amount: str | None = None
    debit: str | None = None
    credit: str | None = None
    time_format: TimeFormat | None = None
    decimal: Decimal | None = None
    separator: str | None = None
    short_rows: bool = False

    @property
    def time_parts(self) -> tuple[str, ...]:
        return (self.time,) if isinstance(self.time, str) and self.time else tuple(self.time or ())

    @property
    def sides(self) -> tuple[str, ...]:
        return (self.debit, self.credit) if self.debit and self.credit else ()


class OtherLayout(Columns, frozen=True):
    currency: str | None = None


class Fields(Columns, frozen=True):
    keep: tuple[str, ...] = ()
    mask: bool = True

    @property
    def time_name(self) -> str | None:
        return " + ".join(self.time_parts) or None

    @property
    def shown(self) -> tuple[str, ...]:
        """The fields that an alert carries."""
        return distinct_names([self.entity, *self.keep])


class Window(Table, frozen=True):
    length: int | str = 10_000
    slide: int | str | None = None
    warmup: Count | None = None
    min_records: Annotated[int, Meta(ge=0, le=MAX_RECORDS)] = 1000
    max_records: Count = 10_000_000
    max_jump: str | None = None
    by: str | None = None
    max_groups: Annotated[int, Meta(ge=1, le=100_000)] = 1000
    scope: Literal["stream", "partition"] = "stream"
    adapt: bool = True

    @property
    def grouped(self) -> bool:
        return bool(self.by) or self.scope == "partition"

    def value_in(self, group: str) -> str:
        """A group's name is its partition, its value of `by`, or both with a slash between."""
        return group.partition("/")[2] if self.by and self.scope == "partition" else group

    def scope_of(self, group: str) -> str:
        """The partition that a group is in, or "" if windows are not per partition."""
        return group.partition("/")[0] if self.scope == "partition" else ""

    @property
    def span(self) -> Span:
        return parse_span("window.length", self.length)

    @property
    def capacity(self) -> int:
        return self.span.records or self.max_records

    @property
    def slide_span(self) -> Span:
        if self.slide is None:
            return Span(*(-(-length // 10) for length in self.span))
        return parse_span("window.slide", self.slide)

    @property
    def warmup_records(self) -> int:
        return self.warmup or min(_USUAL_WARMUP, self.capacity)

    @property
    def max_jump_microseconds(self) -> int:
        if self.max_jump is None:
            return self.span.microseconds or DAY
        return parse_span("window.max_jump", self.max_jump).microseconds


class Distance(Table, frozen=True):
    radius: Annotated[float, Meta(ge=1e-100, le=1e100)] | None = None
    min_neighbors: Count | None = None
    fraction: Annotated[float, Meta(gt=0, lt=1)] | None = None
    delay: int | str = 0

    @property
    def delay_span(self) -> Span:
        return parse_span("distance.delay", self.delay, zero=True)


class Lof(Table, frozen=True):
    neighbors: Annotated[int, Meta(ge=1, le=10_000)] = 50
    top: Annotated[int, Meta(ge=1, le=10_000)] = 10
    min_score: Annotated[float, Meta(ge=0)] = 3.0
    resolution: Annotated[float, Meta(ge=1e-100, le=1e100)] = 0.05
    duplicates: Literal["distinct", "textbook"] = "distinct"


class AuditSettings(Table, frozen=True):
    every: int | str | None = None
    memory: str = "64MB"

    def span(self, window: Window) -> Span:
        if self.every is None:
            return Span(10 * window.span.records, window.span.microseconds)
        return parse_span("audit.every", self.every)

    @property
    def memory_bytes(self) -> int:
        return parse_memory("audit.memory", self.memory)


class Rule(Table, frozen=True):
    name: Annotated[str, Meta(min_length=1, max_length=200)]
    when: ConditionTable


class Model(Table, frozen=True):
    keys: Annotated[tuple[str, ...], Meta(max_length=16)] = ()
    numbers: Annotated[tuple[str, ...], Meta(max_length=200)] = ()
    refit: str = "1d"
    min_score: Annotated[float, Meta(gt=0, le=1)] = 0.5

    @property
    def refit_microseconds(self) -> int:
        return parse_span("model.refit", self.refit).microseconds


class Dedupe(Table, frozen=True):
    last: Annotated[int, Meta(ge=1, le=100_000_000)] = 1_000_000


class Alerts(Table, frozen=True):
    cooldown: str | None = None
    budget: str | None = None

    @property
    def budget_rate(self) -> Rate | None:
        return None if self.budget is None else parse_rate("alerts.budget", self.budget)

    @property
    def cooldown_microseconds(self) -> int:
        return parse_span("alerts.cooldown", self.cooldown or 0, zero=True).microseconds


class Mute(Table, frozen=True):
    value: Value
    field: str | None = None  # by default the entity
    until: str | None = None

    @property
    def until_microseconds(self) -> float:
        return parse_time("mute.until", self.until) if self.until else math.inf


class Metrics(Table, frozen=True):
    groups: Annotated[tuple[Value, ...], Meta(max_length=1000)] = ()


class History(Table, frozen=True):
    max_entities: Count = 2_000_000


class State(Table, frozen=True):
    dir: str = "state"
    key_file: str | None = None
    prime: tuple[str, ...] = ()
    retain_records: Annotated[int, Meta(ge=0)] | None = None
    retain_events: Annotated[int, Meta(ge=0)] = 100_000
    max_backlog: Count = 1_000_000


class Http(Table, frozen=True):
    listen: str = "127.0.0.1:9464"
    page: bool = True
    token: str | None = None


def distinct_names(names: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, names)))
