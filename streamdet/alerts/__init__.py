"""Builds, words and suppresses alerts, and masks what they show."""
