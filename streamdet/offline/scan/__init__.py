"""Finds the outliers of one whole table."""
