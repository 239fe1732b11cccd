"""`streamdet scan`."""

import csv
import os
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import click
lazy import msgspec

from streamdet.cli.options import FILE, encoding_option, out_option, report_option, summary_option
from streamdet.cli.outputs import print_summary, progress, result_files
from streamdet.core.errors import ConfigError
from streamdet.core.result_files import ResultFile
lazy from streamdet.cli.terminal import print_outliers
lazy from streamdet.config.features import MAX_FEATURES
lazy from streamdet.core.batch import InputSchema
lazy from streamdet.core.events import Outlier, Reject
lazy from streamdet.offline.replay import Readable, refuse_unusable
lazy from streamdet.offline.scan.cluster import cluster_at
lazy from streamdet.offline.scan.ranking import Ranking
lazy from streamdet.offline.scan.scan import Question, Scan
lazy from streamdet.offline.scan.stored_history import StoredHistory
lazy from streamdet.offline.table_files import encode_table, table_suffix
lazy from streamdet.sources.files.reader import Files
lazy from streamdet.state.folders import open_folder
lazy from streamdet.web.rejects import RejectReasons
lazy from streamdet.web.scan_report import scan_report

_COUNT = click.IntRange(1, 2**31 - 2)
_NEIGHBORS = click.IntRange(1, 10_000)
_ALGORITHMS = click.Choice(["auto", "cell", "cell-disk", "nested-loop"])
_SCALES = click.Choice(["none", "robust", "minmax"])


@click.command()
@click.argument(
    "paths", metavar="FILE...", nargs=-1, required=True, type=click.Path(True, allow_dash=True)
)
@click.option(
    "--columns", metavar="A,B,C", help="The numeric columns. [default: a state's features]"
)
@click.option("--radius", type=float, help="Rows at most this far apart are neighbours.")
@click.option("--fraction", type=float, help="An outlier has this share of rows beyond --radius.")
@click.option(
    "--min-neighbors", type=_COUNT, metavar="M", help="An outlier has under M neighbours."
)
@click.option("--top", type=_COUNT, metavar="N", help="List the N rows with the highest LOF.")
@click.option(
    "--neighbors", type=_NEIGHBORS, metavar="K", help="Neighbours per LOF score. [default: 10]"
)
@click.option(
    "--algorithm", type=_ALGORITHMS, default="auto", help="How to find distance outliers."
)
@click.option("--memory", metavar="SIZE", help="The budget for buffers and cells. [default: 1GB]")
@click.option(
    "--scale", type=_SCALES, default="none", help="Divide each column by its IQR or range."
)
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, not this machine.")
@out_option("the outliers")
@click.option("--rejects", type=FILE, help="Write the rows that cannot be read to this file.")
@click.option("--group", help="The group to scan in a state folder. [default: the only one]")
@summary_option
@report_option
@encoding_option
def scan(
    paths: tuple[str, ...],
    columns: str | None,
    group: str | None,
    out: Path | None,
    rejects: Path | None,
    summary_path: Path | None,
    report: Path | None,
    encoding: str | None,
    **asked: Any,
) -> None:
    """Find the outliers of one whole table, of any size.

    Give --radius with --fraction or --min-neighbors, or give --top. FILE may also be a daemon's
    state folder.
    """
    began, question, suffix = time.monotonic(), Question(**asked), table_suffix(out)
    with result_files([out, rejects, summary_path, report], paths) as files, ExitStack() as stack:
        history, names = _table(stack, paths, columns or "", group, encoding, question.budget)
        cluster = None
        if question.scheduler:  # now, so that a wrong address costs no long conversion
            cluster = stack.enter_context(cluster_at(question.scheduler))
        show = stack.enter_context(progress(to_stdout=not out))
        job = stack.enter_context(closing(Scan(names, question, cluster, show)))
        reasons = RejectReasons() if report else None

        def note_rejects(rows: list[Reject]) -> None:
            if rejects:
                files[rejects].write(msgspec.json.Encoder().encode_lines(rows))
            if reasons:
                reasons.add(rows)

        job.convert(history, note_rejects)
        refuse_unusable(job.summary, job.first_reject)
        results: Iterable[list[Outlier]] = job.search()
        if report or suffix:
            results, ranking = list(results), Ranking(job.table, question.radius)
            ranked = ranking.ranked([outlier for part in results for outlier in part])
        if out and suffix:
            files[out].write(encode_table(ranking.table(ranked), suffix))
        else:
            _put_out(results, files[out] if out else None)
        if report and reasons:
            html = scan_report(paths, job.table, question, job.summary, ranked, reasons)
            files[report].write(html.encode())
        if summary_path:
            files[summary_path].write(job.summary.as_json())
    summary = job.summary
    needed = f" for M = {summary.needed:,}" if summary.needed else ""
    how = f"{summary.algorithm}{needed}, passes {summary.passes:g}: {summary.why}"
    print_summary(summary, job.first_reject, began, how)


def _put_out(results: Iterable[list[Outlier]], out: ResultFile | None) -> None:
    if not out and sys.stdout.isatty():
        print_outliers(results)
        return
    file = out or sys.stdout.buffer
    for part in results:
        file.write(msgspec.json.Encoder().encode_lines(part))
    file.flush()


def _table(
    stack: ExitStack,
    paths: tuple[str, ...],
    columns: str,
    group: str | None,
    encoding: str | None,
    memory: int | None,
) -> tuple[Readable, list[str]]:
    names = [name.strip() for row in csv.reader(columns.splitlines()) for name in row]
    if len({name.casefold() for name in names if name}) < len(names) or len(names) > MAX_FEATURES:
        raise ConfigError(f"--columns must name 1 to {MAX_FEATURES} columns, each once")
    if len(paths) == 1 and os.path.isdir(paths[0]):
        database = stack.enter_context(closing(open_folder(Path(paths[0]), read_only=True)))
        stored = StoredHistory(database, names, group)
        return stored, stored.columns
    if group is not None:
        raise ConfigError("--group is for a state folder")
    if not names:
        raise ConfigError("name the columns to compare, as in --columns a,b,c")
    return Files(paths, InputSchema(tuple(names), others=True), encoding or "utf-8", memory), names
