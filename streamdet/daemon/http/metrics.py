"""The daemon's Prometheus metrics. Every label comes from the config, and none from a record."""

from collections.abc import Iterator, Mapping

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from streamdet.daemon.status import Status
from streamdet.detectors.registry import DETECTORS
from streamdet.distance.colours import COLOURS
from streamdet.features.spec import value_text

_OUTCOMES = ("accepted", "rejected", "duplicate", "filtered")
_BY_GROUP = (
    ("group_records_total", "Records accepted.", "accepted"),
    ("group_alerts_total", "Alerts raised.", "alerts"),
    ("group_window_records", "Records in the window.", "size"),
)


def _metric(name: str, meaning: str, value: float | Mapping[str, float], label: str = "") -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"streamdet_{name}", meaning, labels=[label] if label else [])
    for labelled, number in value.items() if isinstance(value, Mapping) else [("", value)]:
        family.add_metric([labelled] if label else [], number)
    return family


class Metrics(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        yield from self._of_records()
        yield from self._of_windows()
        yield from self._of_listed_groups()
        yield from self._of_ends()
        yield from self._status.latency.collect()

    def _of_records(self) -> list[Metric]:
        counts, audit = self._status.counts, self._status.partitions.last_audit
        outcomes = {outcome: getattr(counts, outcome) for outcome in _OUTCOMES}
        alerts = {each.name: counts.by_detector.get(each.name, 0) for each in DETECTORS}
        passes = {"cell-disk": 0.0, "nested-loop": 0.0}
        passes |= {audit.algorithm: audit.passes} if audit else {}
        return [
            _metric("records_total", "Records read.", outcomes, "outcome"),
            _metric("alerts_total", "Alerts raised.", alerts, "detector"),
            _metric(
                "suppressed_alerts_total",
                "Held back by a mute, cooldown or budget.",
                counts.suppressed,
            ),
            _metric("audits_total", "Audits of the window.", counts.audits),
            _metric("audit_mismatches_total", "Audits that disagreed.", counts.audit_mismatches),
            _metric("audit_passes", "Of the last audit, under its algorithm.", passes, "algorithm"),
        ]

    def _of_windows(self) -> list[Metric]:
        groups, features = self._status.groups.values(), self._status.partitions.config.features
        slides = [group.slide for group in groups if group.slide]
        cells = {c: sum(slide.cells[c] for slide in slides if slide.cells) for c in COLOURS}
        drift = {
            name: max((group.drift.get(name, 1) for group in groups), default=1)
            for name in features
        }

        def total(field: str) -> float:
            return sum(getattr(group, field) for group in groups)

        def most(field: str) -> float:
            return max((getattr(group, field) for group in groups), default=0)

        pruned = max((group.figures.get("lof_pruned", 0) for group in groups), default=0)
        warmup = min((group.warmup for group in groups), default=0)
        warming = sum(not group.judging for group in groups)
        stages = {"judging": len(groups) - warming, "warming": warming}
        outliers = sum(slide.outliers for slide in slides)
        spanning = sum(each.engine.spanning_entities for each in self._status.partitions)
        behind = self._status.partitions.waiting_jobs
        return [
            _metric("late_records_total", "Records behind stream time.", total("late")),
            _metric("window_records", "Records in the window.", total("size")),
            _metric("waiting_records", "Records that wait to join the window.", total("waiting")),
            _metric("outliers", "Outliers at the last slide.", outliers),
            _metric("cells", "Non-empty cells at the last slide.", cells, "colour"),
            _metric("lof_pruned_ratio", "Micro-clusters last ruled out.", pruned),
            _metric("lof_waiting_slides", "Slides that LOF has yet to finish.", behind),
            _metric("entities", "Entities whose history is held.", total("entities") + spanning),
            _metric("stream_time_seconds", "Stream time, as a Unix time.", most("stream_time")),
            _metric(
                "warmup_progress_ratio",
                "Of the group that is least far; 1 when all have ended.",
                warmup,
            ),
            _metric("groups", "Groups, each with its own window.", stages, "stage"),
            _metric("unit_mends_total", "Changes of unit that were mended.", total("mends")),
            _metric("drift_ratio", "How many times over a feature has moved.", drift, "feature"),
        ]

    def _of_listed_groups(self) -> Iterator[Metric]:
        config, groups = self._status.partitions.config, self._status.groups.items()
        members = {
            value: [
                group
                for name, group in groups
                if config.window.value_in(name).casefold() == value.casefold()
            ]
            for value in map(value_text, config.metrics.groups)
        }
        if not members:
            return
        for name, meaning, field in _BY_GROUP:
            totals = {value: sum(getattr(g, field) for g in own) for value, own in members.items()}
            yield _metric(name, meaning, totals, "group")

    def _of_ends(self) -> list[Metric]:
        status, source, sinks = self._status, self._status.source, self._status.sinks.items()
        backlogs = {name: sink.backlog for name, sink in sinks}
        errors = {name: sink.errors for name, sink in sinks}
        refused = {name: sink.refused for name, sink in sinks}
        set_aside = {name: sink.set_aside for name, sink in sinks}
        age = status.seconds_since_commit
        return [
            _metric("source_up", "1 while the source can be read.", not source.problems),
            _metric("source_lag", "Unread records of a topic, or bytes of files.", source.lag),
            _metric("source_lost_records_total", "Records deleted unread.", source.lost),
            _metric(
                "source_restarts_total", "Files or partitions found replaced.", source.restarts
            ),
            _metric("checkpoint_age_seconds", "Since the last commit.", age),
            _metric("config_reload_failures_total", "Reloads refused.", status.failed_reloads),
            _metric("sink_backlog_events", "Events that a sink has yet to pass.", backlogs, "sink"),
            _metric("sink_errors_total", "Sends that failed.", errors, "sink"),
            _metric("sink_refused_events_total", "Events refused for good.", refused, "sink"),
            _metric("sink_set_aside_events", "Refused events that are kept.", set_aside, "sink"),
        ]
