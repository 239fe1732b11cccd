"""Distance outliers over a sliding window."""
