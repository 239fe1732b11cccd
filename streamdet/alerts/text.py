"""Numbers, times and reasons, as events spell them."""

import math
from collections.abc import Callable

import numpy as np

from streamdet.core.arrays import Ints
from streamdet.features.spec import Feature
lazy from streamdet.features.conditions import Candidates

_MAX_SHOWN = 100  # characters of a text


def iso_times(times: Ints) -> list[str]:
    texts = np.datetime_as_string(times.view("M8[us]")).tolist()
    return [time.removesuffix(".000000") + "Z" for time in texts]


def iso_time(time: int) -> str:
    return iso_times(np.array([time]))[0]


def number(value: float) -> str:
    return f"{value:,.2f}" if 0.1 <= abs(value) < 1e15 or not value else f"{value:.3g}"


def short_number(value: float) -> str:
    """A whole number has no decimals, and NaN is empty."""
    return "" if math.isnan(value) else number(value).removesuffix(".00")


def facts_of(candidates: Candidates, names: list[str]) -> list[str]:
    """What each record has under these names. Conditions are never shown: they may list cards."""
    columns = []
    for name in names:
        if candidates.has("text", name):
            shown = [(text or "")[:_MAX_SHOWN] for text in candidates.batch.shown_texts(name)]
        else:
            numbers = candidates.numbers(name)
            assert numbers is not None
            shown = list(map(short_number, numbers.tolist()))
        columns.append([f"{name} is {value or 'blank'}" for value in shown])
    return list(map(", ".join, zip(*columns, strict=True)))


def times_over(ratio: float) -> str:
    return f"{ratio:,.0f}x" if 9.95 <= ratio < 1e9 else f"{ratio:.2g}x"


def _unlogged(value: float) -> float:
    return math.copysign(math.expm1(min(abs(value), 709)), value)


def _duration(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.3g} s"


def _whose(feature: Feature) -> str:
    return "/".join(feature.owner)


_HISTORIES: dict[str, Callable[[Feature, float, float], str]] = {
    "count": lambda feature, value, usual: (
        f"this {_whose(feature)} has {value:,.0f} record{'s' * (round(value) != 1)} within "
        f"{feature.count}, against the usual {usual:,.0f}"
    ),
    "sum": lambda feature, value, usual: (
        f"this {_whose(feature)}'s {feature.field} adds up to {number(value)} within "
        f"{feature.sum}, against the usual {number(usual)}"
    ),
    "distinct": lambda feature, value, usual: (
        f"this {_whose(feature)} has {value:,.0f} different {feature.field} values within "
        f"{feature.distinct}, against the usual {usual:,.0f}"
    ),
    "since_last": lambda feature, value, usual: (
        f"{_duration(value)} since this {_whose(feature)}'s last record, against the usual "
        f"{_duration(usual)}"
    ),
    "speed": lambda feature, value, usual: (
        f"this {_whose(feature)} moved at {value:,.0f} km/h since its last place, against the "
        f"usual {usual:,.0f}"
    ),
    "rarity": lambda feature, value, usual: (
        f"1 in {2**value:,.0f} records{f' of this {_whose(feature)}' if feature.by else ''} has "
        f"this {feature.field}, against the usual 1 in {2**usual:,.0f}"
    ),
    "time_of_day": lambda feature, value, usual: "the time of day stands out",
}


class Describer:
    """Says how one feature of a record stands out."""

    def __init__(self, name: str, feature: Feature, typical: float, starting_mean: float) -> None:
        self._name, self._feature, self._typical = name, feature, typical
        self._usual = number(_unlogged(typical) if feature.log else typical)
        self._starting_mean, self._told = starting_mean, _HISTORIES.get(feature.kind)

    def __call__(self, field: float, value: float, is_negative: bool = False) -> str:
        """Describe `value`, a feature that was made from the number `field`, as `abs` left it."""
        feature, typical = self._feature, self._typical
        sign = "-" * (is_negative and feature.abs)
        if feature.log:
            value, typical = _unlogged(value), _unlogged(typical)
        if self._told:
            counted = f" (by the records that {self._name} selects)" if feature.where else ""
            return self._told(feature, value, typical) + counted
        if feature.ratio_to and value:
            size = f"{feature.field} {sign}{number(field)} is {times_over(value)}"
            if math.isclose(value, field / self._starting_mean):
                return (
                    f"{size} the {number(self._starting_mean)} expected of a new {_whose(feature)}"
                )
            return f"{size} the mean of {number(field / value)} for this {_whose(feature)}"
        if typical and 1.5 <= value / typical < 1e300:
            multiple = times_over(value / typical)
            return f"{self._name} {sign}{number(value)} is {multiple} the usual {self._usual}"
        return f"{self._name} is {sign}{number(value)} against the usual {self._usual}"
