"""Exact, explained outliers in streams of transactions."""

# Imported on first use, so that the command line starts without numba.
lazy from streamdet.density.window import LofWindow, lof_scores, top_lof
lazy from streamdet.distance.batch.arrays import distance_outliers
lazy from streamdet.distance.window import DistanceWindow

__all__ = ["DistanceWindow", "LofWindow", "distance_outliers", "lof_scores", "top_lof"]
