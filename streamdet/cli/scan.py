"""`streamdet scan`."""

import math
import os
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamdet.cli.options import FILE, encoding_option, summary_option
from streamdet.cli.outputs import Replacement, check_writable, end_with_summary, progress
from streamdet.core.errors import ConfigError

if TYPE_CHECKING:
    from streamdet.service.replay import History
    from streamdet.service.scan import Question

_COUNT = click.IntRange(1, 2**31 - 2)


@click.command()
@click.argument(
    "paths", metavar="FILE...", nargs=-1, required=True, type=click.Path(True, allow_dash=True)
)
@click.option("--columns", default="", metavar="A,B,C", help="The numeric columns to compare.")
@click.option("--radius", type=float, help="Rows at most this far apart are neighbours.")
@click.option("--fraction", type=float, help="An outlier is far from this share of the rows.")
@click.option("--min-neighbors", type=_COUNT, metavar="M", help="An outlier has fewer than this.")
@click.option("--top", type=_COUNT, metavar="N", help="List the N rows with the highest LOF.")
@click.option("--neighbors", type=click.IntRange(1, 10_000), metavar="K", help="For --top; 10.")
@click.option(
    "--algorithm", type=click.Choice(["auto", "cell", "cell-disk", "nested-loop"]), default="auto"
)
@click.option("--memory", metavar="SIZE", help="For buffers and cells, such as 64MB; 1GB.")
@click.option("--scale", type=click.Choice(["none", "robust", "minmax"]), default="none")
@click.option("--out", type=FILE, help="Write the outliers to this file as JSON Lines.")
@click.option("--rejects", type=FILE, help="Write the rows that cannot be read to this file.")
@click.option("--group", help="For a state folder with window.by: the group to scan.")
@summary_option
@encoding_option
def scan(
    paths: tuple[str, ...],
    columns: str,
    group: str | None,
    out: Path | None,
    rejects: Path | None,
    summary_path: Path | None,
    encoding: str | None,
    **asked: Any,
) -> None:
    """Find the outliers of one whole table, of any size.

    Give --radius with --fraction or --min-neighbors, or give --top. FILE may also be a daemon's
    state folder.
    """
    import msgspec

    from streamdet.service.scan import Scan

    began, question = time.monotonic(), _question(**asked)
    check_writable([out, rejects, summary_path], paths)
    with ExitStack() as stack:
        history, names = _table(stack, paths, columns, group, encoding, question.memory)
        show = stack.enter_context(progress(to_stdout=not out))
        job = stack.enter_context(closing(Scan(names, question, show)))
        encode = msgspec.json.Encoder().encode_lines
        refused = stack.enter_context(Replacement(rejects or Path(os.devnull)))
        job.convert(history, lambda rows: refused.write(encode(rows)))
        if job.summary.accepted or not job.summary.read:
            if out or not sys.stdout.isatty():
                file = stack.enter_context(Replacement(out)) if out else sys.stdout.buffer
                for results in job.search():
                    file.write(encode(results))
                file.flush()
            else:
                from streamdet.cli.terminal import print_outliers

                print_outliers(job.search())
    summary = job.summary
    needed = f" for M = {summary.needed:,}" if summary.needed else ""
    how = f"{summary.algorithm}{needed}, passes {summary.passes:g}: {summary.why}"
    end_with_summary(summary, summary_path, job.first_reject, began, how)


def _question(
    radius: float | None,
    fraction: float | None,
    min_neighbors: int | None,
    top: int | None,
    neighbors: int | None,
    algorithm: Any,
    memory: str | None,
    scale: Any,
) -> "Question":
    from streamdet.pipeline.units import parse_memory
    from streamdet.service.scan import Question

    by_distance = (radius, fraction, min_neighbors, algorithm) != (None, None, None, "auto")
    if top and by_distance:
        raise ConfigError("--top goes with --neighbors, and not with the options for distances")
    if not top and (neighbors or radius is None or (fraction, min_neighbors) == (None, None)):
        raise ConfigError(
            "give --radius with --fraction or --min-neighbors, or --top with --neighbors"
        )
    if radius is not None and not 0 < radius < math.inf:
        raise ConfigError("--radius must be a finite number above 0")
    if fraction is not None and not 0 < fraction < 1:
        raise ConfigError("--fraction must lie between 0 and 1, such as 0.999")
    budget = None if memory is None else parse_memory("--memory", memory)
    return Question(
        radius, min_neighbors, fraction, algorithm, top or 0, neighbors or 10, scale, budget
    )


def _table(
    stack: ExitStack,
    paths: tuple[str, ...],
    columns: str,
    group: str | None,
    encoding: str | None,
    memory: int | None,
) -> tuple["History", list[str]]:
    import csv

    from streamdet.core.batch import Layout
    from streamdet.pipeline.config_features import MAX_FEATURES
    from streamdet.sources.files import Files

    names = [name.strip() for row in csv.reader(columns.splitlines()) for name in row]
    if len(set(filter(None, names))) < len(names) or len(names) > MAX_FEATURES:
        raise ConfigError(f"--columns must name 1 to {MAX_FEATURES} columns, each once")
    if len(paths) == 1 and os.path.isdir(paths[0]):
        from streamdet.pipeline.stored_history import StoredHistory
        from streamdet.storage.database import Database

        database = stack.enter_context(closing(Database(Path(paths[0]), read_only=True)))
        stored = StoredHistory(database, names, group)
        return stored, stored.columns
    if not names:
        raise ConfigError("name the columns to compare, as in --columns a,b,c")
    return Files(paths, Layout(tuple(names), others=True), encoding or "utf-8", memory), names
