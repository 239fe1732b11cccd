"""Completes and checks the parts of a config that face outwards: source, sinks, state and HTTP."""

import glob
import os
import re
from fnmatch import fnmatch
from ipaddress import ip_address
from itertools import product
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from msgspec.structs import replace

from streamdet.config.schema import Config
from streamdet.config.units import rate_of
from streamdet.core.errors import ConfigError, quote
from streamdet.core.kafka import Connection, check_client_settings
from streamdet.sinks.spec import SinkConfig
from streamdet.sources.spec import SourceConfig

Endpoint = TypeVar("Endpoint", bound=Connection)
_FRAMING = ("content-length", "transfer-encoding")
_TARGET_KEYS = {"file": "path", "kafka": "topic", "webhook": "url"}


def with_endpoints(config: Config, folder: Path) -> Config:
    """With paths that start from `folder`, and Kafka sinks that default to the source's cluster."""

    def patterns(globs: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(str(Path(glob.escape(str(folder)), pattern)) for pattern in globs)

    def located(endpoint: Endpoint, *keys: str) -> Endpoint:
        paths = {key: getattr(endpoint, key) for key in ("ca_file", "cert_file", "key_file", *keys)}
        return replace(endpoint, **{key: str(folder / path) for key, path in paths.items() if path})

    source = replace(located(config.source), paths=patterns(config.source.paths))
    cluster = {key: getattr(source, key) for key in Connection.__struct_fields__}
    sinks = tuple(
        replace(sink, **cluster)
        if sink.type == "kafka" and not sink.bootstrap_servers
        else located(sink, "path")
        for sink in config.sinks
    )
    if labels := config.labels:
        labels = located(labels) if labels.bootstrap_servers else replace(labels, **cluster)
        labels = replace(labels, paths=patterns(labels.paths))
        _check_source("labels", labels.source)
    state = replace(
        config.state,
        dir=str(folder / config.state.dir),
        prime=patterns(config.state.prime),
        key_file=config.state.key_file and str(folder / config.state.key_file),
    )
    _check_source("source", source)
    by_partition = config.window.scope == "partition"
    if source.shard and not by_partition:
        raise ConfigError('source.shard needs window.scope = "partition"')
    if by_partition and (source.paths or state.prime):
        raise ConfigError('window.scope = "partition" is for a topic, without state.prime')
    for sink in sinks:
        _check_sink(sink)
    if len({sink.identity for sink in sinks}) < len(sinks):
        raise ConfigError("two sinks write to one place; list all its events in one of them")
    return replace(config, source=source, labels=labels, sinks=sinks, state=state)


def _check_source(table: str, source: SourceConfig) -> None:
    check_encoding(f"{table}.encoding", source.encoding)
    if source.paths and source.topic:
        raise ConfigError(f"[{table}] has paths and a topic; choose one")
    if source.topic and not source.bootstrap_servers:
        raise ConfigError(f"{table}.topic needs {table}.bootstrap_servers")


def _check_sink(sink: SinkConfig) -> None:
    for kind, key in _TARGET_KEYS.items():
        if (sink.type == kind) != bool(getattr(sink, key)):
            raise ConfigError(f'a sink has a {key} if, and only if, its type is "{kind}"')
    if sink.type == "kafka" and not sink.bootstrap_servers:
        raise ConfigError("a Kafka sink needs bootstrap_servers, here or in [source]")
    if sink.type != "webhook" and (sink.headers or sink.format != "json"):
        raise ConfigError("only a webhook has a format and headers")
    for name, value in sink.headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or name.lower() in _FRAMING:
            raise ConfigError(f"a webhook cannot have a header named {quote(name)}")
        if not (value.isascii() and value.isprintable()):  # not quoted, since it may be a secret
            raise ConfigError(f"the header {name} may have only printable ASCII, on one line")
    rate_of(sink)


def check_addresses(config: Config) -> None:
    """These may come from the environment, so they are checked only when they will be used."""
    source = config.source
    _ = source.start_time, source.reads(0)
    address, http = listen_address(config.http.listen), config.http
    if address and http.page and not http.token and not is_loopback(address[0]):
        raise ConfigError(
            f"http.listen is {http.listen}, where others could see the live page; set http.token, "
            "or http.page = false"
        )
    for url in filter(
        None,
        [*(each.schema_registry for each in config.sources), *(sink.url for sink in config.sinks)],
    ):
        try:
            valid = (
                (parts := urlsplit(url)).scheme in ("http", "https")
                and parts.hostname
                and parts.port != 0
            )
        except ValueError:
            valid = False
        if not valid:  # not quoted, since it may hold a secret
            hint = "; in a password, write / as %2F, or use registry_password" * ("@" in url)
            raise ConfigError(f"a URL must have the form http://host/... or https://host/...{hint}")
    for each in config.sources:
        if bool(each.registry_username) != bool(each.registry_password):
            raise ConfigError("registry_username and registry_password go together")
    for endpoint in (*config.sources, *config.sinks):
        check_client_settings(endpoint.client)
        if bool(endpoint.username) != bool(endpoint.password):
            raise ConfigError("username and password go together")
        for path in endpoint.tls_files:
            if not os.path.isfile(path):
                raise ConfigError(f"there is no file {path}")
    for sink, source in product(config.sinks, config.sources):
        followed = sink.path and any(matches_glob(sink.path, pattern) for pattern in source.paths)
        same_topic = (sink.topic, sink.bootstrap_servers) == (
            source.topic,
            source.bootstrap_servers,
        )
        if followed or (sink.topic and same_topic):
            raise ConfigError(f"the source would read the sink {sink.path or sink.topic}; move one")


def matches_glob(path: str, pattern: str) -> bool:
    path, pattern = os.path.abspath(path), os.path.abspath(pattern)
    if "**" in pattern:  # to `fnmatch`, any star reaches across folders
        return fnmatch(path, pattern.replace("**/", "*"))
    return Path(path).match(pattern)


def listen_address(listen: str) -> tuple[str, int] | None:
    """Split "host:port", or return None if HTTP is turned off."""
    if not listen:
        return None
    parts = re.fullmatch(r"\[?(.+?)\]?:([0-9]{1,5})", listen)
    if not parts or int(parts[2]) > 65535:
        raise ConfigError(
            f'http.listen cannot be {quote(listen)}; write "host:port", or "" for none'
        )
    return parts[1], int(parts[2])


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_encoding(key: str, encoding: str) -> str:
    try:
        "a".encode(encoding)
    except LookupError, ValueError:
        raise ConfigError(
            f"{key} cannot be {quote(encoding)}; name one such as utf-8, utf-16 or cp1252"
        ) from None
    return encoding
