"""What a person at a terminal sees: a table of events and a progress bar."""

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

from rich import progress
from rich.console import Console
from rich.text import Text

from streamdet.cli.text import printable
from streamdet.core.events import Alert, Drift, Event, Raised, Reject, Window
from streamdet.service.replay import Progress

_HEADINGS = ("time (UTC)", "record", "entity", "detector", "score")
_LEAST_WIDTH_FOR_WHY = 70


class TableSink:
    """Prints rows as they come, so its columns can only widen."""

    def __init__(self, console: Console, kinds: Collection[str], entity: str | None) -> None:
        self.kinds = kinds
        self._console, self._entity = console, entity
        self._widths: list[int] = []

    def write(self, raised: Sequence[Raised]) -> None:
        rows = [self._row(event) for _, _, event in raised]
        widths = [min(max(map(len, column)), 40) for column in zip(*rows, strict=True)][:-1]
        if not self._widths:
            self._widths = [len(heading) for heading in _HEADINGS]
            rows.insert(0, (*_HEADINGS, "why"))
        self._widths = list(map(max, self._widths, widths))
        indent = sum(self._widths) + 2 * len(self._widths)
        joint = "  " if self._console.width - indent >= _LEAST_WIDTH_FOR_WHY else "\n    "
        text = Text()
        for *cells, score, why in rows:
            style = "bold" if score == _HEADINGS[-1] else ""
            for cell, width in zip(cells, self._widths, strict=False):
                text.append(cell.ljust(width + 2), style)
            text.append(score.rjust(self._widths[-1]), style or "bold red")
            text.append(f"{'  ' if style else joint}{why}\n", style)
        self._console.print(text, end="", soft_wrap=True)

    def _row(self, event: Event) -> tuple[str, ...]:
        if isinstance(event, Reject):
            return "", "", "", "", "", printable(f"rejected {event.place}: {event.reason}")
        assert isinstance(event, Alert | Drift | Window)
        time = (event.time or "")[:19].replace("T", " ")
        if isinstance(event, Alert):
            entity = event.record.get(self._entity or "") or ""
            score = f"{event.score:.2f}" if event.score < 1000 else f"{event.score:.1e}"
            return tuple(
                map(
                    printable, (time, event.record_id, entity, event.detector, score, event.summary)
                )
            )
        if isinstance(event, Drift):
            return time, "", "", "", "", printable(event.summary)
        change = f"{len(event.entered):,} entered, {len(event.left):,} left"
        return (
            time,
            "",
            "",
            "",
            "",
            f"window of {event.size:,}: {event.outliers:,} outliers, {change}",
        )


@contextmanager
def progress_bar(console: Console) -> Iterator[Callable[[Progress], None]]:
    bar = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[counts]}"),
        console=console,
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task("reading", total=None, counts="")

    def show(now: Progress) -> None:
        bar.update(
            task,
            description=now.status,
            total=None if now.share_done is None else 1,
            completed=now.share_done,
            counts=f"{now.records:,} records, {now.alerts:,} alerts",
        )

    with bar:
        yield show


def consoles() -> tuple[Console, Console]:
    """For results and for progress. On one terminal they are one, so rows print above the bar."""
    results = Console(file=sys.stdout, highlight=False)
    return results, results if sys.stdout.isatty() else Console(file=sys.stderr, highlight=False)
