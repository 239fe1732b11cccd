"""Reads and follows files."""
