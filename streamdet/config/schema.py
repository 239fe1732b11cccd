"""The config's tables and keys, and what follows from them."""

import hashlib
import math
from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

from streamdet.config.units import MAX_RECORDS, Span, parse_memory, parse_span
from streamdet.core.batch import DAY, InputSchema
from streamdet.core.formats import Decimal, TimeFormat
from streamdet.features.spec import Feature
from streamdet.sinks.spec import SinkConfig
from streamdet.sources.spec import SourceConfig, parse_time

Count = Annotated[int, Meta(ge=1, le=MAX_RECORDS)]
Value = str | int | bool
_USUAL_WARMUP = 10_000


def value_text(value: Value) -> str:
    """Spell a TOML value as a record's text would."""
    return str(value).lower() if isinstance(value, bool) else str(value)


class Table(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Fields(Table, frozen=True):
    id: str | None = None
    time: str | None = None
    entity: str | None = None
    keep: tuple[str, ...] = ()
    time_format: TimeFormat | None = None
    decimal: Decimal | None = None
    mask: bool = True

    @property
    def shown(self) -> tuple[str, ...]:
        """The fields that an alert carries."""
        return _names([self.entity, *self.keep])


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

    @property
    def grouped(self) -> bool:
        return bool(self.by) or self.scope == "partition"

    def value_in(self, group: str) -> str:
        """A group's name is its partition, its value of `by`, or both with a slash between."""
        return group.partition("/")[2] if self.by and self.scope == "partition" else group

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


class Condition(Table, frozen=True):
    """What one field must be for its record to be judged."""

    among: tuple[Value, ...] | None = field(default=None, name="in")
    not_in: tuple[Value, ...] | None = None
    min: float | None = None
    max: float | None = None


class Dedupe(Table, frozen=True):
    last: Annotated[int, Meta(ge=1, le=100_000_000)] = 1_000_000


class Alerts(Table, frozen=True):
    cooldown: str | None = None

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
    retain_records: Annotated[int, Meta(ge=0)] = 1_000_000
    retain_events: Annotated[int, Meta(ge=0)] = 100_000
    max_backlog: Count = 1_000_000


class Http(Table, frozen=True):
    listen: str = "127.0.0.1:9464"
    page: bool = True
    token: str | None = None


class Config(Table, frozen=True):
    features: dict[str, Feature]
    distance: Distance | None = None
    lof: Lof | None = None
    audit: AuditSettings | None = None
    source: SourceConfig = SourceConfig()
    fields: Fields = Fields()
    window: Window = Window()
    filter: dict[str, Condition | Value | tuple[Value, ...]] = {}
    dedupe: Dedupe | None = None
    alerts: Alerts = Alerts()
    mutes: tuple[Mute, ...] = field(default=(), name="mute")
    history: History = History()
    metrics: Metrics = Metrics()
    sinks: tuple[SinkConfig, ...] = field(default=(), name="sink")
    state: State = State()
    http: Http = Http()

    @property
    def delay(self) -> Span:
        return self.distance.delay_span if self.distance else Span()

    @property
    def holds_back(self) -> bool:
        """Whether any alert may be suppressed."""
        return bool(self.alerts.cooldown or self.mutes)

    @property
    def sink_names(self) -> list[str]:
        """The sinks' names, by type and order, such as webhook-1."""
        types = [sink.type for sink in self.sinks]
        return [f"{kind}-{types[: index + 1].count(kind)}" for index, kind in enumerate(types)]

    @property
    def durations(self) -> dict[str, int]:
        """The duration of each feature that has one, in microseconds."""
        return {
            name: parse_span(f"features.{name}.{feature.kind}", feature.duration).microseconds
            for name, feature in self.features.items()
            if feature.duration is not None
        }

    @property
    def conditions(self) -> dict[str, Condition]:
        return {
            name: condition
            if isinstance(condition, Condition)
            else Condition(condition if isinstance(condition, tuple) else (condition,))
            for name, condition in self.filter.items()
        }

    @property
    def history_fields(self) -> tuple[str, ...]:
        """The text fields whose values the features tell apart."""
        return _names(name for each in self.features.values() for name in (each.by, each.category))

    @property
    def keyed_fields(self) -> tuple[str, ...]:
        return _names([*self.history_fields, self.fields.entity, self.fields.id])

    @property
    def text_fields(self) -> tuple[str, ...]:
        """The fields that are read as text, except the id."""
        listed = (
            n
            for n, condition in self.conditions.items()
            if (condition.among, condition.not_in) != (None, None)
        )
        return _names([*self.fields.shown, *self.history_fields, self.window.by, *listed])

    @property
    def input_schema(self) -> InputSchema:
        features, fields = self.features.values(), self.fields
        needed = _names(feature.number for feature in features)
        bounded = (
            n
            for n, condition in self.conditions.items()
            if (condition.min, condition.max) != (None, None)
        )
        places = (name for feature in features for name in feature.speed or ())
        numbers = _names([*needed, *places, *bounded])
        return InputSchema(
            numbers=numbers,
            texts=_names([fields.id, *self.text_fields]),
            time=fields.time,
            keys=_names([*self.history_fields, self.window.by]),
            optional=numbers[len(needed) :],
            time_format=fields.time_format,
            decimal=fields.decimal,
            mask=fields.mask,
        )

    @property
    def digest(self) -> str:
        """A hash of the settings that decide verdicts."""
        deciding = [
            self.fields.time,
            self.features,
            self.window,
            self.distance,
            self.lof,
            self.history,
            self.filter,
            self.dedupe,
        ]
        return hashlib.blake2b(msgspec.json.encode(deciding), digest_size=4).hexdigest()


def _names(names: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, names)))
