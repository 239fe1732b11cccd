"""`streamdet replay`."""

import sys
import time
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any

import click

from streamdet.api.backtest import USUAL_EVENTS, Backtest, Options
from streamdet.cli.inputs import input_options
from streamdet.cli.options import (
    FILE,
    label_options,
    optional_config,
    order_option,
    out_option,
    report_option,
    summary_option,
)
from streamdet.cli.outputs import print_summary, progress
from streamdet.cli.text import aligned
from streamdet.offline.inputs import Input
from streamdet.sources.files.pipes import STDIN
lazy from streamdet.cli.terminal import TableSink
lazy from streamdet.offline.evaluation.evaluator import Quality
lazy from streamdet.offline.evaluation.known_fraud import LabelOptions
lazy from streamdet.offline.score_tables import LIMIT_NOTE, findings_of, quality_table
lazy from streamdet.pipeline.counts import LabelSummary
lazy from streamdet.sinks.direct import JsonLines, Receiver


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
    default=USUAL_EVENTS,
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
def replay(given: Input, labels: LabelOptions, **named: Any) -> None:
    """Run history through the pipeline and show its alerts.

    Each FILE is CSV, JSON Lines, Parquet or a workbook, gzipped or not; - is standard input.
    Without one, the config's topic is read. A terminal gets a table, and a pipe gets JSON Lines.
    """
    began, options = time.monotonic(), Options(**named)
    backtest, output = Backtest(given, labels, options), None
    sinks = backtest.config.sinks if options.use_sinks else ()
    if not options.out and not any(sink.type == "stdout" for sink in sinks):
        is_live = bool(options.speed) or STDIN in given.paths
        output = _standard_output(backtest.kinds, backtest.config.fields.entity, is_live)
    backtest.run(output, progress(to_stdout=not options.out))
    summary = backtest.summary
    notes = [*_label_lines(summary.labels), *_scores(summary.quality)]
    print_summary(summary, backtest.pipeline.first_reject, began, *notes)
    backtest.raise_if_refused()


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


def _standard_output(
    kinds: set[str], entity: str | None, is_live: bool
) -> AbstractContextManager[Receiver]:
    if sys.stdout.isatty():
        return closing(TableSink(kinds, entity, is_live=is_live))
    return nullcontext(JsonLines(sys.stdout.buffer, kinds))
