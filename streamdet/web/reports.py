"""The reports of `replay`, `scan` and `tune`: one file each, with nothing to load."""

import heapq
from array import array
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
from msgspec.structs import asdict

from streamdet.core.events import Alert, Emitted, Outlier
from streamdet.offline.scan.table import ScanTable
from streamdet.offline.score_tables import LIMIT_NOTE, findings_of, quality_table, trial_table
from streamdet.offline.tuning import ScoreTrial, Trial
from streamdet.pipeline.counts import Counts, Summary
from streamdet.pipeline.pipeline import Pipeline
from streamdet.sources.files.reader import path_text
from streamdet.web.charts import alert_rate, trade_off
from streamdet.web.picture import Measure, draw
from streamdet.web.render import page, short_place
from streamdet.web.spreadsheet import csv_link
from streamdet.web.window_view import WindowView

MAX_LISTED = 500
MAX_IN_CSV = 100_000
_TRIALS_NOTE = "A radius gives distance alerts, and a min_score the model's."
_CELLS_ACROSS = 20  # radii, where LOF leaves the picture without one


class ReplayReport:
    """A receiver of alerts, which keeps those with the highest scores."""

    kinds = ("alert",)

    def __init__(self) -> None:
        self._stream_times = array("q")
        self._alerts: list[Alert] = []

    def write(self, emitted: Sequence[Emitted]) -> None:
        self._stream_times.extend(each.stream_time for each in emitted)
        self._alerts += (each.event for each in emitted if isinstance(each.event, Alert))
        if len(self._alerts) > 2 * MAX_IN_CSV:
            self._alerts = self._highest()

    def html(self, inputs: Sequence[str], pipeline: Pipeline, summary: Summary) -> str:
        config, alerts = pipeline.config, self._highest()
        largest = max(pipeline.groups.values(), key=lambda group: group.arrived, default=None)
        axes = range(min(len(config.coordinates), 2))
        view = largest and WindowView.of(largest, axes, fresh=True)
        keys = ["id", "detector", "record_id", "time", "score", "summary"]
        keys += ["group"] if config.window.grouped else []
        rows = (
            [
                *(getattr(alert, key) for key in keys),
                *alert.record.values(),
                *(
                    alert.features[name].value if name in alert.features else None
                    for name in config.features
                ),
                short_place(alert.source),
            ]
            for alert in alerts
        )
        return _report(
            "Replay",
            inputs,
            summary,
            [[*keys, *config.fields.shown, *config.features, "source"], *rows],
            picture=view and view.draw(alerts[MAX_LISTED - 1 :: -1]),
            picture_title="The last window" + (f" of {view.group}" if view and view.group else ""),
            projected=len(config.coordinates) > 2,
            rate=alert_rate(np.array(self._stream_times)) if config.fields.time else None,
            scores=summary.quality and quality_table(summary.quality),
            note=" ".join([*findings_of(summary.quality), LIMIT_NOTE]) if summary.quality else "",
            alerts=alerts[:MAX_LISTED],
        )

    def _highest(self) -> list[Alert]:
        return heapq.nlargest(MAX_IN_CSV, self._alerts, key=lambda alert: alert.score)


class ScanReport:
    def __init__(self) -> None:
        self._outliers: list[Outlier] = []

    def keep(self, results: Iterable[list[Outlier]]) -> Iterable[list[Outlier]]:
        """Pass the results on, and keep the oddest."""
        for part in results:
            self._outliers += part
            if len(self._outliers) > 2 * MAX_IN_CSV:
                self._outliers = self._oddest()
            yield part

    def html(
        self, inputs: Sequence[str], table: ScanTable, radius: float | None, summary: Any
    ) -> str:
        outliers, points = self._oddest(), table.points
        measure = "neighbors" if radius else "score"
        others = list(dict.fromkeys(name for outlier in outliers for name in outlier.record))
        rows = [
            [each.row, getattr(each, measure), *each.values.values(), *map(each.record.get, others)]
            for each in outliers
        ]
        rows.insert(0, ["row", measure, *table.columns, *others])
        marked = np.reshape(
            [list(each.values.values()) for each in outliers[:MAX_LISTED]], (-1, points.dimensions)
        )
        points.transform(marked)
        if not radius and points.rows:
            spread = np.ptp(
                np.quantile(points.read(0)[:, :2] / 2, [0.01, 0.99], axis=0), axis=0
            ).max()
            radius = float(spread) / _CELLS_ACROSS
        pages = (points.read(page)[:, :2] for page in range(points.pages))
        measures = [Measure(*each) for each in zip(table.columns[:2], *table.units, strict=False)]
        return _report(
            "Scan",
            inputs,
            summary,
            rows,
            picture=draw(pages, measures, radius or 1, summary.needed, {"outlier": marked[:, :2]}),
            picture_title="The table",
            projected=points.dimensions > 2,
            outliers=rows[: MAX_LISTED + 1],
            note=f"{summary.algorithm}, passes {summary.passes:g}: {summary.why}.",
        )

    def _oddest(self) -> list[Outlier]:
        return heapq.nsmallest(MAX_IN_CSV, self._outliers, key=lambda each: each.neighbors or 0)


def tune_report(
    inputs: Sequence[str],
    counts: Counts,
    trials: Sequence[Trial],
    score_trials: Sequence[ScoreTrial],
) -> str:
    listed = [asdict(trial) for trial in (*trials, *score_trials)]
    keys = list(dict.fromkeys(key for trial in listed for key in trial))
    labelled = any(trial["limit"] is not None for trial in listed)
    tables = [trial_table(each) for each in (trials, score_trials) if each]
    return _report(
        "Tuning",
        inputs,
        counts,
        [keys, *(list(map(trial.get, keys)) for trial in listed)],
        curves=trade_off(trials) if trials else None,
        scores=[row for table in tables for row in table],
        note=f"{_TRIALS_NOTE} {LIMIT_NOTE if labelled else ''}",
    )


def _report(
    title: str, inputs: Sequence[str], counts: Counts, rows: list[list[Any]], **parts: Any
) -> str:
    figures = {"read": counts.read, "accepted": counts.accepted, "rejected": counts.rejected}
    figures |= {
        name: getattr(counts, name)
        for name in ("duplicate", "filtered", "suppressed")
        if getattr(counts, name, 0)
    }
    if title != "Tuning":
        figures["outliers" if title == "Scan" else "alerts"] = counts.alerts
    absent = dict.fromkeys(["picture", "rate", "curves", "scores", "alerts", "outliers"])
    names = [
        path_text(PurePath(path).name) for path in inputs
    ]  # a mailed file need not show one's folders
    return page(
        "report",
        **absent | parts,
        title=title,
        inputs=names,
        figures=figures,
        total=counts.alerts,
        download=csv_link(rows),
        downloaded=len(rows) - 1,
    )
