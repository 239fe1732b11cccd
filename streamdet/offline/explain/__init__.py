"""Says why a record was or was not flagged."""
