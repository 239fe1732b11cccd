import numpy as np
import pytest
from support.daemons import SETTINGS, traffic
from support.product import as_batch, as_csv, command, config_with, run_pipeline, settled

from streamdet.core.events import Alert, Audit
from streamdet.pipeline.pipeline import Pipeline

WINDOW = {"length": 1500, "slide": 250, "warmup": 1000}
KINDS = ("alert", "window", "audit")


@pytest.mark.parametrize(("extra", "algorithm"), [(0, "cell-disk"), (3, "nested-loop")])
def test_audits_agree_and_change_no_other_event(extra, algorithm):
    features = {f"more{n}": {"field": "amount"} for n in range(extra)}
    settings = {"window": WINDOW, "features": features}
    cuts = [(start, start + 700) for start in range(0, 4200, 700)]
    audited = config_with(**settings, audit={"every": 1000})
    events, pipeline = run_pipeline(audited, traffic(4200), cuts, KINDS)
    audits = [event for event in events if event["type"] == "audit"]
    windows = {event["records"]: event for event in events if event["type"] == "window"}
    assert [audit["records"] for audit in audits] == [1000, 2000, 3000, 4000]
    for audit in audits:
        assert (audit["algorithm"], audit["disagreements"]) == (algorithm, 0)
        assert audit["outliers"] == windows[audit["records"]]["outliers"] > 0
        assert 1 <= audit["passes"] <= 3
    assert (pipeline.counts.audits, pipeline.counts.audit_mismatches) == (4, 0)
    plain, _ = run_pipeline(config_with(**settings), traffic(4200), None, KINDS)
    assert [event for event in events if event not in audits] == plain


def absolve(detector):
    detector.grid._records.proof[:] = np.inf


def displace(detector):
    grid = detector.grid
    grid.points(grid.end - 1, grid.end)[:] = 1e6
    grid._records.proof[:] = grid._records.weakest[:] = -0.5


def miscount(detector):
    detector._colours.add(np.full((1, 2), 1e6))


@pytest.mark.parametrize(
    ("corrupt", "listed"), [(absolve, "missed"), (displace, "spurious"), (miscount, None)]
)
def test_a_corrupt_grid_is_caught_and_rebuilt(corrupt, listed, caplog):
    config = config_with(window=WINDOW, distance={"delay": None}, audit={"every": 250})
    pipeline, batch = Pipeline(config, KINDS), as_batch(traffic(4000))
    settled(pipeline, pipeline.process(batch.slice(0, 2000)))
    corrupt(pipeline.groups[""].window.detectors["distance"])
    (caught,) = [
        e
        for _, _, e, *_ in settled(pipeline, pipeline.process(batch.slice(2000, 2250)))
        if isinstance(e, Audit)
    ]
    assert caught.disagreements > 0
    assert not listed or getattr(caught, listed)
    assert [record.levelname for record in caplog.records if "rebuilt" in record.message] == [
        "ERROR"
    ]

    after = [
        event for _, _, event, *_ in settled(pipeline, pipeline.process(batch.slice(2250, 4000)))
    ]
    assert [event.disagreements for event in after if isinstance(event, Audit)] == [0] * 7
    assert pipeline.counts.audit_mismatches == 1
    sound = [
        e["id"]
        for e in run_pipeline(config, traffic(4000))[0]
        if int(e.get("record_id", 0)) >= 2250
    ]
    assert [event.id for event in after if isinstance(event, Alert)] == sound


def test_replay_and_the_daemon_report_audits(daemon):
    sink = '[[sink]]\ntype = "file"\npath = "out.jsonl"\nevents = ["audit"]\n'
    daemon.configure(sinks=sink, settings=SETTINGS + '[audit]\nevery = "1h"\n')
    daemon.append("a.csv", as_csv(traffic(3000)))
    daemon.start().until(daemon.events)
    daemon.until(lambda: daemon.metrics()["audits_total"])
    metrics = daemon.metrics()
    assert metrics["audit_mismatches_total"] == metrics["audit_passes:nested-loop"] == 0
    assert 1 <= metrics["audit_passes:cell-disk"] <= 3
    daemon.until(lambda: daemon.events()[-1]["records"] > 2700)  # the last that fell due
    daemon.reload()
    assert daemon.metrics()["audit_passes:cell-disk"] >= 1
    replayed = command("replay", "in/a.csv", "-c", "c.toml", cwd=daemon.folder)
    assert daemon.events()[0] in replayed.events
    assert ", audits " in replayed.stderr
