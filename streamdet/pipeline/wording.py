"""Numbers, times and reasons, as events spell them."""

import numpy as np

from streamdet.core.arrays import Ints
from streamdet.features.spec import Feature


def iso_times(times: Ints) -> list[str]:
    spelt = np.datetime_as_string(times.view("M8[us]")).tolist()
    return [time.removesuffix(".000000") + "Z" for time in spelt]


def iso_time(time: int) -> str:
    return iso_times(np.array([time]))[0]


def number(value: float) -> str:
    return f"{value:,.2f}" if 0.1 <= abs(value) < 1e15 or not value else f"{value:.3g}"


def times_over(ratio: float) -> str:
    return f"{ratio:,.0f}x" if 9.95 <= ratio < 1e9 else f"{ratio:.2g}x"


class Describer:
    """Says how one feature of a record stands out."""

    def __init__(self, name: str, feature: Feature, typical: float, starting_mean: float) -> None:
        self._name, self._feature, self._typical = name, feature, typical
        self._usual, self._starting_mean = number(typical), starting_mean

    def __call__(self, field: float, value: float) -> str:
        """`field` is the number that the feature's `value` was made from."""
        feature, typical = self._feature, self._typical
        if feature.ratio_to and value:
            size = f"{feature.field} {number(field)} is {times_over(value)}"
            if value == field / self._starting_mean:
                return f"{size} the {number(self._starting_mean)} expected of a new {feature.by}"
            return f"{size} the mean of {number(field / value)} for this {feature.by}"
        if typical and 1.5 <= value / typical < 1e300:
            multiple = times_over(value / typical)
            return f"{self._name} {number(value)} is {multiple} the usual {self._usual}"
        return f"{self._name} is {number(value)} against the usual {self._usual}"
