"""A feature, as a config describes it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

KINDS = ("ratio_to", "count", "sum", "distinct", "since_last", "speed", "rarity", "time_of_day")
OVER_DURATION = ("count", "sum", "distinct", "since_last")


class Feature(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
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
    by: str | None = None  # whose history
    log: bool = False
    scale: Annotated[float, Meta(ge=1e-300, le=1e300)] | None = None

    @property
    def kinds(self) -> list[str]:
        return [kind for kind in KINDS if getattr(self, kind) not in (None, False)]

    @property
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
    def needs_owner(self) -> bool:
        return self.kind in (*OVER_DURATION, "ratio_to", "speed")

    @property
    def needs_time(self) -> bool:
        return self.kind in (*OVER_DURATION, "speed", "time_of_day")
