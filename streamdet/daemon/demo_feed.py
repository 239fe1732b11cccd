"""Feeds a followed file a little at a time, so that the demo's live page has something to show."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_AT_ONCE = 20_000  # past the warm-up, and up to the first fraud
_LINES_PER_TICK, _TICK_SECONDS = 40, 0.2


@contextmanager
def feeding(path: Path, lines: list[bytes]) -> Iterator[None]:
    stopped = threading.Event()

    def feed() -> None:
        with path.open("ab", buffering=0) as file:
            for start in range(_AT_ONCE, len(lines), _LINES_PER_TICK):
                if stopped.wait(_TICK_SECONDS):
                    return
                file.write(b"".join(lines[start : start + _LINES_PER_TICK]))

    path.write_bytes(b"".join(lines[:_AT_ONCE]))
    (thread := threading.Thread(target=feed, name="demo feed")).start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
