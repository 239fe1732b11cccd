"""Features and conditions, as a config describes them."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from streamdet.core.formats import MIN_CARD_DIGITS

KINDS = ("ratio_to", "count", "sum", "distinct", "since_last", "speed", "rarity", "time_of_day")
OVER_DURATION = ("count", "sum", "distinct", "since_last")
_SPANNING = ("count", "distinct", "since_last", "speed", "rarity")

Value = str | int | float | bool


def value_text(value: Value) -> str:
    """Spell a TOML value as a record's text would."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def is_number(value: Value) -> bool:
    return not isinstance(value, str | bool)


def is_like_a_card(value: Value) -> bool:
    """Whether a record's text would be masked, so that only its key can match this value."""
    return sum(map(str.isdigit, str(value))) >= MIN_CARD_DIGITS


class Condition(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What one field or feature must be."""

    among: tuple[Value, ...] | None = msgspec.field(default=None, name="in")
    not_in: tuple[Value, ...] | None = None
    min: float | None = None
    max: float | None = None

    @property
    def has_list(self) -> bool:
        return (self.among, self.not_in) != (None, None)

    @property
    def listed(self) -> tuple[Value, ...]:
        return (*(self.among or ()), *(self.not_in or ()))

    @property
    def needs_number(self) -> bool:
        has_decimals = any(isinstance(value, float) for value in self.listed)
        return has_decimals or (self.min, self.max) != (None, None)


ConditionTable = dict[str, Condition | Value | tuple[Value, ...]]


def conditions_of(table: ConditionTable) -> dict[str, Condition]:
    """Spell out the short form, in which bare values stand for `in`."""
    return {
        name: given
        if isinstance(given, Condition)
        else Condition(given if isinstance(given, tuple) else (given,))
        for name, given in table.items()
    }


class Feature(Struct, frozen=True, dict=True, forbid_unknown_fields=True, omit_defaults=True):
    """One feature. At most one of `KINDS` is set; with none, it is the field's value."""

    field: str | None = None
    abs: bool = False
    ratio_to: Literal["mean"] | None = None
    count: str | None = None
    sum: str | None = None
    distinct: str | None = None
    since_last: str | None = None
    speed: tuple[str, str] | None = None  # latitude and longitude
    rarity: bool = False
    time_of_day: bool | Literal["sin", "cos"] = False  # True stands for both
    by: str | Annotated[tuple[str, ...], Meta(min_length=1, max_length=16)] | None = None
    log: bool = False
    scale: Annotated[float, Meta(ge=1e-300, le=1e300)] | None = None
    where: ConditionTable = {}  # which records enter its history
    compare: bool = True  # whether it is a coordinate

    @property
    def kinds(self) -> list[str]:
        return [kind for kind in KINDS if getattr(self, kind) not in (None, False)]

    @cached_property
    def kind(self) -> str:
        return next(iter(self.kinds), "value")

    @property
    def duration(self) -> str | None:
        return str(getattr(self, self.kind)) if self.kind in OVER_DURATION else None

    @property
    def number(self) -> str | None:
        """The numeric field that it is made from."""
        return self.field if self.kind in ("value", "ratio_to", "sum") else None

    @property
    def category(self) -> str | None:
        """The field whose values it tells apart."""
        return self.field if self.kind in ("distinct", "rarity") else None

    @property
    def owner(self) -> tuple[str, ...]:
        """The fields that say whose history it is."""
        return (self.by,) if isinstance(self.by, str) and self.by else tuple(self.by or ())

    @property
    def spans_groups(self) -> bool:
        """Whether all groups share its history. Amounts differ in unit, so theirs do not."""
        return self.kind in _SPANNING

    @property
    def needs_owner(self) -> bool:
        return self.kind in (*OVER_DURATION, "ratio_to", "speed")

    @property
    def needs_time(self) -> bool:
        return self.kind in (*OVER_DURATION, "speed", "time_of_day")


class Part(NamedTuple):
    """One of the fields whose values make an entity."""

    field: str
    is_number: bool = False  # so that 10.5 and 10.50 are one value


Owner = tuple[Part, ...]  # with no part, all records are one entity


class FeaturePlan(NamedTuple):
    """What one extractor computes and remembers."""

    features: Mapping[str, Feature]
    columns: Mapping[str, int]  # of all the config's features, among a record's values
    durations: Mapping[str, int]  # in microseconds, of those that have one
    owners: Mapping[str, list[Owner]]
    max_entities: int
    dated: Owner | None = None  # whose entities have their first record's number kept

    @property
    def tables(self) -> list[Owner]:
        """Each kind of entity that is told apart."""
        owners = (owner for owned in self.owners.values() for owner in owned)
        return list(dict.fromkeys([*owners, *filter(None, [self.dated])]))
