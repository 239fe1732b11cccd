"""What the daemon keeps on disk: pages of records, the checkpoint and the event journal."""
