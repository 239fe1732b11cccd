"""Checks the conditions of `[filter]`, of features and of rules."""

import math

from streamdet.config.schema import Config
from streamdet.core.errors import ConfigError, quote
from streamdet.features.spec import Condition, ConditionTable, conditions_of, is_number


def check_conditions(config: Config) -> None:
    _check("filter", config.filter)
    for name, feature in config.features.items():
        _check(f"features.{name}.where", feature.where)
    names = [rule.name for rule in config.rules]
    for rule in config.rules:
        key = f"rule {quote(rule.name)}"
        if names.count(rule.name) > 1:
            raise ConfigError(f"two rules are named {quote(rule.name)}")
        if not rule.when:
            raise ConfigError(f"{key} has nothing in when, so every record would alert")
        _check(f"{key}: when", rule.when)
        for name, condition in conditions_of(rule.when).items():
            if name in config.features and not all(map(is_number, condition.listed)):
                raise ConfigError(f"{key}: {name} is a feature, so it can only equal numbers")


def _check(key: str, table: ConditionTable) -> None:
    for name, condition in conditions_of(table).items():
        if condition == Condition():
            raise ConfigError(f"{key}.{name} needs in, not_in, min or max")
        low = -math.inf if condition.min is None else condition.min
        if not low <= (math.inf if condition.max is None else condition.max):
            raise ConfigError(f"{key}.{name} has a min and max that no number lies between")
