"""Drains the journal into each sink, on a thread and at a cursor of its own."""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from streamdet.config.schema import Config
from streamdet.config.units import rate_of
from streamdet.core.errors import StreamdetError
from streamdet.daemon.clock import Clock
from streamdet.sinks.base import Mark, SendError, Sent
from streamdet.sinks.factory import open_sink
from streamdet.sinks.spec import SinkConfig
from streamdet.sinks.storm import Allowance, fold, storm_entries
from streamdet.storage.database import Database
from streamdet.storage.journal import Entry, Journal, SetAside

_FIRST_WAIT, _MAX_WAIT = 0.1, 30.0
_MAX_STORM_SECONDS = 60
_SLACK_SECONDS = 2
_UNSAVED_EVENTS = 1000  # that a sink may pass over before its cursor is saved

log = logging.getLogger(__name__)


class Cursor(Struct, frozen=True):
    number: int
    mark: Mark = {}
    allowance: Allowance = Allowance()
    storm_due: bool = False
    refused: int = 0  # events, in all
    refused_in_a_row: int = 0


class SinkWorker:
    """Owns one sink, its cursor in the journal and the thread that sends to it."""

    def __init__(
        self,
        name: str,
        sink: SinkConfig,
        cursor: Cursor,
        database: Database,
        max_set_aside: int,
        clock: Clock,
    ) -> None:
        self.name, self.config, self.cursor = name, sink, cursor
        self.errors, self._clock = 0, clock
        self.problem: str | None = None
        self.wake = threading.Event()
        self._database, self._journal = database, Journal(database)
        self._sink, self._rate = open_sink(sink), rate_of(sink)
        self.saved_number, self._storm_since = cursor.number, self._clock.monotonic()
        self._set_aside, self._max_set_aside = SetAside(database, sink.identity), max_set_aside
        self.set_aside_count = self._set_aside.count()
        self._sending_since = math.inf
        self._to_retry, self._retry_asked = range(0), True
        self._finishing, self._stopped = False, threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"streamdet {name}", daemon=True)
        self._thread.start()

    @property
    def is_stuck(self) -> bool:
        """Whether a send has outlasted the sink's timeout, as when nobody reads a pipe."""
        return self._clock.monotonic() - self._sending_since > self.config.timeout + _SLACK_SECONDS

    def retry_set_aside(self) -> None:
        self._retry_asked = True
        self.wake.set()

    def finish(self) -> None:
        """Send what is left, and then end."""
        self._finishing = True
        self.wake.set()

    def stop(self, deadline: float) -> None:
        if not self.problem and not self.is_stuck:
            self._thread.join(max(0, deadline - time.monotonic()))
        self._stopped.set()
        self.wake.set()
        self._thread.join(1)

    def _run(self) -> None:
        wait = _FIRST_WAIT
        while not self._stopped.is_set():
            self.wake.clear()
            finishing = self._finishing
            try:
                busy = self._step(finishing)
            except Exception as error:  # whatever it is, the events must not be given up
                known = isinstance(error, SendError | StreamdetError | OSError)
                self.errors += 1
                self.problem = str(error) if known else type(error).__name__
                pause = max(wait, getattr(error, "retry_after", 0))
                log.warning("sink %s: %s; trying again in %.1f s", self.name, self.problem, pause)
                self._clock.wait(pause, self._stopped)
                wait = min(2 * wait, _MAX_WAIT)
                continue
            wait, self.problem = _FIRST_WAIT, None
            if not busy:
                if finishing:
                    break
                self._clock.wait(1, self.wake)
        self._sink.close()

    def _step(self, finishing: bool) -> bool:
        """Send the next events, if there are any."""
        if self._retry_asked:
            self._retry_asked, self._to_retry = False, range(self._set_aside.end() + 1)
        cursor = self.cursor
        if cursor.storm_due:
            sending, number = storm_entries(cursor.allowance), cursor.number
            used = replace(cursor.allowance, storm=None)
        else:
            kinds, limit = self.config.events, self._sink.batch_size
            entries, number = self._journal.read(cursor.number, kinds, limit)
            sending, used = fold(entries, self._rate, cursor.allowance)
            if number == cursor.number:
                if not (used.storm and (finishing or self._storm_is_old())):
                    return not finishing and self._retry()
                # Saved first, so that after a crash the same bytes are sent again.
                self._save(replace(cursor, storm_due=True))
                return True
        sent, run = Sent(cursor.mark), cursor.refused_in_a_row
        if sending:
            sent = self._send(sending, lambda early: self._save(replace(cursor, mark=early)))
        if sending or not used.storm:
            self._storm_since = self._clock.monotonic()
        for index in range(len(sending)):
            run = run + 1 if index in sent.refused else 0
        moved = Cursor(number, sent.mark, used, False, cursor.refused + len(sent.refused), run)
        if sending or number - self.saved_number >= _UNSAVED_EVENTS:
            self._save(moved, [sending[index] for index in sent.refused])
        else:
            self.cursor = moved
        return True

    def _retry(self) -> bool:
        """Try the next event that is set aside, if there is one. New events go first."""
        if not self._to_retry or not (found := self._set_aside.first_in(self._to_retry)):
            self._to_retry = range(0)
            return False
        number, entries = found
        wanted = [entry for entry in entries if entry.type in (*self.config.events, "storm")]
        sent = self._send(wanted, lambda early: None)
        self._to_retry = range(number + 1, self._to_retry.stop)
        if not sent.refused and not self._stopped.is_set():
            self._set_aside.remove(number)
            self.set_aside_count -= 1
            self._save(replace(self.cursor, mark=sent.mark, refused_in_a_row=0))
        return True

    def _send(self, entries: Sequence[Entry], remember: Callable[[Mark], None]) -> Sent:
        self._sending_since = self._clock.monotonic()
        try:
            sent = self._sink.send(entries, self.cursor.mark, remember)
        finally:
            self._sending_since = math.inf
        for index, why in sent.refused.items():
            log.error("sink %s: %s is set aside: %s", self.name, entries[index].name, why)
        return sent

    def _storm_is_old(self) -> bool:
        """Whether a storm has waited long enough to be sent, though stream time stands still."""
        period = self._rate.microseconds / 1e6 if self._rate else 0
        return self._clock.monotonic() - self._storm_since > min(period, _MAX_STORM_SECONDS)

    def _save(self, cursor: Cursor, refused: Sequence[Entry] = ()) -> None:
        if self._stopped.is_set():  # by then another worker may own the cursor
            return
        count = self.set_aside_count + len(refused)
        with self._database.transaction():
            self._database.save("sink", {self.config.identity: cursor})
            self._set_aside.add(refused)
            if count > self._max_set_aside:
                log.error("sink %s: state.max_backlog is reached; dropping old refusals", self.name)
                self._set_aside.drop_oldest(count - self._max_set_aside)
        self.cursor, self.saved_number = cursor, cursor.number
        self.set_aside_count = min(count, self._max_set_aside)


