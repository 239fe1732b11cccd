"""Opens the daemon's inputs: its source, and the history that primes new state."""

import glob
import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any

from streamdet.config.schema import Config
from streamdet.core.batch import Batch, InputSchema
from streamdet.core.errors import ConfigError
from streamdet.sources.files.ordering import TimeOrder
from streamdet.sources.files.reader import Files
from streamdet.sources.live import LOOK_SECONDS, LiveSource
from streamdet.sources.spec import SourceConfig
lazy from streamdet.sources.files.follow import FileSource
lazy from streamdet.sources.kafka.source import KafkaSource
lazy from streamdet.sources.kafka.watch import TopicWatch

_WATCH_SECONDS = 1

log = logging.getLogger(__name__)


def check_source(config: Config) -> None:
    source = config.source
    if not source.paths and not source.topic:
        raise ConfigError(
            "`run` needs a [source] with paths, or with bootstrap_servers and a topic"
        )
    for each in config.sources:
        if each.paths and "a\n".encode(each.encoding).removeprefix(b"\xef\xbb\xbf") != b"a\n":
            raise ConfigError(f"files in {each.encoding} cannot be followed; write them as UTF-8")


def open_source(config: Config, positions: Mapping[str, Any]) -> AbstractContextManager[LiveSource]:
    return open_live(config.source, config.input_schema.with_default_formats(), positions)


@contextmanager
def open_live(
    source: SourceConfig,
    schema: InputSchema,
    positions: Mapping[str, Any],
    look_seconds: float = LOOK_SECONDS,
) -> Iterator[LiveSource]:
    if source.paths:
        files = FileSource(source.paths, schema, source.encoding, positions, look_seconds)
        with closing(files):
            yield files
        return

    watch, stopped = TopicWatch(source), threading.Event()

    def keep_watch() -> None:
        while not stopped.is_set():
            watch.refresh()
            stopped.wait(_WATCH_SECONDS)
            watch.commit()
        watch.close()

    thread = threading.Thread(target=keep_watch, name="streamdet topic watch", daemon=True)
    with closing(KafkaSource(source, watch, schema, positions)) as topic:
        thread.start()
        try:
            yield topic
        finally:
            stopped.set()
            thread.join(5)


def history_batches(config: Config) -> Iterator[Batch]:
    with closing(TimeOrder()) as order:
        for batch in Files(history_paths(config), config.input_schema, config.source.encoding):
            if batch.rejected:
                count, reason = len(batch.rejected), batch.rejected[0].reason
                log.warning("%d rows of history were left out: %s", count, reason)
            if config.fields.time:
                order.add(batch)
            else:
                yield batch
        yield from order


def history_paths(config: Config) -> list[str]:
    paths = []
    for pattern in config.state.prime:
        if not (matched := sorted(glob.glob(pattern, recursive=True))):
            raise ConfigError(f"state.prime: no file matches {pattern}")
        paths += matched
    return list(dict.fromkeys(paths))
