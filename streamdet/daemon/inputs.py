"""Opens the config's source for the daemon."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from streamdet.config.schema import Config
from streamdet.core.errors import ConfigError
from streamdet.sources.live import LiveSource
lazy from streamdet.sources.files.follow import FileSource
lazy from streamdet.sources.kafka.source import KafkaSource
lazy from streamdet.sources.kafka.watch import TopicWatch

_WATCH_SECONDS = 1


def check_source(config: Config) -> None:
    source = config.source
    if not source.paths and not source.topic:
        raise ConfigError(
            "`run` needs a [source] with paths, or with bootstrap_servers and a topic"
        )
    if source.paths and "a\n".encode(source.encoding).removeprefix(b"\xef\xbb\xbf") != b"a\n":
        raise ConfigError(f"files in {source.encoding} cannot be followed; write them as UTF-8")


@contextmanager
def open_source(config: Config, positions: Mapping[str, Any]) -> Iterator[LiveSource]:
    source, schema = config.source, config.input_schema.with_default_formats()
    if source.paths:
        with closing(FileSource(source.paths, schema, source.encoding, positions)) as files:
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
