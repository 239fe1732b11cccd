"""Exact, explained outliers in streams of transactions."""

# Imported on first use, so that the command line starts without numba.
lazy from streamdet.api.monitor import Monitor
lazy from streamdet.api.run import Run, replay
lazy from streamdet.core.errors import ConfigError, StreamdetError
lazy from streamdet.density.window import LofWindow, lof_scores, top_lof
lazy from streamdet.distance.batch.arrays import distance_outliers
lazy from streamdet.distance.window import DistanceWindow

__all__ = [
    "ConfigError",
    "DistanceWindow",
    "LofWindow",
    "Monitor",
    "Run",
    "StreamdetError",
    "distance_outliers",
    "lof_scores",
    "replay",
    "top_lof",
]
