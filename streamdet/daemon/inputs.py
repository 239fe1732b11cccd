"""Opens the daemon's inputs: its source, and the history that primes new state."""

import glob
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from typing import Any

from streamdet.config.schema import Config
from streamdet.core.arrays import Bools
from streamdet.core.batch import Batch, InputSchema
from streamdet.core.errors import ConfigError
from streamdet.features.conditions import filtered_out
from streamdet.sources.files.ordering import TimeOrder
from streamdet.sources.files.reader import Files
from streamdet.sources.live import LOOK_SECONDS, LiveSource
from streamdet.sources.spec import SourceConfig
lazy from streamdet.sources.files.follow import FileSource
lazy from streamdet.sources.kafka.source import KafkaSource

log = logging.getLogger(__name__)


def check_source(config: Config) -> None:
    source = config.source
    if not source.paths and not source.topic:
        raise ConfigError(
            "`run` needs a [source] with paths, or with bootstrap_servers and a topic"
        )


def open_source(
    config: Callable[[], Config], positions: Mapping[str, Any]
) -> AbstractContextManager[LiveSource]:
    """`config` returns the one in force, since a reload may change the filter."""

    def now_filtered(batch: Batch, unreadable: Mapping[str, Bools]) -> Bools:
        return filtered_out(config().filter, batch, unreadable)

    schema = replace(config().input_schema.with_default_formats(), filtered_out=now_filtered)
    return open_live(config().source, schema, positions)


def open_live(
    source: SourceConfig,
    schema: InputSchema,
    positions: Mapping[str, Any],
    look_seconds: float = LOOK_SECONDS,
) -> AbstractContextManager[LiveSource]:
    if source.paths:
        return closing(FileSource(source.paths, schema, source.encoding, positions, look_seconds))
    return closing(KafkaSource(source, schema, positions))


def history_batches(config: Config) -> Iterator[Batch]:
    with closing(TimeOrder()) as order:
        for batch in Files(history_paths(config), config.input_schema, config.source.encoding):
            if faults := batch.faults:
                count, reason = len(faults), faults[0].reason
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
