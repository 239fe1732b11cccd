"""The report of `replay`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter

from streamdet.alerts.text import iso_time, number, short_number
from streamdet.config.schema import Config
from streamdet.core.batch import DAY
from streamdet.core.events import Drift, Reject
from streamdet.detectors.registry import detector_names
from streamdet.offline.alerted_records import Alerted, AlertedRecords
from streamdet.offline.evaluation.evaluator import Quality
from streamdet.offline.score_tables import LIMIT_NOTE, quality_table
from streamdet.pipeline.counts import Summary
from streamdet.pipeline.pipeline import Pipeline
from streamdet.pipeline.step import Step
from streamdet.web.charts import alert_rate
from streamdet.web.rejects import RejectReasons
from streamdet.web.report import MAX_LISTED, counted, cut_short, figures_of, report
from streamdet.web.rows import Row, detector_name, row_of
from streamdet.web.window_view import WindowView

_MAX_PICTURES, _MAX_MARKED, _MAX_DRIFTS = 6, 300, 3


class ReplayReport:
    """Owns what a run's summary lacks: its period, its drifts and why rows were rejected."""

    def __init__(self, alerted: AlertedRecords) -> None:
        self._alerted, self._rejects, self._drifts = alerted, RejectReasons(), list[Drift]()
        self._period: list[int] = []

    def add(self, step: Step) -> None:
        self._rejects.add(each.event for each in step.events if isinstance(each.event, Reject))
        self._drifts += (each.event for each in step.events if isinstance(each.event, Drift))
        for _, records in step.records:
            ends = [*self._period, int(records.stream_times[0]), int(records.stream_times[-1])]
            self._period = [min(ends), max(ends)]

    def html(
        self, inputs: Sequence[str], pipeline: Pipeline, summary: Summary, days: float | None
    ) -> str:
        config, records = pipeline.config, self._alerted.in_order()
        oddest = sorted(records, key=attrgetter("score"), reverse=True)[:MAX_LISTED]
        findings = [
            *_results(summary, records, days),
            *(self._covered(days) if config.fields.time else ()),
            *self._caveats(summary),
            *cut_short(len(oddest), len(records)),
        ]
        tables = {}
        if summary.quality:
            headings, *rows = quality_table(summary.quality, plain=True)
            tables["What it catches"] = [
                headings,
                *([detector_name(n), *rest] for n, *rest in rows),
            ]
        if summary.groups:
            tables["Groups"] = _group_table(summary, records)
        times = Counter(each.subject.time for each in records if each.subject.time is not None)
        return report(
            "Replay",
            inputs,
            findings,
            self._alerted.table(oddest),
            figures=figures_of(summary, {"payments alerted": len(records)}),
            rate=alert_rate(times),
            pictures=list(_pictures(pipeline, oddest)),
            projected=len(config.coordinates) > 2,
            tables=tables,
            note=LIMIT_NOTE if summary.quality and records and config.amount else "",
            rows=_rows(config, oddest),
            detectors=detector_names(config),
            settings=_settings(config, summary),
        )

    def _covered(self, days: float | None) -> Iterator[str]:
        if dates := list(dict.fromkeys(iso_time(each)[:10] for each in self._period)):
            has_lull = days and (self._period[1] - self._period[0]) / DAY > days + 1
            counted_days = f"; without its long lulls, {days:,.0f} days" if has_lull else ""
            yield f"It covers {' to '.join(dates)}{counted_days}."

    def _caveats(self, summary: Summary) -> Iterator[str]:
        if 0 < summary.unjudged < summary.accepted or (summary.unjudged and summary.alerts):
            unjudged = counted(summary.unjudged, "payment")
            yield f"There were too few others to compare {unjudged} with."
        yield from self._rejects.findings(summary.rejected)
        for drift in self._drifts[:_MAX_DRIFTS]:
            where = "".join(
                [
                    f" on {drift.time[:10]}" if drift.time else "",
                    f" in {drift.group}" if drift.group else "",
                ]
            )
            what = drift.summary if drift.factor else drift.summary.partition("; ")[0]  # no remedy
            yield f"The data changed{where}: {what}."
        if (more := len(self._drifts) - _MAX_DRIFTS) > 0:
            yield f"It changed {counted(more, 'more time')}."
        if summary.suppressed:
            held = counted(summary.suppressed, "alert")
            yield f"Mutes, cooldowns or the budget held back {held}."
        for note in summary.labels.notes if summary.labels else ():
            yield f"{note[0].upper()}{note[1:]}."


