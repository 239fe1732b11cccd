"""Shares a kernel's work among the machine's cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from streamdet.core.arrays import Ints


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_all_cores(work: Callable[[Ints], object], items: Ints, least_share: int) -> None:
    """Call `work` on parts of `items`. Fewer than `least_share` are not worth a thread."""
    threads = min(core_count(), len(items) // least_share)
    if threads < 2:
        work(items)
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, np.array_split(items, min(4 * threads, len(items)))))
