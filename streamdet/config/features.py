"""Completes and checks the `[features]` table."""

from msgspec.structs import replace

from streamdet.config.schema import Config
from streamdet.core.errors import ConfigError
from streamdet.features.spec import Feature

MAX_FEATURES = 64


def with_features(config: Config) -> Config:
    """Fill in each history's owner, split a time of day in two, and put coordinates first."""
    features: dict[str, Feature] = {}
    for name, feature in sorted(config.features.items(), key=lambda item: not item[1].compare):
        if len(feature.owner) == 1:
            feature = replace(feature, by=feature.owner[0])
        if feature.needs_owner:
            feature = replace(feature, by=feature.by or config.fields.entity)
        _check(f"features.{name}", feature, bool(config.fields.time))
        if feature.time_of_day:  # one scale for both, or the circle would be an ellipse
            feature = replace(feature, scale=feature.scale or 1.0)
        if feature.time_of_day is True:
            features[f"{name}_sin"] = replace(feature, time_of_day="sin")
            features[f"{name}_cos"] = replace(feature, time_of_day="cos")
        else:
            features[name] = feature
    if len(features) > MAX_FEATURES:
        raise ConfigError(f"[features] has {len(features):,} entries; the limit is {MAX_FEATURES}")
    config = replace(config, features=features)
    if (config.distance or config.lof) and not config.coordinates:
        lack = "has only features with compare = false" if features else "is missing or empty"
        raise ConfigError(f"[features] {lack}, so records have no distance to each other")
    _ = config.durations
    return config


def _check(key: str, feature: Feature, timed: bool) -> None:
    kind = feature.kind
    takes_field = kind in ("value", "ratio_to", "sum", "distinct", "rarity")
    faults = {
        f"has {' and '.join(feature.kinds)}; make a feature for each": len(feature.kinds) > 1,
        "needs a field": takes_field and not feature.field,
        f"has {kind}, which takes no field": feature.field and not takes_field,
        "has abs, which needs a numeric field": feature.abs and not feature.number,
        "needs by, or fields.entity, to say whose history": feature.needs_owner and not feature.by,
        'has by, which needs a history, such as ratio_to = "mean"': (
            feature.by and not feature.needs_owner and not feature.rarity
        ),
        'has where, which needs a history, such as count = "1h"': (
            feature.where and not feature.needs_owner and not feature.rarity
        ),
        "has a blank name in by": not all(feature.owner),
        f"has {kind}, so fields.time must name the records' time": feature.needs_time and not timed,
    }
    for fault, present in faults.items():
        if present:
            raise ConfigError(f"{key} {fault}")
