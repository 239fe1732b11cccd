"""Exact, explained outliers in streams of transactions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamdet.density.window import LofWindow, lof_scores, top_lof
    from streamdet.distance.batch.arrays import distance_outliers
    from streamdet.distance.window import DistanceWindow

__all__ = ["DistanceWindow", "LofWindow", "distance_outliers", "lof_scores", "top_lof"]

# Imported on first use, so that the command line starts without numba.
_MODULES = {
    "DistanceWindow": "streamdet.distance.window",
    "LofWindow": "streamdet.density.window",
    "distance_outliers": "streamdet.distance.batch.arrays",
    "lof_scores": "streamdet.density.window",
    "top_lof": "streamdet.density.window",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'streamdet' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
