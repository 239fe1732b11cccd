"""The picture of a group's window on the live page, at next to no cost to the loop."""

import threading
import time
from collections.abc import Callable, Hashable, Sequence

from streamdet.core.events import Alert
from streamdet.daemon.status import Status
from streamdet.web import render
from streamdet.web.window_view import WindowView

_MAX_REMEMBERED = 64
_REST_RATIO = 150  # it is not drawn again for this many times as long as it took
_LOOP_TIMEOUT_SECONDS = 2


class WindowPart:
    """Owns the pictures that were drawn last."""

    def __init__(self, status: Status) -> None:
        self._status = status
        self._turn = threading.Lock()  # so that many viewers cost no more than one
        self._drawn: dict[Hashable, tuple[object, float, str]] = {}

    def html(
        self, group: str, axes: tuple[int, ...], view: str, alerts: Callable[[], Sequence[Alert]]
    ) -> str | None:
        """`alerts` are those of the `view` named. None if the loop has no time for it now."""
        status, key = self._status, (group, axes, view)
        version = status.counts.read, status.counts.alerts, status.partitions.config.digest
        with self._turn:
            drawn_for, rests_until, html = self._drawn.pop(key, (None, 0, ""))
            if drawn_for != version and status.partitions.clock.monotonic() >= rests_until:
                began = time.thread_time()
                if new := self._draw(group, axes, alerts):
                    drawn_for, html = version, new
                rest = _REST_RATIO * min(time.thread_time() - began, 0.2)
                rests_until = status.partitions.clock.monotonic() + rest
            self._drawn[key] = drawn_for, rests_until, html
            if len(self._drawn) > _MAX_REMEMBERED:
                del self._drawn[next(iter(self._drawn))]
        return html or None

    def _draw(
        self, name: str, axes: tuple[int, ...], alerts: Callable[[], Sequence[Alert]]
    ) -> str | None:
        partitions = self._status.partitions

        def copy_window() -> WindowView | None:
            groups = (partition.engine.pipeline.groups.get(name) for partition in partitions)
            return next((WindowView.of(group, axes) for group in groups if group), None)

        view, config = None, partitions.config
        if name in self._status.groups:
            answer = self._status.ask(copy_window)
            try:
                view = answer.result(_LOOP_TIMEOUT_SECONDS)
            except TimeoutError:
                answer.cancel()
                return None
        otherwise = "It is drawn once the warm-up has ended."
        if view or not config.distance:
            otherwise = "It is too spread out to draw." if view else "The config has no [distance]."
        picture, is_projected = view and view.draw(alerts()), len(axes) < len(config.coordinates)
        return render.part("picture", picture, is_projected, otherwise, True)
