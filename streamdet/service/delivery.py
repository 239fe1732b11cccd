"""Drains the journal into each sink, on a thread and at a cursor of its own."""

import logging
import threading
import time
from collections.abc import Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from streamdet.core.errors import StreamdetError
from streamdet.pipeline.config import Config
from streamdet.pipeline.units import rate_of
from streamdet.sinks.outlet import Mark, SendError, open_outlet
from streamdet.sinks.spec import Sink
from streamdet.sinks.storm import Allowance, fold, storm_entries
from streamdet.storage.database import Database
from streamdet.storage.journal import Journal

_FIRST_WAIT, _LONGEST_WAIT = 0.1, 30.0
_LONGEST_STORM_SECONDS = 60
_UNSAVED_EVENTS = 1000  # that a sink may pass over before its cursor is saved

log = logging.getLogger(__name__)


class Cursor(Struct, frozen=True):
    number: int
    mark: Mark = {}
    allowance: Allowance = Allowance()
    storm_due: bool = False


class Courier:
    def __init__(self, name: str, sink: Sink, cursor: Cursor, database: Database) -> None:
        self.name, self.sink, self.cursor = name, sink, cursor
        self.errors = 0
        self.problem: str | None = None
        self.wake = threading.Event()
        self._database, self._journal = database, Journal(database)
        self._outlet, self._rate = open_outlet(sink), rate_of(sink)
        self.saved_number, self._storm_since = cursor.number, time.monotonic()
        self._finishing, self._stopped = False, threading.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Send what is left, and then end."""
        self._finishing = True
        self.wake.set()

    def stop(self, deadline: float) -> None:
        self._thread.join(0 if self.problem else max(0, deadline - time.monotonic()))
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
                self.errors, self.problem = (
                    self.errors + 1,
                    str(error) if known else type(error).__name__,
                )
                pause = max(wait, getattr(error, "retry_after", 0))
                log.warning("sink %s: %s; trying again in %.1f s", self.name, self.problem, pause)
                self._stopped.wait(pause)
                wait = min(2 * wait, _LONGEST_WAIT)
                continue
            wait, self.problem = _FIRST_WAIT, None
            if not busy:
                if finishing:
                    break
                self.wake.wait(1)
        self._outlet.close()

    def _step(self, finishing: bool) -> bool:
        """Send the next events, if there are any."""
        cursor = self.cursor
        if cursor.storm_due:
            sending, number = storm_entries(cursor.allowance), cursor.number
            used = replace(cursor.allowance, storm=None)
        else:
            entries, number = self._journal.read(
                cursor.number, self.sink.events, self._outlet.batch_size
            )
            sending, used = fold(entries, self._rate, cursor.allowance)
            if number == cursor.number:
                if not (used.storm and (finishing or self._storm_is_old())):
                    return False
                # Saved first, so that after a crash the same bytes are sent again.
                self._save(replace(cursor, storm_due=True))
                return True
        mark = cursor.mark
        if sending:
            mark = self._outlet.send(
                sending, mark, lambda early: self._save(replace(cursor, mark=early))
            )
        if sending or not used.storm:
            self._storm_since = time.monotonic()
        if sending or number - self.saved_number >= _UNSAVED_EVENTS:
            self._save(Cursor(number, mark, used))
        else:
            self.cursor = Cursor(number, mark, used)
        return True

    def _storm_is_old(self) -> bool:
        """Stream time may stand still, and the storm must still be told."""
        period = self._rate.microseconds / 1e6 if self._rate else 0
        return time.monotonic() - self._storm_since > min(period, _LONGEST_STORM_SECONDS)

    def _save(self, cursor: Cursor) -> None:
        if not self._stopped.is_set():  # by then another courier may own the cursor
            self._database.save("sink", {self.sink.identity: cursor})
            self.cursor, self.saved_number = cursor, cursor.number


def start_couriers(config: Config, database: Database) -> list[Courier]:
    """A new sink starts at the journal's end, or where a sink that it replaces left off."""
    sinks = config.sinks
    saved = msgspec.convert(database.load("sink"), dict[str, Cursor], str_keys=True)
    gone = saved.keys() - {sink.identity for sink in sinks}
    cursors = {}
    for sink in sinks:
        replaced = [saved[name].number for name in gone]
        start = min(replaced, default=Journal(database).end())
        cursors[sink.identity] = saved.get(sink.identity) or Cursor(start)
    unsent = max((Journal(database).end() - saved[name].number for name in gone), default=0)
    if unsent and cursors.keys() <= saved.keys():
        log.warning("a sink was removed with up to %d events unsent", unsent)
    with database.transaction():
        database.save("sink", dict.fromkeys(gone) | cursors)
    named = zip(config.sink_names, sinks, strict=True)
    return [Courier(name, sink, cursors[sink.identity], database) for name, sink in named]


def stop_couriers(couriers: Sequence[Courier], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for courier in couriers:
        courier.finish()
    for courier in couriers:
        courier.stop(deadline)
