"""The rule by which a radius is learnt from data."""

from collections.abc import Callable

_FLAGGED = 0.02
# An attack on more of the records than that must not widen the radius without bound.
_MOST_ATTACKED, _MAX_WIDENING = 0.1, 10


def learn_radius(flagging: Callable[[float, float], float], least: float) -> float:
    """`flagging(share, floor)` is the radius at which that share are outliers, or the floor."""
    radius = flagging(_FLAGGED, least)
    if radius <= least:
        return radius
    return max(min(radius, _MAX_WIDENING * flagging(_MOST_ATTACKED, least / _MAX_WIDENING)), least)
