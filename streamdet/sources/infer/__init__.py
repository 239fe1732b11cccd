"""Guesses what a table's columns mean."""
