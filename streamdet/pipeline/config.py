"""The config's tables and keys, and what follows from them."""

import hashlib
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

from streamdet.core.batch import DAY, Decimal, Layout, TimeFormat
from streamdet.features.spec import Feature
from streamdet.pipeline.units import MAX_RECORDS, Span, parse_memory, parse_span
from streamdet.sinks.spec import Sink
from streamdet.sources.spec import Source

Count = Annotated[int, Meta(ge=1, le=MAX_RECORDS)]
_USUAL_WARMUP = 10_000


class Table(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Fields(Table, frozen=True):
    id: str | None = None
    time: str | None = None
    entity: str | None = None
    keep: tuple[str, ...] = ()
    time_format: TimeFormat | None = None
    decimal: Decimal | None = None

    @property
    def shown(self) -> tuple[str, ...]:
        """The fields that an alert carries."""
        return tuple(dict.fromkeys(filter(None, [self.entity, *self.keep])))


class Window(Table, frozen=True):
    length: int | str = 10_000
    slide: int | str | None = None
    warmup: Count | None = None
    min_records: Annotated[int, Meta(ge=0, le=MAX_RECORDS)] = 1000
    max_records: Count = 10_000_000
    max_jump: str | None = None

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


class Auditing(Table, frozen=True):
    every: int | str | None = None
    memory: str = "64MB"

    def span(self, window: Window) -> Span:
        if self.every is None:
            return Span(10 * window.span.records, window.span.microseconds)
        return parse_span("audit.every", self.every)

    @property
    def memory_bytes(self) -> int:
        return parse_memory("audit.memory", self.memory)


class History(Table, frozen=True):
    max_entities: Count = 2_000_000


class State(Table, frozen=True):
    dir: str = "state"
    prime: tuple[str, ...] = ()
    retain_records: Annotated[int, Meta(ge=0)] = 1_000_000
    retain_events: Annotated[int, Meta(ge=0)] = 100_000
    max_backlog: Count = 1_000_000


class Http(Table, frozen=True):
    listen: str = "127.0.0.1:9464"


class Config(Table, frozen=True):
    features: dict[str, Feature]
    distance: Distance | None = None
    lof: Lof | None = None
    audit: Auditing | None = None
    source: Source = Source()
    fields: Fields = Fields()
    window: Window = Window()
    history: History = History()
    sinks: tuple[Sink, ...] = field(default=(), name="sink")
    state: State = State()
    http: Http = Http()

    @property
    def delay(self) -> Span:
        return self.distance.delay_span if self.distance else Span()

    @property
    def layout(self) -> Layout:
        features, fields = self.features.values(), self.fields
        keys = tuple(dict.fromkeys(feature.by for feature in features if feature.by))
        return Layout(
            numbers=tuple(dict.fromkeys(feature.field for feature in features)),
            texts=tuple(dict.fromkeys(filter(None, [fields.id, *fields.shown, *keys]))),
            time=fields.time,
            keys=keys,
            time_format=fields.time_format,
            decimal=fields.decimal,
        )

    @property
    def digest(self) -> str:
        """Tells apart configs that can give different verdicts."""
        deciding = [
            self.fields.time,
            self.features,
            self.window,
            self.distance,
            self.lof,
            self.history,
        ]
        return hashlib.blake2b(msgspec.json.encode(deciding), digest_size=4).hexdigest()
