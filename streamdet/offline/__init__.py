"""The commands that work on history: replay, tune, explain and scan."""
