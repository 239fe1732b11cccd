"""The loops that drive the pipeline. Threads and clocks live here."""
