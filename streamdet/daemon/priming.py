"""Reads the history files that warm up new state."""

import glob
import logging
from collections.abc import Iterator
from contextlib import closing

from streamdet.config.schema import Config
from streamdet.core.batch import Batch
from streamdet.core.errors import ConfigError
from streamdet.sources.files.ordering import TimeOrder
from streamdet.sources.files.reader import Files

log = logging.getLogger(__name__)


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
