"""Scores a run against known fraud."""
