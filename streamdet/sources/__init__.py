"""From bytes to batches of records."""
