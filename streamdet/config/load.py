"""Reads and checks a config, and says what is wrong with it in the user's terms."""

import math
import os
import re
import tomllib
from datetime import date
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect
from msgspec.structs import replace

from streamdet.config.conditions import check_conditions
from streamdet.config.endpoints import check_addresses, with_endpoints
from streamdet.config.features import with_features
from streamdet.config.formats import check_separator, check_time_format
from streamdet.config.schema import Config
from streamdet.config.tables import Columns
from streamdet.core.errors import ConfigError, quote, suggest
from streamdet.core.masking import mask_cards
from streamdet.features.spec import value_text
from streamdet.sources.spec import LabelsConfig

_MAX_BYTES = 1 << 20
_TOML_WORDS = {"object": "table", "str": "text", "int": "whole number", "float": "number"}


def load_config(path: Path, *, connecting: bool = False) -> Config:
    """Only if `connecting` must the environment hold what its source and sinks refer to."""
    try:
        config = parse_config(read_tables(path), path.parent, connecting)
        if connecting:
            check_addresses(config)
        return config
    except OSError as error:
        raise ConfigError(f"cannot read the config {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not a TOML file: {error}") from None
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def read_tables(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise ConfigError(f"a config may have at most {_MAX_BYTES >> 20} MB")
    return tomllib.loads(data.decode("utf-8-sig"))


def parse_config(tables: dict[str, Any], folder: Path = Path(), connecting: bool = False) -> Config:
    """A checked config. Relative paths start from `folder`."""
    tables = _expand(tables, connecting)
    _check_value("", tables, inspect.type_info(Config))
    try:
        config = msgspec.convert(tables, Config)
    except msgspec.ValidationError as error:
        raise ConfigError(_in_toml_words(str(error))) from None
    if config.model and not config.labels:
        config = replace(config, labels=LabelsConfig())
    config = _with_layouts(with_endpoints(with_features(config), folder))
    _check_learning(config)
    check_conditions(config)
    _check_control(config)
    _check_window(config)
    return config


def _expand(value: Any, required: bool) -> Any:
    """Put the environment's values in place of ${NAME}."""

    def variable(match: re.Match[str]) -> str:
        if required and match[1] not in os.environ:
            raise ConfigError(f"the environment variable {match[1]} is not set")
        return os.environ.get(match[1], match[0])

    if isinstance(value, dict):
        return {key: _expand(inner, required) for key, inner in value.items()}
    if isinstance(value, list):
        return [_expand(inner, required) for inner in value]
    if isinstance(value, date):  # TOML's own dates and times
        return value.isoformat()
    return re.sub(r"\$\{(\w+)\}", variable, value) if isinstance(value, str) else value


def _check_value(key: str, value: Any, kind: inspect.Type) -> None:
    """Find unknown keys and choices, which msgspec would refuse without a suggestion."""
    if isinstance(kind, inspect.StructType) and isinstance(value, dict):
        fields = {field.encode_name: field for field in kind.fields}
        prefix = key and key + "."
        for name, inner in value.items():
            if name not in fields:
                raise ConfigError(f"unknown key {quote(prefix + name)}; {suggest(name, fields)}")
            _check_value(prefix + name, inner, fields[name].type)
        for name, field in fields.items():
            if field.required and name not in value:
                raise ConfigError(f"{prefix + name if key else f'[{name}]'} is missing")
    elif isinstance(kind, inspect.DictType) and isinstance(value, dict):
        for name, inner in value.items():
            _check_value(f"{key}.{name}", inner, kind.value_type)
    elif isinstance(kind, inspect.VarTupleType) and isinstance(value, list):
        for item in value:
            _check_value(key, item, kind.item_type)
    elif isinstance(kind, inspect.UnionType) and not isinstance(value, bool):
        for option in kind.types:
            _check_value(key, value, option)
    elif isinstance(kind, inspect.LiteralType) and value not in kind.values:
        choices = map(str, kind.values)
        raise ConfigError(f"{key} cannot be {quote(value)}; {suggest(str(value), choices)}")


def _in_toml_words(message: str) -> str:
    complaint, _, place = message.replace(" | null", "").replace("`", "").partition(" - at $.")
    complaint = re.sub(r"\w+", lambda word: _TOML_WORDS.get(word[0], word[0]), complaint)
    return f"{place.replace('[...]', '')}: {complaint.replace(' | ', ' or ').lower()}"


def _with_layouts(config: Config) -> Config:
    def checked[Table: Columns](table: str, layout: Table) -> Table:
        if bool(layout.debit) != bool(layout.credit):
            raise ConfigError(f"{table}.debit and {table}.credit go together")
        if layout.debit and not config.amount:
            raise ConfigError(f"{table}.debit and {table}.credit need fields.amount, as their name")
        if layout.time_format is not None:
            check_time_format(f"{table}.time_format", layout.time_format)
        if layout.separator is None:
            return layout
        return replace(layout, separator=check_separator(f"{table}.separator", layout.separator))

    if config.labels and config.labels.time_format is not None:
        check_time_format("labels.time_format", config.labels.time_format)
    layouts = tuple(checked("layout", each) for each in config.layouts)
    return replace(config, fields=checked("fields", config.fields), layouts=layouts)


def _check_control(config: Config) -> None:
    fields = config.fields
    if config.dedupe and not fields.id:
        raise ConfigError("[dedupe] needs fields.id")
    if config.alerts.cooldown_microseconds and not (fields.entity and fields.time):
        raise ConfigError("alerts.cooldown needs fields.entity and fields.time")
    if config.metrics.groups and not config.window.grouped:
        raise ConfigError("metrics.groups lists values of window.by, which is not set")
    if (budget := config.alerts.budget_rate) and not (fields.time and budget[0]):
        raise ConfigError("alerts.budget needs fields.time, and a count of at least 1")
    for mute in config.mutes:
        if (mute.field or fields.entity) not in fields.shown:
            raise ConfigError("mute.field must be fields.entity or one of fields.keep")
        value = value_text(mute.value)
        if fields.mask and mute.field not in (None, fields.entity) and mask_cards(value) != value:
            raise ConfigError(
                "only the entity can be muted by a whole card number; for another field, write "
                f'"{mask_cards(value)}", which mutes every card that ends so'
            )
        if mute.until_microseconds < math.inf and not fields.time:
            raise ConfigError("mute.until is in stream time, so it needs fields.time")


def _check_learning(config: Config) -> None:
    fields, labels, model = config.fields, config.labels, config.model
    if labels and config.horizon and labels.time and not fields.time:
        raise ConfigError("labels.time is held against the records' time, so it needs fields.time")
    if model and model.refit_microseconds and not (fields.time and config.amount):
        raise ConfigError("[model] needs fields.time and fields.amount")
    for name in (*model.keys, *model.numbers) if model else ():
        if name.casefold() in {each.casefold() for each in (fields.id, *fields.time_parts) if each}:
            raise ConfigError(
                f"[model] lists {quote(name)}, but an id or a time teaches it nothing"
            )


def _check_window(config: Config) -> None:
    window, distance = config.window, config.distance
    durations = {
        "window.length": window.span.microseconds,
        "window.slide": window.slide_span.microseconds,
        "window.max_jump": window.max_jump is not None and window.max_jump_microseconds,
        "distance.delay": config.delay.microseconds,
        "audit.every": config.audit and config.audit.span(window).microseconds,
    }
    for key, is_duration in durations.items():
        if is_duration and not config.fields.time:
            raise ConfigError(f"{key} is a duration, so fields.time must name the records' time")
    if not distance and not (config.lof or config.rules or config.model):
        raise ConfigError("no detector would run; add [distance], [lof], [model] or a [[rule]]")
    if config.audit and config.audit.memory_bytes and not distance:
        raise ConfigError("[audit] checks the distance detector, so it needs [distance]")
    if distance and distance.min_neighbors is None and distance.fraction is None:
        raise ConfigError("[distance] needs min_neighbors, fraction or both")
    neighbours = {
        "distance.min_neighbors": (distance.min_neighbors or 1) if distance else 0,
        "lof.neighbors": config.lof.neighbors if config.lof else 0,
    }
    for key, needed in neighbours.items():
        if needed >= window.capacity:
            raise ConfigError(
                f"a window of {window.capacity:,} records can never hold a record and the "
                f"{needed:,} neighbours that it needs; lengthen it, or lower {key}"
            )