def start_sink_workers(config: Config, database: Database, clock: Clock) -> list[SinkWorker]:
    """A new sink starts at the journal's end, or where a sink that it replaces left off."""
    sinks = config.sinks
    saved = msgspec.convert(database.load("sink"), dict[str, Cursor], str_keys=True)
    gone = saved.keys() - {sink.identity for sink in sinks}
    end, cursors = Journal(database).end(), {}
    old = min(gone, key=lambda name: saved[name].number, default="")
    for sink in sinks:
        start = Cursor(end)
        if old:
            # A file that has only been moved may hold lines from just before a crash.
            mark = saved[old].mark if sink.type == "file" else {}
            start = replace(saved[old], mark=mark, refused=0, refused_in_a_row=0)
        cursors[sink.identity] = saved.get(sink.identity, start)
    refused = {name: SetAside(database, name).count() for name in gone}
    unsent = max((end - saved[n].number + refused[n] for n in gone), default=0)
    if unsent and cursors.keys() <= saved.keys():
        log.warning("a sink was removed with up to %d events unsent", unsent)
    with database.transaction():
        database.save("sink", dict.fromkeys(gone) | cursors)
        for old in gone:
            for new in cursors.keys() - saved.keys():
                SetAside(database, new).take_over(old)
            SetAside(database, old).drop_oldest(refused[old])
    named = zip(config.sink_names, sinks, strict=True)
    return [
        SinkWorker(name, sink, cursors[sink.identity], database, config.state.max_backlog, clock)
        for name, sink in named
    ]


def stop_sink_workers(sink_workers: Sequence[SinkWorker], seconds: float) -> None:
    deadline = time.monotonic() + seconds  # real time, which `join` goes by
    for worker in sink_workers:
        worker.finish()
    for worker in sink_workers:
        worker.stop(deadline)
