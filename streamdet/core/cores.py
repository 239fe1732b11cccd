"""Shares a kernel's work among the machine's cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from streamdet.core.arrays import Ints


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(core_count(), "streamdet")


os.register_at_fork(after_in_child=_helpers.cache_clear)


def on_all_cores(work: Callable[[Ints], object], items: Ints, least_share: int) -> None:
    """Call `work` on parts of `items`. Fewer than `least_share` are not worth a thread."""
    threads = min(core_count(), len(items) // least_share)
    if threads < 2:
        work(items)
        return
    parts = iter(np.array_split(items, min(6 * threads, len(items) // least_share)))

    def take_parts() -> None:
        for part in parts:
            work(part)

    helping = [_helpers().submit(take_parts) for _ in range(threads - 1)]
    take_parts()
    for helper in helping:
        helper.result()
