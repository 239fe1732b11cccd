"""Follows the files or the topic that labels come from, for one state folder."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from streamdet.config.schema import Config
from streamdet.core.labels import Labels
from streamdet.daemon.inputs import open_live
from streamdet.sources.labels import LabelReader, log_rejects

_WAIT_SECONDS = 0.02
_TIMEOUT_SECONDS = 15  # after which records go on without a backlog that does not come


class LabelFeed:
    """Owns the labels' source. Each folder has its own, so that its position moves with it."""

    def __init__(self, config: Config, positions: Mapping[str, Any]) -> None:
        assert config.labels
        self._reader, self._closing = LabelReader(config.labels, config.fields.id), ExitStack()
        schema = self._reader.schema(config.fields.time_format).with_default_formats()
        # A file of labels must be noticed no later than the records that follow it.
        source = open_live(config.labels.source, schema, positions, look_seconds=0)
        self._source = self._closing.enter_context(source)
        self.health, self._is_patient = self._source.health, True

    def backlog(self) -> Iterator[tuple[Labels | None, Mapping[str, Any]]]:
        """Yield all that is there now, each part with the positions that it leads to."""
        wait, heard_at = 0.0, time.monotonic()
        while (polled := self._source.poll(wait)) or (self._source.is_behind and self._is_patient):
            wait, heard_at = (0, time.monotonic()) if polled else (_WAIT_SECONDS, heard_at)
            self._is_patient = time.monotonic() - heard_at < _TIMEOUT_SECONDS
            labels = (
                self._reader.read(polled.batch) if polled and polled.batch is not None else None
            )
            log_rejects(labels.rejects if labels else ())
            yield labels, polled.positions if polled else {}

    def close(self) -> None:
        self._closing.close()
