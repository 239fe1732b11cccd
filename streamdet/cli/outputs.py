"""What commands write: files that cost nothing when a run fails, progress and the summary."""

import os
import stat
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING, Self

from streamdet.cli.text import printable
from streamdet.core.errors import ConfigError, StreamdetError

if TYPE_CHECKING:
    from streamdet.core.events import Reject
    from streamdet.pipeline.counts import Counts
    from streamdet.service.replay import Progress

_ALWAYS_SHOWN = ("read", "accepted", "rejected", "duplicate", "filtered", "alerts")
_SHOWN_IF_ANY = (
    "lof_alerts",
    "suppressed",
    "late",
    "ahead",
    "unjudged",
    "audits",
    "audit_mismatches",
)


def check_writable(written: Sequence[Path | str | None], read: Sequence[Path | str | None]) -> None:
    """Fail now rather than after a long run, and never write over an input."""
    used = [os.fstat(sys.stdin.fileno()) if path == "-" else os.stat(path) for path in read if path]
    for path in filter(None, written):
        with open(path, "ab") as file:
            status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode) and any(os.path.samestat(status, other) for other in used):
            raise ConfigError(f"{path} is already in use by this run; write to another file")
        used.append(status)


def progress(*, to_stdout: bool) -> AbstractContextManager[Callable[[Progress], None]]:
    """A bar on a terminal, unless the results are piped to a program that may write there too."""
    piped = to_stdout and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    if piped or not sys.stderr.isatty():
        return nullcontext(lambda now: None)
    from streamdet.cli.terminal import progress_bar

    return progress_bar()


def end_with_summary(
    summary: Counts, path: Path | None, reject: Reject | None, began: float, *notes: str
) -> None:
    """`reject` is the first, and `began` a monotonic time."""
    import msgspec

    if path:
        path.write_bytes(msgspec.json.encode(summary) + b"\n")
    if reject and summary.rejected == summary.read:
        raise StreamdetError(f"no row could be used; the first, {reject.place}: {reject.reason}")
    shown = [*_ALWAYS_SHOWN, *(name for name in _SHOWN_IF_ANY if getattr(summary, name, 0))]
    counts = ", ".join(f"{name} {getattr(summary, name):,}" for name in shown)
    lines = [*notes, f"{counts} in {time.monotonic() - began:.1f} s"]
    if reject:
        lines.append(f"first reject: {reject.place}: {reject.reason}")
    print(*map(printable, lines), sep="\n", file=sys.stderr)


def write_report(path: Path, html: str) -> None:
    path.write_text(html, "utf-8", errors="replace")  # a file's name need not be Unicode


class Replacement:
    """A file that keeps its old contents until there is something to write, or the run succeeds."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: IO[bytes] | None = None

    def write(self, data: bytes) -> None:
        self._file = self._file or self._path.open("wb")
        with self._named():
            self._file.write(data)

    def flush(self) -> None:
        if self._file:
            with self._named():
                self._file.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        if not error:
            self.write(b"")
        if self._file:
            with self._named():
                self._file.close()

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StreamdetError(f"cannot write {self._path}: {error.strerror}") from None
