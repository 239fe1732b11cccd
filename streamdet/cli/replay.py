"""`streamdet replay`."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import get_args

import click
lazy import msgspec

from streamdet.cli.inputs import Input, input_options
from streamdet.cli.options import FILE, label_options, order_option, report_option, summary_option
from streamdet.cli.outputs import print_summary, progress, refuse_unusable, result_files
from streamdet.cli.text import aligned
from streamdet.core.errors import ConfigError, StreamdetError, suggest
from streamdet.core.result_files import ResultFile
lazy from streamdet.cli.terminal import TableSink
lazy from streamdet.config.schema import Config
lazy from streamdet.config.units import rate_of
lazy from streamdet.core.events import EventType
lazy from streamdet.offline import replay as service
lazy from streamdet.offline.evaluation.evaluator import Evaluator, Quality
lazy from streamdet.offline.replay import Readable
lazy from streamdet.offline.score_tables import LIMIT_NOTE, quality_table
lazy from streamdet.pipeline.group import Group
lazy from streamdet.sinks.direct import Configured, JsonLines, Receiver
lazy from streamdet.sources.kafka.history import TopicHistory
lazy from streamdet.web.reports import ReplayReport


@click.command()
@input_options()
@label_options
@click.option("--from", "since", metavar="TIME", help="Replay the config's topic from this time.")
@click.option("--until", metavar="TIME", help="Replay the config's topic up to this time.")
@click.option("--out", type=FILE, help="Write events to this file as JSON Lines.")
@click.option(
    "--events",
    default="alert,reject,audit",
    show_default=True,
    metavar="TYPES",
    help="The events to show or write: alert, reject, audit, suppressed, window, drift.",
)
@summary_option
@report_option
@order_option
@click.option("--speed", type=float, help="Play at this multiple of real time, such as 60.")
@click.option("--sinks", "use_sinks", is_flag=True, help="Also write to the config's sinks.")
def replay(
    given: Input,
    label: str | None,
    labels: Path | None,
    since: str | None,
    until: str | None,
    out: Path | None,
    events: str,
    summary_path: Path | None,
    report: Path | None,
    order: str | None,
    speed: float | None,
    use_sinks: bool,
) -> None:
    """Run history through the pipeline and show its alerts.

    Each FILE is CSV, JSON Lines, Parquet or a workbook, gzipped or not; - is standard input.
    Without one, the config's topic is read. A terminal gets a table, and a pipe gets JSON Lines.
    """
    began, kinds = time.monotonic(), _event_types(events)
    config = given.config(connecting=use_sinks or not given.paths)
    history = _history(given, config, label, since, until)
    if speed is not None and not speed > 0:
        raise ConfigError("--speed must be above 0")
    if speed and not config.fields.time:
        raise ConfigError("--speed needs fields.time in the config")
    read = [given.config_path, labels, *given.paths]
    evaluator = Evaluator(config, label, labels)

    def follow(group: Group) -> None:
        if evaluator.labelled:
            group.on_records = evaluator.record

    with result_files([out, summary_path, report], read, config, to_sinks=use_sinks) as files:
        with ExitStack() as stack:
            configured = [
                stack.enter_context(closing(each)) for each in _configured(config, use_sinks)
            ]
            sinks = [*configured, *_outputs(config, kinds, files[out] if out else None, use_sinks)]
            if report:
                sinks.append(reporter := ReplayReport())
            pipeline = service.replay(
                config,
                history,
                sinks + [evaluator] * evaluator.labelled,
                time_order=given.is_sorted(config, order),
                speed=speed,
                on_group=follow,
                on_progress=stack.enter_context(progress(to_stdout=not out)),
            )
        summary = pipeline.summary()
        refuse_unusable(summary, pipeline.first_reject)
        summary.quality = evaluator.quality() if evaluator.labelled else None
        if report:
            inputs = given.paths or [str(config.source.topic)]
            files[report].write(reporter.html(inputs, pipeline, summary).encode())
        if summary_path:
            files[summary_path].write(msgspec.json.encode(summary) + b"\n")
    print_summary(summary, pipeline.first_reject, began, *_scores(summary.quality))
    if refused := sum(sink.refused for sink in configured):
        raise StreamdetError(f"the sinks refused {refused:,} events, and took the others")


def _history(
    given: Input, config: Config, label: str | None, since: str | None, until: str | None
) -> Readable:
    if given.paths:
        if since or until:
            raise ConfigError("--from and --until are for a topic; leave out FILE")
        return given.files(config, label)
    if not config.source.topic:
        raise ConfigError("name a FILE to replay, or a config whose [source] is a topic")
    return TopicHistory(
        config.source, config.input_schema.with_default_formats().with_label(label), since, until
    )


def _scores(quality: Quality | None) -> list[str]:
    if not quality:
        return []
    return [*aligned(quality_table(quality)), f"{quality.frauds:,} records are fraud. {LIMIT_NOTE}"]


def _event_types(listed: str) -> set[str]:
    kinds = {kind.strip() for kind in listed.split(",")}
    for kind in kinds - set(get_args(EventType)):
        raise ConfigError(f"--events cannot have {kind!r}; {suggest(kind, get_args(EventType))}")
    return kinds


def _configured(config: Config, use_sinks: bool) -> Iterator[Configured]:
    for sink in config.sinks if use_sinks else ():
        yield Configured(sink, rate_of(sink), config.fields.entity, bool(config.fields.time))


def _outputs(
    config: Config, kinds: set[str], out: ResultFile | None, use_sinks: bool
) -> list[Receiver]:
    if out:
        return [JsonLines(out, kinds)]
    if use_sinks and any(sink.type == "stdout" for sink in config.sinks):
        return []
    if sys.stdout.isatty():
        return [TableSink(kinds, config.fields.entity)]
    return [JsonLines(sys.stdout.buffer, kinds)]
