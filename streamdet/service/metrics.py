"""The daemon's Prometheus metrics. No label holds anything from a record."""

import time
from collections.abc import Iterator, Mapping

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from streamdet.distance.colours import COLOURS
from streamdet.service.status import Status

_OUTCOMES = ("accepted", "rejected", "duplicate", "filtered")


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
        status = self._status
        now, source, couriers = status.now, status.source, status.couriers
        outcomes = {outcome: getattr(now.counts, outcome) for outcome in _OUTCOMES}
        cells = (now.slide and now.slide.cells) or dict.fromkeys(COLOURS, 0)
        passes = {"cell-disk": 0.0, "nested-loop": 0.0}
        passes |= {now.audit.algorithm: now.audit.passes} if now.audit else {}
        alerts = {
            "distance": now.counts.alerts - now.counts.lof_alerts,
            "lof": now.counts.lof_alerts,
        }
        yield from (
            _metric("records_total", "Records read.", outcomes, "outcome"),
            _metric("late_records_total", "Records behind stream time.", now.late),
            _metric("alerts_total", "Alerts raised.", alerts, "detector"),
            _metric("window_records", "Records in the window.", now.size),
            _metric("waiting_records", "Records that wait to join the window.", now.waiting),
            _metric(
                "outliers", "Outliers at the last slide.", now.slide.outliers if now.slide else 0
            ),
            _metric("cells", "Non-empty cells at the last slide.", cells, "colour"),
            _metric(
                "lof_pruned_ratio", "Micro-clusters that the last slide ruled out.", now.lof_pruned
            ),
            _metric("lof_waiting_slides", "Slides that LOF has yet to finish.", now.waiting_slides),
            _metric("audits_total", "Audits of the window.", now.counts.audits),
            _metric(
                "audit_mismatches_total", "Audits that disagreed.", now.counts.audit_mismatches
            ),
            _metric("audit_passes", "Of the last audit, under its algorithm.", passes, "algorithm"),
            _metric("entities", "Entities whose history is held.", now.entities),
            _metric("stream_time_seconds", "Stream time, as a Unix time.", now.stream_time),
            _metric("warmup_progress_ratio", "1 once the warm-up has ended.", now.warmup),
            _metric(
                "drift_ratio", "How many times over a feature has moved.", now.drift, "feature"
            ),
            _metric("source_up", "1 while the source can be read.", not source.problems),
            _metric("source_lag", "Unread records of a topic, or bytes of files.", source.lag),
            _metric("source_lost_records_total", "Records deleted unread.", source.lost),
            _metric(
                "source_restarts_total", "Files or partitions found replaced.", source.restarts
            ),
            _metric(
                "checkpoint_age_seconds", "Since the last commit.", time.time() - now.committed_at
            ),
            _metric("config_reload_failures_total", "Reloads refused.", status.failed_reloads),
            _metric(
                "sink_backlog_events",
                "Journal entries that a sink has yet to pass.",
                {courier.name: status.backlog(courier) for courier in couriers},
                "sink",
            ),
            _metric(
                "sink_errors_total",
                "Sends that failed.",
                {courier.name: courier.errors for courier in couriers},
                "sink",
            ),
        )
        yield from status.latency.collect()
