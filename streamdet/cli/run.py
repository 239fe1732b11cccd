"""`streamdet run`."""

import logging
from pathlib import Path

import click

from streamdet.cli.options import config_option
from streamdet.cli.text import printable
lazy from streamdet.config.load import load_config
lazy from streamdet.config.schema import Config
lazy from streamdet.daemon.check import check
lazy from streamdet.daemon.clock import Clock
lazy from streamdet.daemon.inputs import check_source
lazy from streamdet.daemon.logs import JsonFormatter
lazy from streamdet.daemon.loop import run_daemon
lazy from streamdet.daemon.signals import Signals
lazy from streamdet.state.overwrites import refuse_overwriting


@click.command()
@config_option
@click.option("--check", "only_check", is_flag=True, help="Test everything it needs, and exit.")
def run(config_path: Path, only_check: bool) -> None:
    """Watch a Kafka topic or files, and send alerts to sinks.

    SIGTERM stops it cleanly, and SIGHUP reloads thresholds and sinks.
    """
    signals = None if only_check else Signals()

    def read_config() -> Config:
        config = load_config(config_path, connecting=True)
        refuse_overwriting([], [config_path], config, to_sinks=True)
        return config

    config = read_config()
    check_source(config)
    if signals is None:
        for line in check(config):
            click.echo(printable(line))
        return

    for handler in logging.getLogger("streamdet").handlers:
        handler.setFormatter(JsonFormatter())
    run_daemon(config, read_config, signals, Clock())
