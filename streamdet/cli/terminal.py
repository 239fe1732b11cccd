"""What a person at a terminal sees: a table of events and a progress bar."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import zip_longest

from rich import progress
from rich.console import Console
from rich.text import Text

from streamdet.cli.text import printable
from streamdet.core.events import (
    Alert,
    Audit,
    Drift,
    Emitted,
    Event,
    Outlier,
    Reject,
    Suppressed,
    Window,
)
from streamdet.offline.replay import Progress

_HEADINGS = ("time (UTC)", "record", "entity", "detector", "score")
_MIN_WIDTH_FOR_WHY = 70


class TableSink:
    """Prints rows as they come, so its columns can only widen."""

    def __init__(self, kinds: Collection[str], entity: str | None) -> None:
        self.kinds = kinds
        self._console, self._entity = _consoles()[0], entity
        self._widths: list[int] = []

    def write(self, emitted: Sequence[Emitted]) -> None:
        events = (each.event for each in emitted)
        # The summary counts the audits, so only those that disagree need a row.
        if not (rows := [self._row(each) for each in events if getattr(each, "disagreements", 1)]):
            return
        widths = [min(max(map(len, column)), 40) for column in zip(*rows, strict=True)][:-1]
        if not self._widths:
            self._widths = [len(heading) for heading in _HEADINGS]
            rows.insert(0, [*_HEADINGS, "why"])
        self._widths = list(map(max, self._widths, widths, strict=False))
        indent = sum(self._widths) + 2 * len(self._widths)
        joint = "  " if self._console.width - indent >= _MIN_WIDTH_FOR_WHY else "\n    "
        text = Text()
        for *cells, score, why in rows:
            style = "bold" if score == _HEADINGS[-1] else ""
            for cell, width in zip(cells, self._widths, strict=False):
                text.append(cell.ljust(width + 2), style)
            text.append(score.rjust(self._widths[-1]), style or "bold red")
            text.append(f"{'  ' if style else joint}{why}\n", style)
        self._console.print(text, end="", soft_wrap=True)

    def _row(self, event: Event) -> list[str]:
        """The cells under `_HEADINGS`, and then why."""
        time, about = (getattr(event, "time", None) or "")[:19].replace("T", " "), [""] * 4
        match event:
            case Suppressed(reason, alert):
                *cells, why = self._row(alert)
                return [*cells, f"suppressed: {printable(reason)}; {why}"]
            case Alert(score=score, summary=why):
                entity = event.record.get(self._entity or "") or ""
                about = [
                    event.record_id,
                    entity,
                    event.detector,
                    format(score, ".2f" if score < 1000 else ".1e"),
                ]
            case Reject():
                why = f"rejected {event.place}: {event.reason}"
            case Window():
                change = f"{len(event.entered):,} entered, {len(event.left):,} left"
                why = f"window of {event.size:,}: {event.outliers:,} outliers, {change}"
            case Audit(summary=why) | Drift(summary=why):
                pass
        return list(map(printable, [time, *about, why]))


def print_outliers(results: Iterable[list[Outlier]]) -> None:
    """Print a scan's results, with as many fields as the terminal has room for."""
    console, widths = _consoles()[0], list[int]()
    for part in results:
        rows = list(map(_outlier_cells, part))
        headings = not widths
        if headings:
            measure = "neighbors" if part[0].score is None else "score"
            rows.insert(0, ["row", measure, *map(printable, [*part[0].values, *part[0].record])])
        needed = [min(max(map(len, column)), 30) for column in zip_longest(*rows, fillvalue="")]
        widths = list(map(max, zip_longest(widths, needed, fillvalue=0)))
        numbers = 2 + len(part[0].values)
        text = Text()
        for index, cells in enumerate(rows):
            padded = [
                cell.rjust(width) if place < numbers else cell[:width].ljust(width)
                for place, (cell, width) in enumerate(zip(cells, widths, strict=False))
            ]
            line = "  ".join(padded)[: max(console.width, sum(widths[:numbers]) + 2 * numbers)]
            text.append(line.rstrip() + "\n", "bold" * (headings and not index))
        console.print(text, end="", soft_wrap=True)


def _outlier_cells(outlier: Outlier) -> list[str]:
    measure = str(outlier.neighbors) if outlier.score is None else f"{outlier.score:.4g}"
    values = (f"{value:.10g}" for value in outlier.values.values())
    others = (printable(text or "") for text in outlier.record.values())
    return [str(outlier.row), measure, *values, *others]


@contextmanager
def progress_bar() -> Iterator[Callable[[Progress], None]]:
    bar = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[counts]}"),
        console=_consoles()[1],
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
            counts=f"{now.records:,} records"
            + ("" if now.alerts is None else f", {now.alerts:,} alerts"),
        )

    with bar:
        yield show


@cache
def _consoles() -> tuple[Console, Console]:
    """For results and for progress. On one terminal they are one, so rows print above the bar."""
    results = Console(file=sys.stdout, highlight=False)
    return results, results if sys.stdout.isatty() else Console(file=sys.stderr, highlight=False)
