"""What a person at a terminal sees: a table of events and a progress bar."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice, zip_longest

from rich import progress
from rich.console import Console
from rich.text import Text

from streamdet.alerts.text import number
from streamdet.cli.text import printable
from streamdet.core.events import (
    Alert,
    Audit,
    Emitted,
    Event,
    Label,
    Outlier,
    Reject,
    Suppressed,
    Window,
    alert_in,
)
from streamdet.offline.replay import Progress

_HEADINGS = ("time (UTC)", "record", "entity", "amount", "detector", "score")
_ON_THE_RIGHT = ("amount", "score")
_MIN_WIDTH_FOR_WHY = 70
_HELD_ROWS = 10_000


class TableSink:
    """Prints a row for each record, with all its reasons. Its columns can only widen."""

    def __init__(
        self, kinds: Collection[str], entity: str | None, *, is_live: bool = False
    ) -> None:
        """Unless `is_live`, rows are held back, since a record's LOF alert comes later."""
        self.kinds = kinds
        self._console, self._entity = _consoles()[0], entity
        self._most_held = 0 if is_live else _HELD_ROWS
        self._held: dict[object, list[Event]] = {}  # alerts by their record's place
        self._widths: list[int] = []

    def write(self, emitted: Sequence[Emitted]) -> None:
        for _, _, event, _ in emitted:
            if isinstance(event, Alert | Suppressed):
                self._held.setdefault(tuple(alert_in(event).source.values()), []).append(event)
            # The summary counts the audits, so only those that disagree need a row.
            elif not isinstance(event, Audit) or event.disagreements:
                self._held[object()] = [event]
        if len(self._held) > 2 * self._most_held:
            self._print(len(self._held) - self._most_held)

    def close(self) -> None:
        if self._held:
            self._print(len(self._held))

    def _print(self, count: int) -> None:
        rows = [self._row(self._held.pop(key)) for key in list(islice(self._held, count))]
        if has_headings := not self._widths:
            rows.insert(0, (list(_HEADINGS), ["why"]))
        needed = (
            min(max(map(len, column)), 40) for column in zip(*(c for c, _ in rows), strict=True)
        )
        self._widths = list(map(max, zip_longest(self._widths, needed, fillvalue=0)))
        indent = sum(self._widths) + 2 * len(self._widths)
        is_wide = self._console.width - indent >= _MIN_WIDTH_FOR_WHY
        next_line, text = "\n" + " " * (indent if is_wide else 4), Text()
        for index, (cells, reasons) in enumerate(rows):
            style = "bold" if has_headings and not index else ""
            padded = [
                cell.rjust(width) if heading in _ON_THE_RIGHT else cell.ljust(width)
                for heading, cell, width in zip(_HEADINGS, cells, self._widths, strict=True)
            ]
            text.append("  ".join(padded[:-1]) + "  ", style)
            text.append(padded[-1], style or "bold red")
            text.append(
                f"{'  ' if is_wide or style else next_line}{next_line.join(reasons)}\n", style
            )
        self._console.print(text, end="", soft_wrap=True)

    def _row(self, events: list[Event]) -> tuple[list[str], list[str]]:
        """The cells under `_HEADINGS`, and a line for each reason."""
        alerts = [alert_in(event) for event in events if isinstance(event, Alert | Suppressed)]
        time = (getattr((alerts or events)[0], "time", None) or "")[:19].replace("T", " ")
        about, reasons = [""] * 5, list(map(_reason, events))
        if alerts:
            first, score = alerts[0], max(alert.score for alert in alerts)
            about = [
                first.record_id,
                first.record.get(self._entity or "") or "",
                "" if first.amount is None else number(first.amount),
                "+".join(alert.detector for alert in alerts),
                format(score, ".2f" if score < 1000 else ".1e"),
            ]
        return list(map(printable, [time, *about])), list(map(printable, reasons))


def _reason(event: Event) -> str:
    match event:
        case Suppressed(reason, alert):
            return f"suppressed: {reason}; {alert.summary}"
        case Reject():
            return f"rejected {event.place}: {event.reason}"
        case Label():
            return f"{event.record_id} is labelled {event.verdict}"
        case Window():
            change = f"{len(event.entered):,} entered, {len(event.left):,} left"
            return f"window of {event.size:,}: {event.outliers:,} outliers, {change}"
    return str(getattr(event, "summary", ""))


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
