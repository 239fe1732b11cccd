"""The whole config, and what follows from it."""

import hashlib
from functools import cached_property, partial
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from streamdet.config.tables import (
    Alerts,
    AuditSettings,
    Columns,
    Dedupe,
    Distance,
    Fields,
    History,
    Http,
    Lof,
    Metrics,
    Model,
    Mute,
    OtherLayout,
    Rule,
    State,
    Window,
    distinct_names,
)
from streamdet.config.units import Span, parse_span
from streamdet.core.batch import InputSchema, Layout
from streamdet.features.spec import (
    Condition,
    ConditionTable,
    Feature,
    FeaturePlan,
    Owner,
    Part,
    conditions_of,
    is_like_a_card,
    is_number,
)
from streamdet.sinks.spec import SinkConfig
from streamdet.sources.spec import LabelsConfig, SourceConfig
lazy from streamdet.features.conditions import filtered_out

_MAX_RULES, _MAX_LAYOUTS = 200, 50


class Config(Struct, frozen=True, dict=True, forbid_unknown_fields=True, omit_defaults=True):
    features: dict[str, Feature] = {}
    distance: Distance | None = None
    lof: Lof | None = None
    rules: Annotated[tuple[Rule, ...], Meta(max_length=_MAX_RULES)] = field(default=(), name="rule")
    model: Model | None = None
    labels: LabelsConfig | None = None
    audit: AuditSettings | None = None
    source: SourceConfig = SourceConfig()
    fields: Fields = Fields()
    layouts: Annotated[tuple[OtherLayout, ...], Meta(max_length=_MAX_LAYOUTS)] = field(
        default=(), name="layout"
    )
    window: Window = Window()
    filter: ConditionTable = {}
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
    def retain_records(self) -> int:
        usual = 10_000_000 if self.labels else 1_000_000
        return usual if self.state.retain_records is None else self.state.retain_records

    @property
    def horizon(self) -> int:
        """How long a record can be labelled, in microseconds."""
        return parse_span("labels.horizon", (self.labels or LabelsConfig()).horizon).microseconds

    @property
    def model_keys(self) -> tuple[str, ...]:
        """The fields whose habits and record of fraud the model is given. The entity is first."""
        return distinct_names([self.fields.entity, *self.model.keys]) if self.model else ()

    @property
    def holds_back(self) -> bool:
        """Whether any alert may be suppressed."""
        return bool(self.alerts.cooldown or self.alerts.budget or self.mutes)

    @property
    def follows_labels(self) -> bool:
        """Whether labels come from files or a topic."""
        return bool(self.labels and (self.labels.paths or self.labels.topic))

    @property
    def sources(self) -> list[SourceConfig]:
        """That of the records, and any of labels."""
        return [self.source, *([self.labels.source] if self.labels else [])]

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
    def coordinates(self) -> list[str]:
        """The features that are compared. They come first among the features."""
        return [name for name, feature in self.features.items() if feature.compare]

    @cached_property
    def amount(self) -> str | None:
        """The field that holds a record's amount."""
        numbers = (feature.number for feature in self.features.values())
        return self.fields.amount or next(filter(None, numbers), None)

    @cached_property
    def mends(self) -> bool:
        """Whether a change in the amount's unit is mended."""
        used = {feature.number for feature in self.features.values()}
        return self.window.adapt and self.amount in used - {None}

    @cached_property
    def spanning_plan(self) -> FeaturePlan:
        """The features whose history spans the groups."""
        return self._plan(spanning=True)

    @cached_property
    def group_plan(self) -> FeaturePlan:
        """The features that each group computes by itself."""
        return self._plan(spanning=False)

    def _plan(self, *, spanning: bool) -> FeaturePlan:
        own = {name: each for name, each in self.features.items() if each.spans_groups == spanning}
        entity = self.fields.entity
        return FeaturePlan(
            own,
            {name: column for column, name in enumerate(self.features)},
            self.durations,
            {name: self._owners_of(each) for name, each in own.items()},
            self.history.max_entities,
            (Part(entity),) if entity and self.mends and not spanning else None,
        )

    def _owners_of(self, feature: Feature) -> list[Owner]:
        amounts = {self.amount, *(each.number for each in self.features.values())}
        owner = tuple(Part(by, by in amounts and len(feature.owner) > 1) for by in feature.owner)
        if feature.rarity and feature.field:
            return [owner, (*owner, Part(feature.field))]
        return [owner] if owner else []

    @property
    def history_fields(self) -> tuple[str, ...]:
        """The text fields whose values the features tell apart."""
        return distinct_names(
            name
            for each in self.features.values()
            for name in (
                *(p.field for owner in self._owners_of(each) for p in owner if not p.is_number),
                each.category,
            )
        )

    @property
    def _masked_conditions(self) -> list[tuple[str, Condition]]:
        """The conditions on fields that are tested once card numbers are masked."""
        wheres = (each.where for each in self.features.values())
        whens = ({n: c for n, c in r.when.items() if n not in self.features} for r in self.rules)
        return [pair for table in (*wheres, *whens) for pair in conditions_of(table).items()]

    @property
    def _field_conditions(self) -> list[tuple[str, Condition]]:
        return [*conditions_of(self.filter).items(), *self._masked_conditions]

    @property
    def keyed_fields(self) -> tuple[str, ...]:
        texts = self.text_fields
        cards = (
            name
            for name, condition in self._masked_conditions
            if name in texts and any(map(is_like_a_card, condition.listed))
        )
        return distinct_names(
            [*self.history_fields, self.fields.entity, self.fields.id, *cards, *self.model_keys]
        )

    @property
    def _number_fields(self) -> tuple[str, ...]:
        """The fields that are read as numbers. Those that features are made from come first."""
        features = self.features.values()
        places = (name for feature in features for name in feature.speed or ())
        bounded = (name for name, condition in self._field_conditions if condition.needs_number)
        return distinct_names(
            [
                *(each.number for each in features),
                *places,
                *bounded,
                self.amount,
                *(self.model.numbers if self.model else ()),
            ]
        )

    @property
    def text_fields(self) -> tuple[str, ...]:
        """The fields that are read as text, except the id."""
        numbers = self._number_fields
        listed = (
            name
            for name, condition in self._field_conditions
            if condition.has_list
            and not (name in numbers and all(map(is_number, condition.listed)))
        )
        return distinct_names(
            [*self.fields.shown, *self.history_fields, self.window.by, *listed, *self.model_keys]
        )

    @cached_property
    def input_schema(self) -> InputSchema:
        fields, numbers = self.fields, self._number_fields
        needed = distinct_names(feature.number for feature in self.features.values())
        places = (name for feature in self.features.values() for name in feature.speed or ())
        strict = {*needed, *places, *self.filter, self.amount}  # a rule must not hide a record
        return InputSchema(
            numbers=numbers,
            texts=distinct_names([fields.id, *self.text_fields]),
            time=fields.time_name,
            keys=distinct_names([*self.history_fields, self.window.by]),
            optional=numbers[len(needed) :],
            lenient=tuple(name for name in numbers if name not in strict),
            id=fields.id,
            time_format=fields.time_format,
            decimal=fields.decimal,
            separator=fields.separator,
            short_rows=fields.short_rows,
            amount=self.amount,
            made_of=self._made_of(fields),
            layouts=tuple(
                Layout(
                    self._made_of(each),
                    each.time_format,
                    each.decimal,
                    each.separator,
                    each.short_rows,
                )
                for each in self.layouts
            ),
            mask=fields.mask,
            filtered_out=partial(filtered_out, self.filter) if self.filter else None,
        )

    def _made_of(self, layout: Columns) -> frozendict[str, tuple[str, ...]]:
        """A layout's columns for each field. What it leaves out is as in `[fields]`."""
        fields = self.fields
        amount = layout.sides or ((layout.amount,) if layout.amount else fields.sides)
        texts = [(fields.id, layout.id), (fields.entity, layout.entity)]
        texts += [(self.window.by, layout.currency)] if isinstance(layout, OtherLayout) else []
        pairs = [
            (fields.time_name, layout.time_parts or fields.time_parts),
            (self.amount if amount else None, amount),
            *((name, (own,) if own else ()) for name, own in texts if own is not None),
        ]
        return frozendict({name: own for name, own in pairs if name and own != (name,)})

    @cached_property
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
            *self.rules,
        ]
        return _digest(deciding)

    @cached_property
    def model_digest(self) -> str:
        return _digest([self.digest, self.model, self.horizon])

    @cached_property
    def without_model(self) -> Config:
        return msgspec.structs.replace(self, model=None)


def _digest(settings: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(settings), digest_size=4).hexdigest()
