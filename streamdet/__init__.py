"""Exact, explained outliers in streams of transactions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamdet.distance.window import DistanceWindow

__all__ = ["DistanceWindow"]

# Imported on first use, so that the command line starts without numba.
_MODULES = {"DistanceWindow": "streamdet.distance.window"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'streamdet' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
