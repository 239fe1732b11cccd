"""The detectors, one file each. `registry.py` lists them."""
