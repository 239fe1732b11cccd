"""The daemon's loop: poll, commit, wake the sinks, and heed signals between commits."""

import logging
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing

from streamdet.config.schema import Config
from streamdet.core.errors import ConfigError, StreamdetError
from streamdet.core.masking import mask_cards
from streamdet.daemon.clock import Clock
from streamdet.daemon.engine import ALWAYS_EMITTED
from streamdet.daemon.http.server import serving
from streamdet.daemon.inputs import open_source
from streamdet.daemon.open_files import raise_file_limit
from streamdet.daemon.partitions import DRAIN_SECONDS, Partitions
from streamdet.daemon.signals import Signals
from streamdet.daemon.status import Status
from streamdet.pipeline.precompile import precompile
from streamdet.sources.live import LiveSource

_POLL_SECONDS = 0.2
_JOB_POLL_SECONDS = 0.02
_MAX_WAITING_JOBS, _MAX_UNSCORED = 100, 2_000_000

log = logging.getLogger(__name__)


def run_daemon(
    config: Config, reread: Callable[[], Config], signals: Signals, clock: Clock
) -> None:
    sys.setswitchinterval(0.001)  # so that a sink or the Kafka client gets its turn soon
    raise_file_limit()
    with ExitStack() as stack:
        partitions = stack.enter_context(closing(Partitions(config, clock)))
        partitions.lock()
        status = Status(partitions)
        threading.excepthook = status.note_death
        stack.enter_context(serving(config.http, status))
        partitions.restore()
        precompile(config, [*ALWAYS_EMITTED, "label"])
        if config.state.prime:  # so that the history meets its labels at their times
            partitions.read_labels(lambda: None)
        for partition in partitions:
            partition.engine.prime()
        source = stack.enter_context(open_source(lambda: partitions.config, partitions.positions()))
        status.watch(source.health)
        for partition in partitions:
            partition.start_sending()
        if not config.sinks:
            log.warning("the config has no [[sink]], so alerts reach only the journal and metrics")
        status.publish()
        log.info("started: %s", status.stage)
        while not signals.stop:
            if signals.reload:
                signals.reload = False
                _reload(partitions, reread, status)
            paused = status.backlog_full or partitions.waiting_jobs >= _MAX_WAITING_JOBS
            paused |= partitions.unscored >= _MAX_UNSCORED
            _advance(partitions, None if paused else source, status)
        log.info("stopping: %s records read", f"{status.counts.read:,}")
        deadline = clock.monotonic() + DRAIN_SECONDS
        while partitions.waiting_jobs and clock.monotonic() < deadline:
            _advance(partitions, None, status)


def _advance(partitions: Partitions, source: LiveSource | None, status: Status) -> None:
    clock = partitions.clock
    wait = _JOB_POLL_SECONDS if partitions.waiting_jobs else _POLL_SECONDS
    if not source:
        clock.wait(wait)
    polled = source.poll(wait) if source else None
    began = clock.monotonic()
    partitions.commit(polled, status.publish)
    seconds = clock.monotonic() - began
    status.publish()
    if source and polled:
        source.committed()
        status.note_batch(polled, seconds)


def _reload(partitions: Partitions, reread: Callable[[], Config], status: Status) -> None:
    try:
        config, old = reread(), partitions.config
        for table in ("source", "labels", "fields", "http"):
            if getattr(config, table) != getattr(old, table):
                raise ConfigError(f"a change to [{table}] needs a restart")
        if (config.state.dir, config.window.scope) != (old.state.dir, old.window.scope):
            raise ConfigError("a change to state.dir or window.scope needs a restart")
        if config.input_schema != old.input_schema:
            raise ConfigError("a change to the fields that are read needs a restart")
        partitions.reload(config)
    except (StreamdetError, OSError) as error:
        status.note_reload(mask_cards(str(error)))
        log.error("kept the old config: %s", error)
    else:
        status.note_reload(None)
        log.info("reloaded the config")
