"""Gathers what the live page shows, at next to no cost to the loop."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import msgspec
import numpy as np

from streamdet.alerts.text import iso_time
from streamdet.core.batch import SECOND
from streamdet.core.events import Alert, Suppressed, alert_in
from streamdet.daemon.status import Status
from streamdet.pipeline.drift import DRIFTED
from streamdet.state.folders import open_folder
from streamdet.storage.journal import Journal
from streamdet.web import render
from streamdet.web.charts import alert_rate
from streamdet.web.window_view import WindowView

_LISTED = 50
_CHARTED = 20_000
_MAX_SEARCH = 200
_MAX_REMEMBERED = 64
_REST_RATIO = 150  # a part is not made again for this many times as long as it took
_LOOP_TIMEOUT_SECONDS = 5


class LivePage:
    def __init__(self, status: Status) -> None:
        self._status = status
        self._turn = threading.Lock()  # so that many viewers cost no more than one
        self._made: dict[Hashable, tuple[object, float, str]] = {}

    def html(self) -> str:
        config = self._status.partitions.config
        return render.page("live", features=config.coordinates, grouped=config.window.grouped)

    def view(self, asked: Mapping[str, str]) -> dict[str, Any]:
        status, features = self._status, self._status.partitions.config.coordinates
        groups, counts, search = status.groups, status.counts, asked.get("search", "").strip()
        largest = max(groups, key=lambda name: groups[name].accepted, default="")
        name = asked["group"] if asked.get("group") in groups else largest
        usual = features[:2] or [""]
        wanted = [asked.get("across", usual[0]), asked.get("up", usual[-1])]
        axes = tuple(features.index(each) for each in dict.fromkeys(wanted) if each in features)
        group = groups.get(name)
        now = max((each.stream_time for each in groups.values()), default=0)
        events = counts.alerts + counts.suppressed
        figures = {
            "records": counts.read,
            "alerts": counts.alerts,
            "rejected": counts.rejected,
            "in the window": group.size if group else 0,
            "outliers in it": group.slide.outliers if group and group.slide else 0,
        }
        clock = {iso_time(int(now * SECOND))[:10]: iso_time(int(now * SECOND))[11:19]}
        no_top = "None yet." if status.partitions.config.lof else "[lof] is off."
        with self._turn:
            parts = {
                "figures": render.part("figures", {**figures, **(clock if now else {})}),
                "group": render.part("options", sorted(groups), name),
                "picture": self._part(
                    partial(self._picture, name, axes or (0,)),
                    (counts.read, status.partitions.config.digest),
                ),
                "rate": self._part(partial(self._rate), (events, now)),
                "feed": self._part(partial(self._feed, search[:_MAX_SEARCH]), events),
                "top": render.part(
                    "top", group.slide.top[:_LISTED] if group and group.slide else (), no_top
                ),
                "health": render.part("health", list(self._health())),
            }
        problems = status.problems()
        return {
            "stage": "; ".join(problems) or status.stage,
            "healthy": not problems,
            "parts": parts,
        }

    def _part(self, make: partial[str], version: object) -> str:
        key = make.func, make.args
        made_for, rests_until, html = self._made.pop(key, (None, 0, ""))
        if made_for != version and self._status.partitions.clock.monotonic() >= rests_until:
            began = time.thread_time()
            made_for, html = version, make()
            rest = _REST_RATIO * min(time.thread_time() - began, 0.2)
            rests_until = self._status.partitions.clock.monotonic() + rest
        self._made[key] = made_for, rests_until, html
        if len(self._made) > _MAX_REMEMBERED:
            del self._made[next(iter(self._made))]
        return html

    def _picture(self, name: str, axes: tuple[int, ...]) -> str:
        partitions = self._status.partitions

        def copy_window() -> WindowView | None:
            groups = (partition.engine.pipeline.groups.get(name) for partition in partitions)
            return next((WindowView.of(group, axes) for group in groups if group), None)

        view, config = None, partitions.config
        if name in self._status.groups:
            view = self._status.ask(copy_window).result(_LOOP_TIMEOUT_SECONDS)
        picture = view and view.draw(list(map(alert_in, self._latest(""))))
        otherwise = (
            "It is drawn once the warm-up has ended." if config.distance else "[distance] is off."
        )
        otherwise = "It has too many cells to draw." if view else otherwise
        return render.part("picture", picture, len(axes) < len(config.coordinates), otherwise)

    def _rate(self) -> str:
        stream_times = self._from_journals(lambda journal: journal.alert_times(_CHARTED))
        now = max((group.stream_time for group in self._status.groups.values()), default=0)
        chart = alert_rate(
            np.sort(stream_times)[-_CHARTED:],
            int((now or self._status.partitions.clock.now()) * SECOND),
        )
        return render.part("rate", chart)

    def _feed(self, search: str) -> str:
        otherwise = "No retained alert has that text." if search else "No alerts yet."
        return render.part("feed", self._latest(search), otherwise)

    def _latest(self, search: str) -> list[Alert | Suppressed]:
        as_in_json = msgspec.json.encode(search)[1:-1].decode()
        found = self._from_journals(lambda journal: journal.latest(as_in_json, _LISTED))
        found.sort(key=lambda entry: entry.stream_time, reverse=True)
        events = [
            msgspec.json.decode(each.body, type=Alert | Suppressed) for each in found[:_LISTED]
        ]
        return sorted(events, key=lambda event: alert_in(event).time or "", reverse=True)

    def _from_journals(self, read: Callable[[Journal], list[Any]]) -> list[Any]:
        """Read each partition's journal, on connections that no commit waits for."""
        found = []
        for partition in self._status.partitions:
            with closing(open_folder(partition.engine.database.folder, read_only=True)) as database:
                found += read(Journal(database))
        return found

    def _health(self) -> Iterator[tuple[str, bool, str]]:
        status, config = self._status, self._status.partitions.config
        problems, counts = list(status.source.problems.values()), status.counts
        unread = f"{status.source.lag:,} {'records' if config.source.topic else 'bytes'} unread"
        yield "source", not problems, "; ".join(problems) or unread
        for name, sink in status.sinks.items():
            waiting = f"{sink.backlog:,} events waiting"
            waiting += f", {sink.set_aside:,} set aside" if sink.set_aside else ""
            yield (
                name,
                not sink.trouble,
                f"{sink.trouble}, with {waiting}" if sink.trouble else waiting,
            )
        if stats := status.learning:
            matched = sum(each.counts.matched + each.counts.matched_later for each in stats)
            known = f"{matched:,} matched; {sum(each.frauds for each in stats):,} frauds are known"
            yield "labels", not status.label_problems, "; ".join(status.label_problems) or known
        if config.audit:
            outcome = f"{counts.audits:,} run, {counts.audit_mismatches:,} disagreed"
            yield "audits", not counts.audit_mismatches, outcome
        if status.failed_reloads:
            yield "config", False, f"{status.failed_reloads:,} reloads refused; see the log"
        drifts = (group.drift.items() for group in status.groups.values())
        drifted = {name for factors in drifts for name, factor in factors if factor > DRIFTED}
        yield "drift", not drifted, ", ".join(sorted(drifted)) or "none"
