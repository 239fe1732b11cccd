"""A feature, as a config describes it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class Feature(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    field: str
    abs: bool = False
    ratio_to: Literal["mean"] | None = None
    by: str | None = None  # whose mean
    scale: Annotated[float, Meta(ge=1e-300, le=1e300)] | None = None
