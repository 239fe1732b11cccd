"""The report of `scan`."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from streamdet.alerts.text import short_number
from streamdet.offline.scan.ranking import Ranked, Ranking
from streamdet.offline.scan.scan import Question, ScanSummary
from streamdet.offline.scan.table import ScanTable
from streamdet.web.picture import Measure, Picture, draw
from streamdet.web.rejects import RejectReasons
from streamdet.web.report import MAX_LISTED, counted, cut_short, figures_of, report
from streamdet.web.rows import Reason, Row

_CELLS_ACROSS = 20  # radii, where LOF leaves the picture without one
_MAX_MARKED, _MAX_NAMED, _MAX_NAME_LENGTH, _MAX_OTHER_FIELDS = 500, 12, 22, 40
_ROOM_FOR_A_NAME = 30, 5  # percent across and up


def scan_report(
    inputs: Sequence[str],
    table: ScanTable,
    question: Question,
    summary: ScanSummary,
    ranked: Sequence[Ranked],
    rejects: RejectReasons,
) -> str:
    ranked, column = ranked[:MAX_LISTED], _name_column(ranked[:_MAX_MARKED])
    rows = [_row(each, column) for each in ranked]
    names = [row.record_id for row in rows[:_MAX_MARKED]]
    picture = _picture(table, question.radius, summary.needed, ranked[:_MAX_MARKED], names)
    count, checked = summary.alerts, counted(summary.accepted, "row")
    stand = "stands" if count == 1 else "stand"
    findings = [f"{f'{count:,}' if count else 'None'} of {checked} {stand} out."]
    needed = counted(summary.needed or 0, "other row")
    test = f"fewer than {needed} within a radius of {question.radius or 0:g}"
    if question.top:
        findings = [f"These are the {count:,} most isolated of {checked}."]
        test = (
            f"the highest local outlier factors, by the {question.neighbors or 10} rows most alike"
        )
    findings += [f"The oddest is {row.record_id}: {row.reasons[0].summary}." for row in rows[:1]]
    return report(
        "Scan",
        inputs,
        [*findings, *rejects.findings(summary.rejected), *cut_short(len(ranked), count)],
        Ranking(table, question.radius).table(ranked),
        figures=figures_of(summary, {"outliers": count}),
        pictures=[("The table", picture, list(_named(picture, names)))] if picture else [],
        projected=table.points.dimensions > 2,
        rows=rows,
        settings={
            "Compared by": ", ".join(table.columns),
            "Outliers": test,
            "Scale": {
                "none": "each column as it is",
                "robust": "each column by its interquartile range",
                "minmax": "each column by its range",
            }[question.scale],
            "Algorithm": f"{summary.algorithm}, passes {summary.passes:g}: {summary.why}",
        },
    )


def _name_column(ranked: Sequence[Ranked]) -> str | None:
    """The other column with the most different texts. Those with digits count for less."""
    words = {
        (name, text)
        for each in ranked
        for name, text in each.outlier.record.items()
        if text and sum(map(str.isalpha, text)) > 2
    }
    counts = Counter[str]()
    for name, text in words:
        counts[name] += 2 if any(map(str.isdigit, text)) else 3
    columns = (name for each in ranked[:1] for name in each.outlier.record if counts[name])
    best = max(columns, key=counts.__getitem__, default=None)
    return best if best and counts[best] > len(ranked) else None


def _row(ranked: Ranked, name_column: str | None) -> Row:
    outlier, place = ranked.outlier, f"row {ranked.outlier.row}"
    name = outlier.record.get(name_column or "")
    values = {column: short_number(value) for column, value in outlier.values.items()}
    others = {n: text for n, text in outlier.record.items() if n != name_column and text}
    shown = list((values | others).items())[: len(values) + _MAX_OTHER_FIELDS]
    fields: dict[str, str | None] = {column: f"{column} {text}" for column, text in shown}
    reasons = [Reason("", ranked.why)]
    return Row(
        name or place, None, None, place if name else "", fields, None, reasons, outlier.score
    )


def _picture(
    table: ScanTable,
    radius: float | None,
    needed: int | None,
    ranked: Sequence[Ranked],
    names: list[str],
) -> Picture | None:
    points = table.points
    if not radius and points.rows:
        spread = np.ptp(np.quantile(points.read(0)[:, :2] / 2, [0.01, 0.99], axis=0), axis=0).max()
        radius = float(spread) / _CELLS_ACROSS
    marked = np.reshape([each.point for each in ranked], (-1, points.dimensions))[:, :2]
    pages = (points.read(page)[:, :2] for page in range(points.pages))
    measures = [Measure(*each) for each in zip(table.columns[:2], *table.units, strict=False)]
    return draw(pages, measures, radius or 1, needed, {"alert": marked}, {"alert": names})


def _named(picture: Picture, names: list[str]) -> Iterator[tuple[float, float, str]]:
    """The oddest marks whose names have room."""
    placed: list[tuple[float, float]] = []
    for place, name in zip(picture.marks["alert"], names, strict=True):
        has_room = all((abs(np.subtract(place, each)) > _ROOM_FOR_A_NAME).any() for each in placed)
        if has_room and len(placed) < _MAX_NAMED:
            placed.append(place)
            yield *place, name[:_MAX_NAME_LENGTH]
