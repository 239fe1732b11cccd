"""A detector that the product has never heard of needs only a place in the list of detectors."""

import json
from contextlib import closing

import msgspec
import numpy as np
import pytest
from prometheus_client import CollectorRegistry, generate_latest
from support.product import as_batch, config_with, payments, run_pipeline
from support.restarts import run_with_restarts

from streamdet.alerts.findings import Findings
from streamdet.daemon.clock import Clock
from streamdet.daemon.http.metrics import Metrics
from streamdet.daemon.partitions import Partitions
from streamdet.daemon.status import Status
from streamdet.detectors.base import Detector, Outcome, Verdict
from streamdet.detectors.registry import DETECTORS
from streamdet.offline.explain.stored import explain_stored
from streamdet.sources.live import Polled


class Highest(Detector):
    """Flags each amount over 1,000 that is the highest so far. Its state is that amount."""

    name = "highest"

    @classmethod
    def is_on(cls, config):
        return True

    def add(self, records, ranges):
        amounts = records.batch.numbers("amount")
        before = np.maximum.accumulate([self.state or 1000, *amounts])
        self.state, rows = float(before[-1]), np.flatnonzero(amounts > before[:-1])
        grounds = [f"higher than {each:,.0f}" for each in before[rows]]
        return Outcome(Findings(self.name, records.first + rows, amounts[rows], grounds))

    def explain(self, number):
        return Verdict("an earlier amount was as high")


RECORDS = payments(1500)
# By 1100 the record at 300 has left the window, so only the detector's state remembers it.
for number, card, amount in [(300, "a", 5e3), (301, "a", 6e3), (1100, "b", 4e3), (1200, "c", 7e3)]:
    RECORDS[number] = (RECORDS[number][0], card, amount)
SETTINGS = {"window": {"length": 200, "warmup": 200}, "alerts": {"cooldown": "1h"}}


@pytest.fixture(autouse=True)
def listed():
    DETECTORS.append(Highest)
    yield
    DETECTORS.remove(Highest)


def own(events):
    alerts = ((event["type"], event.get("alert", event)) for event in events)
    return [(kind, each["record_id"]) for kind, each in alerts if each.get("detector") == "highest"]


def test_it_alerts_cools_down_and_is_counted():
    events, pipeline = run_pipeline(config_with(**SETTINGS), RECORDS)
    assert own(events) == [("alert", "300"), ("suppressed", "301"), ("alert", "1200")]
    assert any("higher than 6,000" in event.get("summary", "") for event in events)
    assert json.loads(pipeline.summary().as_json())["highest_alerts"] == 2


def test_its_state_and_cooldowns_survive_restarts(tmp_path):
    cuts = [(0, 301), (301, 1000), (1000, 1500)]
    events = run_with_restarts(tmp_path, config_with(**SETTINGS), RECORDS, cuts, lambda: True)
    assert own(events) == [("alert", "300"), ("suppressed", "301"), ("alert", "1200")]


def test_the_daemon_exports_its_count_and_explain_asks_it(tmp_path):
    config = config_with(**SETTINGS, state={"dir": str(tmp_path)})
    with closing(Partitions(config, Clock())) as partitions:
        partitions.commit(Polled(as_batch(RECORDS), {}))
        (registry := CollectorRegistry()).register(Metrics(Status(partitions)))
        assert b'streamdet_alerts_total{detector="highest"} 2.0' in generate_latest(registry)
    flagged, passed = (msgspec.json.encode(explain_stored(config, id)) for id in ("1200", "1100"))
    assert b"higher than 6,000" in flagged
    assert b"an earlier amount was as high" in passed
