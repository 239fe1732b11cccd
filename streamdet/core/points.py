"""Checks on what the Python interface is given."""

import math
from datetime import timedelta
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from streamdet.core.arrays import Floats
from streamdet.core.jit import kernel
from streamdet.core.metric import MAX_DIMENSIONS
from streamdet.core.window_range import MAX_WINDOW, Limits


def as_points(points: ArrayLike, dimensions: int | None = None) -> Floats:
    """`points` as a contiguous (n, d) array of finite floats, or a ValueError."""
    array = _as_finite(points, "points")
    if array.shape == (0,):
        return array.reshape(0, dimensions or 1)
    if array.ndim != 2:
        raise ValueError(
            f"points must have the shape (n, d), not {array.shape}; "
            "use reshape(-1, 1) for one column, or [point] for one record"
        )
    if not 1 <= array.shape[1] <= MAX_DIMENSIONS:
        raise ValueError(f"points must have 1 to {MAX_DIMENSIONS} columns, not {array.shape[1]}")
    if dimensions not in (None, array.shape[1]):
        raise ValueError(f"points have {array.shape[1]} columns; earlier ones had {dimensions}")
    return array


def as_times(times: ArrayLike | None, count: int, latest: float) -> Floats:
    """`times` as `count` seconds that never fall, from `latest` on, or a ValueError."""
    if times is None:
        raise ValueError("this window is measured in time, so it needs times=")
    array = np.asarray(times)
    if array.dtype.kind == "M":
        array = (array - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    seconds = _as_finite(array, "times")
    if seconds.shape != (count,):
        raise ValueError(f"times must have the shape ({count},), not {seconds.shape}")
    if count and (seconds[0] < latest or (count > 1 and (seconds[1:] < seconds[:-1]).any())):
        raise ValueError("times must never fall")
    return seconds


def whole_number(name: str, value: object, least: int, most: int) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
    return int(value)


def positive_number(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number above 0, not {value!r}")
    return float(value)


def window_limits(
    size: int | None,
    duration: float | timedelta | None,
    delay: float | timedelta,
    min_records: int,
    max_records: int,
) -> Limits:
    if (size is None) == (duration is None):
        raise ValueError("give either size (records) or duration (seconds)")
    if duration is None:
        limits = Limits(whole_number("size", size, 1, MAX_WINDOW))
    else:
        limits = Limits(
            whole_number("max_records", max_records, 1, MAX_WINDOW),
            whole_number("min_records", min_records, 0, MAX_WINDOW),
            _seconds("duration", duration),
        )
    if not delay:
        return limits
    if duration is None and not isinstance(delay, timedelta):
        return limits._replace(delay_records=whole_number("delay", delay, 0, MAX_WINDOW))
    return limits._replace(delay_duration=_seconds("delay", delay))


def _seconds(name: str, span: float | timedelta) -> float:
    return positive_number(name, span.total_seconds() if isinstance(span, timedelta) else span)


def _as_finite(values: ArrayLike, name: str) -> Floats:
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cMm":
            raise TypeError(f"they are {array.dtype}")
        array = np.ascontiguousarray(array, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None
    if not _all_finite(array.reshape(-1)):
        raise ValueError(
            f"row {np.argwhere(~np.isfinite(array))[0, 0]} of {name} is NaN or infinite"
        )
    return array


@kernel
def _all_finite(values: Floats) -> bool:
    finite = True
    for index in range(len(values)):
        finite &= abs(values[index]) < np.inf
    return finite
