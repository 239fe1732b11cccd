"""`streamdet run`: the loop, its threads and its probes."""
