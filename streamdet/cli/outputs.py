"""What commands write: files that cost nothing when a run fails, progress and the summary."""

import os
import stat
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from streamdet.cli.text import tell
from streamdet.core.result_files import ResultFiles
lazy from streamdet.cli.terminal import progress_bar
lazy from streamdet.config.schema import Config
lazy from streamdet.core.events import Reject
lazy from streamdet.offline.replay import ShowProgress
lazy from streamdet.pipeline.counts import Counts
lazy from streamdet.state.overwrites import refuse_overwriting

_ALWAYS_SHOWN = ("read", "accepted", "rejected", "duplicate", "filtered", "alerts")
_SHOWN_IF_ANY = ("suppressed", "late", "ahead", "unjudged", "mends", "audits", "audit_mismatches")


def result_files(
    written: Sequence[Path | None],
    read: Sequence[Path | str | None],
    config: Config | None = None,
) -> ResultFiles:
    """Open a command's files, so that it fails now rather than after a long run."""
    refuse_overwriting(written, read, config)
    return ResultFiles(written)


def progress(*, to_stdout: bool) -> AbstractContextManager[ShowProgress | None]:
    """A bar on a terminal, unless the results are piped to a program that may write there too."""
    piped = to_stdout and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    if piped or not sys.stderr.isatty():
        return nullcontext()
    return progress_bar()


def print_summary(summary: Counts, reject: Reject | None, began: float, *notes: str) -> None:
    """Print the counts, the first reject and the seconds since `began`."""
    shown = {name: getattr(summary, name) for name in _ALWAYS_SHOWN}
    # The first detector's alerts are the rest.
    optional = {f"{name}_alerts": n for name, n in list(summary.by_detector.items())[1:]}
    optional |= {name: getattr(summary, name, 0) for name in _SHOWN_IF_ANY}
    shown |= {name: count for name, count in optional.items() if count}
    counts = ", ".join(f"{name} {count:,}" for name, count in shown.items())
    for line in [*notes, f"{counts} in {time.monotonic() - began:.1f} s"]:
        tell(line)
    if reject:
        tell(f"first reject: {reject.place}: {reject.reason}")
