"""Shares out the process's limit on open files."""

import resource
from contextlib import suppress

from streamdet.config.schema import Config
from streamdet.core.errors import StreamdetError

_WANTED = 65_536
_BASE = 64  # the interpreter, the source's connections and files that are open briefly
_PER_FOLDER = 5  # the lock, SQLite's three files and an audit's pages
_PER_KAFKA_SINK, _PER_LABEL_FEED = 6, 12


def raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = _WANTED if hard == resource.RLIM_INFINITY else min(hard, _WANTED)
    with suppress(ValueError, OSError):  # some systems allow less than they say
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, allowed), hard))


def http_connection_limit() -> int:
    return min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4, 1000)


def check_file_limit(config: Config, partitions: int) -> None:
    """Raise if so many partitions, each with a state folder and sinks, could run out of files."""
    sinks = sum(_PER_KAFKA_SINK if sink.type == "kafka" else 1 for sink in config.sinks)
    labels = _PER_LABEL_FEED if config.labels else 0
    needed = _BASE + partitions * (_PER_FOLDER + sinks + labels)
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if config.window.scope == "partition" and needed + http_connection_limit() > limit:
        raise StreamdetError(
            f"{partitions:,} partitions need more open files than the limit of {limit:,}; raise "
            f"it to {needed + 1000} with `ulimit -n` or LimitNOFILE, or use more shards"
        )
