"""`streamdet replay`."""

import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import click

from streamdet.cli.options import FILE, config_option, encoding_option, summary_option
from streamdet.cli.outputs import Replacement, check_writable, end_with_summary, progress
from streamdet.core.errors import ConfigError, suggest

if TYPE_CHECKING:
    from streamdet.pipeline.config import Config
    from streamdet.service.replay import History
    from streamdet.sinks.direct import Receiver


@click.command()
@click.argument(
    "paths",
    metavar="[FILE]...",
    nargs=-1,
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
)
@config_option
@click.option("--from", "since", metavar="TIME", help="Replay the config's topic from this time.")
@click.option("--until", metavar="TIME", help="Replay the config's topic up to this time.")
@click.option("--out", type=FILE, help="Write events to this file as JSON Lines.")
@click.option(
    "--events",
    default="alert,reject,audit",
    show_default=True,
    metavar="TYPES",
    help="The events to show or write: alert, reject, audit, window, drift.",
)
@summary_option
@click.option(
    "--order",
    type=click.Choice(["time", "arrival"]),
    help="Sort by time (the default for files), or keep the input's order (for stdin).",
)
@click.option("--speed", type=float, help="Play at this multiple of real time, such as 60.")
@encoding_option
@click.option("--sinks", "use_sinks", is_flag=True, help="Also write to the config's sinks.")
def replay(
    paths: tuple[str, ...],
    config_path: Path,
    since: str | None,
    until: str | None,
    out: Path | None,
    events: str,
    summary_path: Path | None,
    order: str | None,
    speed: float | None,
    encoding: str | None,
    use_sinks: bool,
) -> None:
    """Run history through the pipeline and show its alerts.

    Each FILE is CSV, JSON Lines or Parquet, gzipped or not; - is standard input. Without one, the
    config's topic is read. A terminal gets a table, and a pipe gets JSON Lines.
    """

    from streamdet.pipeline.config_file import load_config
    from streamdet.service import replay as service
    from streamdet.sources.files import STDIN

    began = time.monotonic()
    config = load_config(config_path, connecting=use_sinks or not paths)
    history = _history(config, paths, encoding, since, until)
    if speed is not None and not speed > 0:
        raise ConfigError("--speed must be above 0")
    if (speed or order == "time") and not config.fields.time:
        raise ConfigError(
            f"{'--speed' if speed else '--order time'} needs fields.time in the config"
        )
    written = [out, summary_path, *(sink.path for sink in config.sinks if use_sinks)]
    check_writable(written, [config_path, *paths])

    with ExitStack() as stack:
        sinks = _outputs(stack, config, _event_types(events), out, use_sinks)
        pipeline = service.replay(
            config,
            history,
            sinks,
            time_order=order == "time"
            if order
            else bool(config.fields.time and paths) and STDIN not in paths,
            speed=speed,
            on_progress=stack.enter_context(progress(to_stdout=not out)),
        )
    end_with_summary(pipeline.summary(), summary_path, pipeline.first_reject, began)


def _history(
    config: "Config",
    paths: tuple[str, ...],
    encoding: str | None,
    since: str | None,
    until: str | None,
) -> "History":
    from streamdet.sources.files import Files

    if not paths:
        if not config.source.topic:
            raise ConfigError("name a FILE to replay, or a config whose [source] is a topic")
        from streamdet.sources.kafka_history import TopicHistory

        return TopicHistory(config.source, config.layout.settled(), since, until)
    if since or until:
        raise ConfigError("--from and --until are for a topic; leave out FILE")
    return Files(paths, config.layout, encoding or config.source.encoding)


def _event_types(listed: str) -> set[str]:
    from streamdet.core.events import EventType

    kinds = {kind.strip() for kind in listed.split(",")}
    for kind in kinds - set(get_args(EventType)):
        raise ConfigError(f"--events cannot have {kind!r}; {suggest(kind, get_args(EventType))}")
    return kinds


def _outputs(
    stack: ExitStack, config: "Config", kinds: set[str], out: Path | None, use_sinks: bool
) -> list["Receiver"]:
    from streamdet.pipeline.units import rate_of
    from streamdet.sinks.direct import Configured, JsonLines

    sinks: list[Receiver] = []
    for sink in config.sinks if use_sinks else ():
        receiver = Configured(sink, rate_of(sink), config.fields.entity)
        sinks.append(stack.enter_context(closing(receiver)))
    stdout_taken = use_sinks and any(sink.type == "stdout" for sink in config.sinks)
    if out:
        sinks.append(JsonLines(stack.enter_context(Replacement(out)), kinds))
    elif not stdout_taken and not sys.stdout.isatty():
        sinks.append(JsonLines(sys.stdout.buffer, kinds))
    elif not stdout_taken:
        from streamdet.cli.terminal import TableSink

        sinks.append(TableSink(kinds, config.fields.entity))
    return sinks
