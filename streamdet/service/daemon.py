"""The daemon's loop: poll, commit, wake the sinks, and heed signals between commits."""

import logging
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from streamdet.core.batch import Origins
from streamdet.core.errors import ConfigError, StreamdetError
from streamdet.pipeline.config import Config
from streamdet.pipeline.config_ends import listen_address
from streamdet.pipeline.rehearsal import rehearse
from streamdet.service.delivery import start_couriers, stop_couriers
from streamdet.service.engine import ALWAYS_RAISED, Engine
from streamdet.service.http import serving
from streamdet.service.intake import open_source
from streamdet.service.signals import Signals
from streamdet.service.status import Status
from streamdet.sources.live import LiveSource, Polled
from streamdet.storage.database import Database
from streamdet.storage.record_log import remove_stray_pages

_POLL_SECONDS = 0.2
_LOF_POLL_SECONDS = 0.02
_DRAIN_SECONDS = 10
_MAX_WAITING_SLIDES = 100

log = logging.getLogger(__name__)


def run_daemon(config: Config, reread: Callable[[], Config], signals: Signals) -> None:
    sys.setswitchinterval(0.001)  # so that a sink or the Kafka client gets its turn soon
    status, origins = Status(config), Origins()
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database(Path(config.state.dir))))
        if address := listen_address(config.http.listen):
            stack.enter_context(serving(address, status))
        remove_stray_pages(database)
        engine = Engine(config, database, origins)
        rehearse(config, ALWAYS_RAISED)
        engine.prime()
        source = stack.enter_context(open_source(config, origins, database.load("position")))
        status.source, status.couriers = source.health, start_couriers(config.sinks, database)
        stack.callback(lambda: stop_couriers(status.couriers, _DRAIN_SECONDS))
        if not config.sinks:
            log.warning("the config has no [[sink]], so alerts reach only the journal and metrics")
        log.info("started: %s", engine.pipeline.status)
        stack.callback(lambda: engine.close())
        while not signals.stop:
            status.publish(engine)
            if signals.reload:
                signals.reload = False
                engine = _reload(engine, reread, database, origins, status)
            paused = status.backlog_full or engine.waiting_slides >= _MAX_WAITING_SLIDES
            _advance(engine, None if paused else source, status)
        log.info("stopping: %s records read", f"{engine.pipeline.counts.read:,}")
        deadline = time.monotonic() + _DRAIN_SECONDS
        while engine.waiting_slides and time.monotonic() < deadline:
            _advance(engine, None, status)


def _advance(engine: Engine, source: LiveSource | None, status: Status) -> None:
    """Commit what the source and the chores have ready."""
    engine.tend_chores()
    wait = _LOF_POLL_SECONDS if engine.waiting_slides else _POLL_SECONDS
    if not source:
        time.sleep(wait)
    polled = source.poll(wait) if source else None
    if not polled and not engine.tend_chores():
        return
    began, end = time.monotonic(), engine.journal_end
    polled = polled or Polled(None, {})
    engine.commit(polled, min((courier.saved_number for courier in status.couriers), default=end))
    for courier in status.couriers if engine.journal_end > end else ():
        courier.wake.set()
    if source:
        source.committed()
    status.note_batch(engine, polled, time.monotonic() - began)


def _reload(
    engine: Engine,
    reread: Callable[[], Config],
    database: Database,
    origins: Origins,
    status: Status,
) -> Engine:
    """A reload is a restart from the last commit, so the two cannot differ."""
    try:
        config, old = reread(), engine.config
        for table in ("source", "fields", "http"):
            if getattr(config, table) != getattr(old, table):
                raise ConfigError(f"a change to [{table}] needs a restart")
        if config.state.dir != old.state.dir:
            raise ConfigError("a change to state.dir needs a restart")
        if config.layout != old.layout:
            raise ConfigError("a change to the fields that features use needs a restart")
        reloaded = Engine(config, database, origins)
    except StreamdetError as error:
        status.failed_reloads += 1
        log.error("kept the old config: %s", error)
        return engine
    engine.close()
    if config.sinks != old.sinks:
        stop_couriers(status.couriers, _DRAIN_SECONDS)
        status.couriers = start_couriers(config.sinks, database)
    log.info("reloaded the config")
    return reloaded
