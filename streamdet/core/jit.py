"""The decorators that compile this project's kernels, and their disk cache.

Kernels allocate nothing: their callers own every array. That lets them run without numba's
reference counting, which otherwise costs more than the work in the inner loops.
"""

import hashlib
import logging
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    if folder := _cache_folder():
        # numba reads this setting once, as it makes a function's cache.
        previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            dispatcher._cache = FunctionCache(function)
        finally:
            numba.config.CACHE_DIR = previous
    return cast(Function, dispatcher)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call, into each of its callers."""
    compiled = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    return cast(Function, compiled)


@cache
def _cache_folder() -> Path | None:
    """A folder named by all kernel sources: numba alone misses edits to a callee's file."""
    digest = hashlib.sha256(repr((numba.__version__, numba.config.BOUNDSCHECK)).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source = path.read_bytes()
        if path.parent.name == "core" or b"streamdet.core.jit" in source:
            digest.update(source)
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = os.environ.get("STREAMDET_CACHE_DIR") or Path(home, "streamdet")
    folder = Path(root, digest.hexdigest()[:16])
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


class _CompileNotice(numba.core.event.Listener):  # type: ignore[misc]
    """Explains the pause, the first time that a kernel is not in the cache."""

    given = False

    def on_start(self, event: Any) -> None:
        if not self.given and event.data["dispatcher"].__module__.startswith("streamdet."):
            self.given = True
            later = (
                "later runs start at once"
                if _cache_folder()
                else "set STREAMDET_CACHE_DIR to a writable folder to keep them"
            )
            logging.getLogger(__name__).info("compiling kernels for this machine; %s", later)

    def on_end(self, event: Any) -> None:
        pass


numba.core.event.register("numba:compile", _CompileNotice())
