"""Loads the libraries that `streamdet` needs, and nothing of its own, for `processes.py`."""

import gc
import importlib

from numba.core.registry import cpu_target

for name in (
    "click",
    "flask",
    "kafka",
    "lightgbm",
    "msgspec",
    "prometheus_client",
    "pyarrow.compute",
):
    importlib.import_module(name)
cpu_target.target_context.refresh()
gc.freeze()
