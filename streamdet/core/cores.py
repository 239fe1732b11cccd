"""Shares a kernel's work among the machine's cores."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import pairwise

from streamdet.core.arrays import Ints

_MAX_SHARES = 64  # a part is no longer than this many least shares, so that Ctrl-C is heard


def core_count() -> int:
    return os.process_cpu_count() or 1


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(core_count(), "streamdet")


os.register_at_fork(after_in_child=_helpers.cache_clear)
_OWN_HELPERS = ContextVar[ThreadPoolExecutor | None]("helpers", default=None)


@contextmanager
def passing_threads() -> Iterator[None]:
    """Share work meanwhile among threads that end with the block."""
    with ThreadPoolExecutor(core_count(), "streamdet") as helpers, _OWN_HELPERS.set(helpers):
        yield


def on_all_cores[Items: (Ints, range)](
    work: Callable[[Items], object], items: Items, least_share: int
) -> None:
    """Call `work` on parts of `items`. Fewer than `least_share` are not worth a thread."""
    shares = len(items) // least_share
    if shares < 2:
        work(items)
        return
    threads = min(core_count(), shares)
    count = min(2 * shares, max(6 * threads, 2 * shares // _MAX_SHARES))
    # Parts get smaller, so that the threads end together.
    ends = {len(items) - len(items) * left**2 // count**2 for left in range(count + 1)}
    parts = iter(list(pairwise(sorted(ends))))

    def take_parts() -> None:
        try:
            for start, end in parts:
                work(items[start:end])
        finally:
            deque(parts, 0)  # after an error, the other threads find nothing left

    helpers = _OWN_HELPERS.get() or _helpers()
    helping = [helpers.submit(take_parts) for _ in range(threads - 1)]
    take_parts()
    for helper in helping:
        if not helper.cancel():  # it may be queued behind another caller's long task
            helper.result()
