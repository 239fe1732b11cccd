"""From a record's fields to the point that is compared."""
