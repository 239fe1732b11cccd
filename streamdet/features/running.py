"""Features that keep a fixed few numbers per entity, as one row of `state` each.

An `entries` row is a record's entity; `fresh` says that its row of `state` holds nothing yet.
A record is measured against the history in any case, and added to it only if it `enters`.
"""

import numpy as np

from streamdet.core.arrays import LARGEST, Bools, Floats, Int32s
from streamdet.core.batch import SECOND
from streamdet.core.jit import inline, kernel
from streamdet.features.entities import ANONYMOUS, prefetch_row

_EARTH_DIAMETER_KM = 12_742.0
_HOUR = 3600.0 * SECOND
_MIN_TRIP = 60.0 * SECOND  # clocks and places are too rough for less
_MAX_OVER_MEAN = 5.0  # so that one fraud does not make its card's next payments look small


@kernel
def over_mean(
    values: Floats, entries: Int32s, fresh: Bools, enters: Bools, start: float, state: Floats
) -> None:
    """Divide each value by its entity's mean so far, in which `start` counts as one record.

    With a `start` of 0 none is assumed, and an entity's first value gives NaN.
    """
    for row, entry in enumerate(entries):
        prefetch_row(state, entries, row)
        value, total, count = values[row], start, 1.0 if start else 0.0
        if not fresh[row] and state[entry, 1]:
            total, count = state[entry, 0], state[entry, 1]
        mean = total / count if total else start
        values[row] = clamp(value / mean) if mean else np.nan
        if enters[row]:
            most = _MAX_OVER_MEAN * max(abs(mean), abs(start)) if mean else np.inf
            total, count = clamp(total + min(max(value, -most), most)), count + 1
        if entry != ANONYMOUS:
            state[entry, 0], state[entry, 1] = total, count


@kernel
def since_last(
    times: Floats,
    entries: Int32s,
    fresh: Bools,
    enters: Bools,
    most: float,
    state: Floats,
    seconds: Floats,
) -> None:
    """Write the seconds to or from each entity's latest record, capped at `most`."""
    for row, entry in enumerate(entries):
        prefetch_row(state, entries, row)
        time = times[row]
        latest = -np.inf if fresh[row] else state[entry, 0]
        seconds[row] = min(abs(time - latest), most) / SECOND
        if entry != ANONYMOUS:
            state[entry, 0] = max(latest, time) if enters[row] else latest


@kernel
def speed(
    times: Floats,
    places: Floats,
    entries: Int32s,
    fresh: Bools,
    enters: Bools,
    state: Floats,
    speeds: Floats,
) -> None:
    """In km/h, from the entity's latest place. `places` are (n, 3) on a sphere of diameter 1."""
    for row, entry in enumerate(entries):
        prefetch_row(state, entries, row)
        speeds[row] = 0.0
        if entry == ANONYMOUS:
            continue
        if fresh[row]:
            state[entry, 0] = -np.inf
        if np.isnan(places[row, 0]):
            continue
        time, latest = times[row], state[entry, 0]
        if latest > -np.inf:
            square = 0.0
            for axis in range(3):
                square += (places[row, axis] - state[entry, axis + 1]) ** 2
            kilometres = _EARTH_DIAMETER_KM * np.arcsin(min(np.sqrt(square), 1.0))
            speeds[row] = kilometres * _HOUR / max(abs(time - latest), _MIN_TRIP)
        if time >= latest and enters[row]:
            state[entry, 0] = time
            for axis in range(3):
                state[entry, axis + 1] = places[row, axis]


def on_sphere(latitudes: Floats, longitudes: Floats) -> Floats:
    """Return (n, 3) points on a sphere, or NaN for a missing place, such as 0, 0."""
    known = (
        (abs(latitudes) <= 90) & (abs(longitudes) <= 360) & ((latitudes != 0) | (longitudes != 0))
    )
    north, east = np.radians(np.where(known, latitudes, np.nan)), np.radians(longitudes)
    across = np.cos(north) / 2
    return np.column_stack([across * np.cos(east), across * np.sin(east), np.sin(north) / 2])


@kernel
def count_up(entries: Int32s, fresh: Bools, enters: Bools, state: Floats, counts: Floats) -> None:
    """Count each entity's records so far, this one included."""
    for row, entry in enumerate(entries):
        prefetch_row(state, entries, row)
        counts[row] = 1.0 if fresh[row] else state[entry, 0] + 1
        if entry != ANONYMOUS:
            state[entry, 0] = counts[row] - (not enters[row])


@inline
def clamp(value: float) -> float:
    return min(max(value, -LARGEST), LARGEST)
