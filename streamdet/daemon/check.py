"""Tries each thing that the daemon needs, without consuming a record or sending an event."""

import glob
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

from msgspec.structs import replace

from streamdet.config.endpoints import listen_address
from streamdet.config.schema import Config
from streamdet.core.errors import StreamdetError
from streamdet.daemon.clock import Clock
from streamdet.daemon.http.server import listen
from streamdet.daemon.inputs import history_paths, open_source
from streamdet.daemon.open_files import check_file_limit, raise_file_limit
from streamdet.daemon.partitions import Partitions
from streamdet.daemon.status import Status
from streamdet.sinks.base import SendError
from streamdet.sinks.factory import open_sink
from streamdet.sources.files.listing import fixed_folder, folder_problem
from streamdet.sources.files.reader import Files
from streamdet.storage.database import StateInUse
lazy from streamdet.daemon.label_feed import LabelFeed
lazy from streamdet.sources.kafka.group import check_group

_TIMEOUT_SECONDS, _QUIET_SECONDS = 12, 1.5


def check(config: Config) -> Iterator[str]:
    """Yield a line for each thing that works, and raise at the first that does not."""
    yield "config: ok"
    raise_file_limit()
    positions = None
    try:
        with closing(Partitions(config, Clock(), upgrade=False)) as partitions:
            partitions.lock()
            partitions.restore()
            status = Status(partitions)
            status.publish()
            positions = partitions.positions()
            for path in [] if status.groups else history_paths(config):
                next(iter(Files([path], config.input_schema, config.source.encoding)), None)
            yield f"state: ok, {status.stage}"
        if address := listen_address(config.http.listen):
            listen(address).close()
            yield f"http: ok, {config.http.listen} is free"
    except StateInUse:
        yield "state: in use by a running streamdet, so neither it nor the port was checked"
    yield f"source: {_check_source(config, positions)}"
    if config.source.topic and config.source.group:
        check_group(config.source)
        yield "group: ok"
    if config.follows_labels:
        yield f"labels: {_check_labels(config)}"
    for sink in config.sinks:
        try:
            with closing(open_sink(sink)) as opened:
                opened.check()
        except (SendError, OSError) as error:
            raise StreamdetError(f"the {sink.type} sink cannot be written: {error}") from None
        yield f"{sink.type} sink: ok"


def _check_labels(config: Config) -> str:
    with closing(LabelFeed(config, {})) as feed:
        first = next((labels for labels, _ in feed.backlog() if labels), None)
        if feed.health.problems:
            raise StreamdetError(
                f"the labels cannot be read: {'; '.join(feed.health.problems.values())}"
            )
    if not first:
        return "ok, none yet"
    if first.rejects and not len(first.ids):
        raise StreamdetError(f"none of the first labels can be read: {first.rejects[0].reason}")
    return (
        f"ok, {len(first.ids):,} of the first {len(first.ids) + len(first.rejects):,} can be read"
    )


def _check_source(config: Config, positions: Mapping[str, Any] | None) -> str:
    for pattern in config.source.paths:
        if problem := folder_problem(fixed_folder(pattern)):
            raise StreamdetError(problem)
    if config.source.paths and not any(
        glob.glob(path, recursive=True) for path in config.source.paths
    ):
        return "no file matches yet; `run` will wait for one"
    resuming: Mapping[str, Any] = {}
    sampling = replace(config, source=replace(config.source, group=None, start="earliest"))
    if config.source.shard and positions is not None:  # so that a folder left behind is missed now
        sampling, resuming = config, positions
    with open_source(lambda: sampling, resuming) as source:
        began = time.monotonic()
        while (waited := time.monotonic() - began) < _TIMEOUT_SECONDS:
            batch = (polled := source.poll(0.2)) and polled.batch
            check_file_limit(config, source.health.partitions)
            if batch is not None and len(batch):
                if blank := batch.blank_fields(config.input_schema.keys):
                    raise StreamdetError(f"none of the first records has the field {blank[0]!r}")
                read = len(batch) + len(batch.faults)
                return f"ok, {len(batch):,} of the first {read:,} records can be read"
            if batch is not None and batch.faults:
                raise StreamdetError(
                    f"none of the first records can be read: {batch.faults[0].reason}"
                )
            if waited > _QUIET_SECONDS and not source.is_behind and not source.health.lag:
                break
        if source.health.problems:
            raise StreamdetError("; ".join(source.health.problems.values()))
    return "ok, no records yet"
