"""Batches in, events out. Nothing here touches a socket or the wall clock."""
