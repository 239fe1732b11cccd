"""The daemon's sense of time. A test gives it another."""

import threading
import time


class Clock:
    def now(self) -> float:
        """Seconds since the Unix epoch."""
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def wait(self, seconds: float, event: threading.Event | None = None) -> None:
        """Wait for so long, or until `event` is set."""
        (event or threading.Event()).wait(seconds)
