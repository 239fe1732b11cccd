"""`streamdet replay`."""

import sys
import time
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from pathlib import Path
from typing import get_args

import click

from streamdet.cli.inputs import Input, input_options
from streamdet.cli.options import (
    FILE,
    label_options,
    optional_config,
    order_option,
    out_option,
    report_option,
    summary_option,
)
from streamdet.cli.outputs import print_summary, progress, refuse_unusable, result_files
from streamdet.cli.text import aligned
from streamdet.core.errors import ConfigError, StreamdetError, suggest
from streamdet.sources.files.pipes import STDIN
lazy from streamdet.cli.terminal import TableSink
lazy from streamdet.config.schema import Config
lazy from streamdet.config.units import rate_of
lazy from streamdet.core.events import EventType
lazy from streamdet.offline.alerted_records import AlertedRecords
lazy from streamdet.offline.evaluation.evaluator import Evaluator, Quality
lazy from streamdet.offline.evaluation.known_fraud import LabelOptions
lazy from streamdet.offline.pacing import paced
lazy from streamdet.offline.replay import Readable, Replay
lazy from streamdet.offline.score_file import ScoreFile
lazy from streamdet.offline.score_tables import LIMIT_NOTE, findings_of, quality_table
lazy from streamdet.offline.table_files import encode_table, table_suffix
lazy from streamdet.pipeline.counts import LabelSummary
lazy from streamdet.pipeline.pipeline import Pipeline
lazy from streamdet.sinks.direct import Configured, JsonLines, Receiver, deliver
lazy from streamdet.sources.kafka.history import TopicHistory
lazy from streamdet.web.replay_report import ReplayReport

_USUAL_EVENTS = "alert,reject,audit"


@click.command()
@optional_config
@input_options
@label_options
@click.option(
    "--from", "since", metavar="TIME", help="Read the topic from then. [default: its start]"
)
@click.option("--until", metavar="TIME", help="Read the topic until then. [default: its end]")
@out_option("the events")
@click.option(
    "--events",
    default=_USUAL_EVENTS,
    metavar="TYPES",
    help="Which to show or write: alert, reject, audit, suppressed, window, drift, label, model.",
)
@summary_option
@report_option
@click.option(
    "--scores", type=FILE, help="Also write every record's scores, as .parquet, .csv or .xlsx."
)
@order_option
@click.option("--speed", type=float, help="Play at this multiple of real time, not at full speed.")
@click.option("--sinks", "use_sinks", is_flag=True, help="Also write to the config's sinks.")
def replay(
    given: Input,
    labels: LabelOptions,
    since: str | None,
    until: str | None,
    out: Path | None,
    events: str,
    summary_path: Path | None,
    report: Path | None,
    scores: Path | None,
    order: str | None,
    speed: float | None,
    use_sinks: bool,
) -> None:
    """Run history through the pipeline and show its alerts.

    Each FILE is CSV, JSON Lines, Parquet or a workbook, gzipped or not; - is standard input.
    Without one, the config's topic is read. A terminal gets a table, and a pipe gets JSON Lines.
    """
    began, kinds = time.monotonic(), _event_types(events)
    config, known = given.with_labels(labels, connecting=use_sinks or not given.paths)
    history = _history(given, config, labels.column, since, until)
    if speed is not None and not speed > 0:
        raise ConfigError("--speed must be above 0")
    if speed and not config.fields.time:
        raise ConfigError("--speed needs fields.time in the config")
    read, evaluator = [given.config_path, labels.path, *given.paths], Evaluator(config, known)
    score_file = ScoreFile(config, scores) if scores else None
    if (suffix := table_suffix(out)) and not kinds <= _event_types(_USUAL_EVENTS):
        raise ConfigError(
            f"a {suffix} file has only the alerted records; for --events, write .jsonl"
        )
    alerted = AlertedRecords(config, known) if suffix or report else None
    reporter = ReplayReport(alerted) if report and alerted else None
    entity, timed = config.fields.entity, bool(config.fields.time)
    with result_files(
        [out, summary_path, report, scores], read, config, to_sinks=use_sinks
    ) as files:
        with ExitStack() as stack:
            configured = [
                Configured(s, rate_of(s), entity, timed) for s in config.sinks if use_sinks
            ]
            sinks: list[Receiver] = [stack.enter_context(closing(each)) for each in configured]
            if out and not suffix:
                sinks.append(JsonLines(files[out], kinds))
            elif not out and not (
                use_sinks and any(sink.type == "stdout" for sink in config.sinks)
            ):
                is_live = bool(speed) or STDIN in given.paths
                sinks.append(stack.enter_context(_standard_output(kinds, entity, is_live)))
            show = stack.enter_context(progress(to_stdout=not out))
            run = stack.enter_context(Replay(history, given.is_sorted(config, order), show))
            # Only now, so that numba loads while the files are being read.
            wanted = {"alert", *(kind for sink in sinks for kind in sink.kinds)}
            wanted |= {"drift"} if report else set()
            pipeline = Pipeline(
                config, {*wanted, "scores"} if scores or known.is_scored else wanted
            )
            scored = evaluator if evaluator.labelled or report else None
            gatherers = [each for each in (scored, score_file, alerted, reporter) if each]
            jump = config.window.max_jump_microseconds
            for step in run.steps(
                pipeline, paced(run.batches, speed, jump) if speed else None, known=known
            ):
                deliver(step.events, sinks)
                for each in gatherers:
                    each.add(step)
        summary = pipeline.summary()
        refuse_unusable(summary, pipeline.first_reject)
        summary.quality = evaluator.quality() if evaluator.labelled else None
        if out and suffix and alerted:
            files[out].write(encode_table(alerted.table(alerted.in_order()), suffix))
        if report and reporter:
            inputs = given.paths or [str(config.source.topic)]
            files[report].write(reporter.html(inputs, pipeline, summary, evaluator.days).encode())
        if scores and score_file:
            files[scores].write(score_file.contents())
        if summary_path:
            files[summary_path].write(summary.as_json())
    print_summary(
        summary,
        pipeline.first_reject,
        began,
        *_label_lines(summary.labels),
        *_scores(summary.quality),
    )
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
    schema = config.input_schema.with_default_formats().with_label(label)
    return TopicHistory(config.source, schema, since, until)


def _scores(quality: Quality | None) -> list[str]:
    if not quality:
        return []
    note = f"{quality.frauds:,} records are fraud. {LIMIT_NOTE}"
    return [*aligned(quality_table(quality)), note, *findings_of(quality)]


def _label_lines(labels: LabelSummary | None) -> list[str]:
    if not labels:
        return []
    counts = {
        "matched": labels.matched,
        "unmatched": labels.unmatched,
        "rejected": labels.rejected,
        "known only after the end": labels.waiting,
    }
    listed = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count) or "none"
    fits = f"; the model was fitted {labels.fits:,} times" if labels.fits else ""
    return [f"labels: {listed}{fits}", *labels.notes]


def _event_types(listed: str) -> set[str]:
    kinds = {kind.strip() for kind in listed.split(",")}
    if kind := min(kinds - set(get_args(EventType)), default=None):
        raise ConfigError(f"--events cannot have {kind!r}; {suggest(kind, get_args(EventType))}")
    return kinds


def _standard_output(
    kinds: set[str], entity: str | None, is_live: bool
) -> AbstractContextManager[Receiver]:
    if sys.stdout.isatty():
        return closing(TableSink(kinds, entity, is_live=is_live))
    return nullcontext(JsonLines(sys.stdout.buffer, kinds))
