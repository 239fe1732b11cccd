"""Local outlier factors, for a table or a sliding window."""
