"""The daemon's Prometheus metrics. Every label comes from the config, and none from a record."""

from collections.abc import Iterator, Mapping
from itertools import product

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from streamdet.daemon.status import Status
from streamdet.detectors.registry import detector_names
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
        yield from self._of_labels()
        yield from self._of_model()
        yield from self._of_ends()
        yield from self._status.latency.collect()

    def _of_records(self) -> list[Metric]:
        counts, audit = self._status.counts, self._status.partitions.last_audit
        outcomes = {outcome: getattr(counts, outcome) for outcome in _OUTCOMES}
        alerts = {name: counts.by_detector.get(name, 0) for name in detector_names()}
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

    def _of_labels(self) -> list[Metric]:
        status, stats = self._status, self._status.learning
        # Each partition is given every label, so one that it does not match may be another's.
        is_split = status.partitions.config.window.scope == "partition"
        unmatched = sum(each.counts.unmatched for each in stats)
        outcomes = {
            "matched": sum(each.counts.matched for each in stats),
            "unmatched": 0 if is_split else unmatched,
            "elsewhere": unmatched if is_split else 0,
            "rejected": max((each.counts.rejected for each in stats), default=0),
        }
        later = sum(each.counts.matched_later for each in stats)
        waiting = {
            "time": sum(each.future for each in stats),
            "record": sum(each.early for each in stats),
        }
        needed = max((each.records_for_horizon for each in stats), default=0)
        meaning = "Alerts within the horizon whose record has a label."
        on_alerts = GaugeMetricFamily(
            "streamdet_labelled_alerts", meaning, labels=["detector", "verdict"]
        )
        for pair in product(detector_names(), ("fraud", "honest")):
            on_alerts.add_metric(pair, sum(each.on_alerts.get(pair, 0) for each in stats))
        return [
            _metric("labels_total", "Labels whose time has come.", outcomes, "outcome"),
            _metric("labels_matched_later_total", "Labels that came before their record.", later),
            _metric(
                "waiting_labels", "Labels that wait for their time or record.", waiting, "reason"
            ),
            _metric(
                "label_source_up", "1 unless the labels cannot be read.", not status.label_problems
            ),
            _metric(
                "known_frauds", "Confirmed frauds within the horizon.", sum(e.frauds for e in stats)
            ),
            _metric(
                "retain_records_needed", "To cover labels.horizon; 0 if it is covered.", needed
            ),
            on_alerts,
        ]

    def _of_model(self) -> list[Metric]:
        stats = self._status.learning
        age = max((each.model_age or 0 for each in stats), default=0)
        silent = sum(bool(each.silence) for each in stats)
        return [
            _metric("model_fits_total", "Fits of the model.", sum(each.fits for each in stats)),
            _metric("model_age_seconds", "Stream time since the model in use was fitted.", age),
            _metric("model_silent", "State folders whose model has yet to be fitted.", silent),
            _metric(
                "model_waiting_records",
                "Records that wait for a fit.",
                self._status.partitions.unscored,
            ),
        ]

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
            _metric(
                "source_truncated_records_total", "Read, then lost by Kafka.", source.truncated
            ),
            _metric("checkpoint_age_seconds", "Since the last commit.", age),
            _metric("config_reload_failures_total", "Reloads refused.", status.failed_reloads),
            _metric("sink_backlog_events", "Events that a sink has yet to pass.", backlogs, "sink"),
            _metric("sink_errors_total", "Sends that failed.", errors, "sink"),
            _metric("sink_refused_events_total", "Events refused for good.", refused, "sink"),
            _metric("sink_set_aside_events", "Refused events that are kept.", set_aside, "sink"),
        ]
