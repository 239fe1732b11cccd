"""`streamdet init`."""

import os
import shlex
import tomllib
from contextlib import closing
from pathlib import Path

import click
lazy import msgspec
lazy import numpy as np

from streamdet.cli.inputs import input_options
from streamdet.cli.options import FILE, USUAL_CONFIG
from streamdet.cli.outputs import result_files
from streamdet.cli.text import printable
from streamdet.core.errors import ConfigError, StreamdetError
from streamdet.offline.inputs import Input
lazy from streamdet.config.load import parse_config
lazy from streamdet.config.write import default_settings, with_daemon_tables
lazy from streamdet.core.batch import InputSchema
lazy from streamdet.offline.guessing import log_roles
lazy from streamdet.sources.column_formats import ColumnFormats, infer_formats
lazy from streamdet.sources.infer.profile import first_rows, profile
lazy from streamdet.sources.infer.roles import find_roles
lazy from streamdet.sources.kafka.history import TopicHistory
lazy from streamdet.sources.layouts import with_fields
lazy from streamdet.sources.raw import RawRows
lazy from streamdet.sources.spec import SourceConfig


@click.command()
@input_options
@click.option("--topic", help="Sample this Kafka topic instead of a file.")
@click.option("--bootstrap-servers", metavar="HOST:PORT", help="The topic's brokers.")
@click.option("--username", help="The SASL user, over TLS; set its password in KAFKA_PASSWORD.")
@click.option("-o", "--out", type=FILE, default=USUAL_CONFIG, help="The config file to write.")
@click.option("--force", is_flag=True, help="Replace a config that is there.")
def init(
    given: Input,
    topic: str | None,
    bootstrap_servers: str | None,
    username: str | None,
    out: Path,
    force: bool,
) -> None:
    """Look at a file or a topic, and write a config for it."""
    if bool(given.paths) == bool(topic) or bool(topic) != bool(bootstrap_servers):
        raise ConfigError("name a FILE, or --topic and --bootstrap-servers")
    if out.exists() and not force:
        raise ConfigError(f"{out} is already there; add --force, or name another with --out")
    source = {"bootstrap_servers": bootstrap_servers, "topic": topic, "username": username}
    with result_files([out], given.paths) as files:
        text = _for_topic(given, source) if topic else given.whole_config(out.parent)
        files[out].write(text.encode())
    replay = shlex.join(["streamdet", "replay", *given.paths, "-c", str(out)])
    click.echo(printable(f"Wrote {out}. Next: {replay}"))


def _for_topic(given: Input, source: dict[str, str | None]) -> str:
    password = os.environ.get("KAFKA_PASSWORD") if source["username"] else None
    if source["username"] and not password:
        raise ConfigError("--username needs the password in the variable KAFKA_PASSWORD")
    connection = msgspec.convert(source | {"password": password}, SourceConfig)
    history = TopicHistory(connection, InputSchema((), others=True, with_key=True), None, None)
    with closing(iter(history)) as batches:
        columns = profile(first := first_rows(batches)[0])
    if first and first[0].faults and not any(len(column.values) for column in columns):
        raise StreamdetError(
            f"the first messages cannot be read: {first[0].faults[0].reason}. For Avro, write a "
            "config with source.schema_registry"
        )
    log_roles(roles := find_roles(columns, given.given, False, given.formats.get("time_format")))
    schema = parse_config(
        tomllib.loads(default_settings(roles, given.formats, model=False))
    ).input_schema
    texts = {column.name: column.texts for column in columns}
    sample = with_fields(RawRows(texts, np.arange(len(columns[0].texts))), schema, schema)
    list(infer_formats([sample], schema, formats := ColumnFormats.of(schema)))
    settings = default_settings(roles, formats.settings, model=False)
    return with_daemon_tables(settings, source | {"password": password and "${KAFKA_PASSWORD}"})