def _results(summary: Summary, records: Sequence[Alerted], days: float | None) -> Iterator[str]:
    count, checked = len(records), counted(summary.accepted, "payment")
    rate = f": {_rounded(count / days)} a day" if count and days and days >= 1 else ""
    if not count and summary.unjudged >= summary.accepted:
        yield f"Nothing could be checked: {checked} gave too little to compare."
        return
    yield f"{f'{count:,}' if count else 'None'} of {checked} raised an alert{rate}."
    quality: Quality | None = summary.quality
    if quality and not quality.frauds:
        yield "No payment is labelled as fraud."
    elif quality and quality.detectors:
        *_, score = quality.detectors.values()
        missed = f"{quality.frauds - score.caught:,} of {counted(quality.frauds, 'fraud')} missed"
        money = (
            f", with {1 - score.money_caught:.0%} of their money"
            if score.money_caught is not None
            else ""
        )
        yield f"{score.precision:.0%} are fraud; {missed}{money}." if count else f"{missed}."
    elif count:
        yield "An alert marks a payment as odd. Without labels, it is not known how many are fraud."
    # Groups may each have a currency of their own.
    if not summary.groups and (total := sum(abs(each.alerts[0].amount or 0) for each in records)):
        yield f"The alerted payments come to {number(total)}."


def _rounded(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 9.5 else f"{rate:.2g}"


def _rows(config: Config, records: Sequence[Alerted]) -> list[Row]:
    """Entities that are masked alike are numbered; a key made without a secret could be guessed."""
    rows = [row_of(each.alerts, config.fields.entity) for each in records]
    alike = defaultdict[str, dict[int, int]](dict)
    for row, each in zip(rows, records, strict=True):
        row.verdict = each.verdict
        if "*" in row.entity:
            alike[row.entity].setdefault(each.subject.entity_key, len(alike[row.entity]) + 1)
    for row, each in zip(rows, records, strict=True):
        if len(alike.get(row.entity, ())) > 1:
            row.entity_mark = str(alike[row.entity][each.subject.entity_key])
    return rows


def _pictures(
    pipeline: Pipeline, oddest: Sequence[Alerted]
) -> Iterator[tuple[str, object, list[object]]]:
    axes = range(min(len(pipeline.config.coordinates), 2))
    for group in sorted(pipeline.groups.values(), key=lambda each: -each.arrived)[:_MAX_PICTURES]:
        own = [each.alerts[0] for each in oddest if (each.alerts[0].group or "") == group.name]
        if (view := WindowView.of(group, axes, fresh=True)) and (
            picture := view.draw(own[:_MAX_MARKED])
        ):
            yield (
                f"The last payments{f' of {group.name}' * bool(group.name)}, and the alerts",
                picture,
                [],
            )


def _group_table(summary: Summary, records: Sequence[Alerted]) -> list[list[str]]:
    alerted = Counter(each.alerts[0].group or "" for each in records)
    groups = sorted((summary.groups or {}).items(), key=lambda pair: -pair[1].accepted)
    return [
        ["group", "checked", "alerted", "share", "radius"],
        *(
            [
                name or "(blank)",
                f"{group.accepted:,}",
                f"{alerted[name]:,}",
                f"{alerted[name] / max(group.accepted, 1):.2%}",
                f"{group.radius:.3g}" if group.radius else "",
            ]
            for name, group in groups
        ),
    ]


def _settings(config: Config, summary: Summary) -> dict[str, object]:
    def span(value: object) -> str:
        return counted(value, "record") if isinstance(value, int) else str(value)

    fields, distance, lof = config.fields, config.distance, config.lof
    named = {
        "amount": config.amount,
        "time": fields.time_name,
        "entity": fields.entity,
        "id": fields.id,
        "groups": config.window.by,
    }
    scales = {} if summary.groups else summary.scales
    features = (
        f"{n} (scale {short_number(scales[n])})" if n in scales else n for n in config.coordinates
    )
    radius = f"{summary.radius:.3g}" if summary.radius else "that is learnt"
    needed = (
        [f"{1 - distance.fraction:.2%} of the window"] if distance and distance.fraction else []
    )
    if distance and distance.min_neighbors:
        needed.append(counted(distance.min_neighbors, "record"))
    return {
        "Columns": "; ".join(f"{role}: {name}" for role, name in named.items() if name),
        "Compared by": ", ".join(features),
        "Window": f"the last {span(config.window.length)}",
        "Far from the rest": needed
        and f"fewer than {' or '.join(needed)} within a radius {radius}",
        "Odd for its kind": lof
        and f"a score from {lof.min_score:g}, against the {lof.neighbors} most alike",
        "Rules": ", ".join(rule.name for rule in config.rules),
        "Model": config.model and f"a chance of fraud from {config.model.min_score:g}",
        "Filter on": ", ".join(config.filter),  # its values may be card numbers
    }
