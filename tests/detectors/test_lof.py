import signal
import sys

import numpy as np
import pytest
from oracles import naive_outliers
from support import streams
from support.daemons import SETTINGS, alerts_in, traffic
from support.product import MARCH, STREAMDET, as_csv, command, config_with, payments, run_pipeline
from support.restarts import run_with_restarts

from streamdet.config.load import parse_config

BOTH = ("alert", "window")
LOF = "[lof]\nneighbors = 10\ntop = 3\nmin_score = 2.0\n"


def lof_only(window, **lof):
    return parse_config(
        {
            "fields": {"id": "id", "time": "time", "entity": "card"},
            "features": {"amount": {"field": "amount", "scale": 1.0}},
            "window": window,
            "lof": lof,
        }
    )


def one_per_second(amounts):
    return [(MARCH + number, "c", float(amount)) for number, amount in enumerate(amounts)]


def by_lof(events):
    return [int(event["record_id"]) for event in events if event.get("detector") == "lof"]


@pytest.mark.parametrize("seed", range(6))
def test_tops_and_alerts_equal_the_oracles_at_every_slide(seed):
    rng = np.random.default_rng(seed)
    amounts = streams.blobs(rng, 900, 1) * 5
    window = [{"length": 150, "slide": 40}, {"length": "2m", "slide": "5m", "min_records": 1}][
        seed % 2
    ]
    config = lof_only(window | {"warmup": 100}, neighbors=6, top=2, min_score=1.5)
    events, _ = run_pipeline(
        config, one_per_second(amounts[:, 0]), streams.cuts(rng, 900, 200), BOTH
    )
    points, alerted, seen = np.rint(amounts / 0.05), [], set()
    for slide in (event for event in events if event["type"] == "window"):
        members = range(slide["records"] - slide["size"], slide["records"])
        scores = dict(zip(members, naive_outliers.lof(points[members], 6).round(9), strict=True))
        ranked = sorted(members, key=lambda number, scores=scores: -scores[number])
        listed = [(int(each["record_id"]), each["score"]) for each in slide["top"]]
        assert listed == [(number, pytest.approx(scores[number])) for number in ranked[:2]]
        due = [number for number in ranked if number not in alerted][:2]
        alerted += sorted(number for number in due if scores[number] >= 1.5)
        seen.update(members)
    assert seen == set(range(900))
    assert by_lof(events) == alerted != []
    quiet, _ = run_pipeline(config, one_per_second(amounts[:, 0]))
    assert quiet == [event for event in events if event["type"] == "alert"]


def test_a_local_outlier_that_distance_misses_is_caught_and_explained():
    rng = np.random.default_rng(0)
    amounts = np.where(
        rng.random(4000) < 0.5, rng.uniform(8, 12, 4000), rng.uniform(200, 900, 4000)
    )
    amounts[3500] = 45
    config = config_with(
        features={"amount": {"field": "amount", "scale": 50.0}, "versus_card": None},
        window={"length": 2000},
        distance={"delay": 0},
        lof={"neighbors": 3, "min_score": 3.0, "resolution": 0.01},
    )
    (alert,), _ = run_pipeline(config, one_per_second(amounts))
    assert (alert["detector"], alert["record_id"], alert["score"] > 3) == ("lof", "3500", True)
    assert "more isolated than its" in alert["summary"]
    assert all(amounts[int(other["record_id"])] > 11 for other in alert["nearest"])


def test_an_even_lattice_raises_nothing():
    config = lof_only({}, neighbors=4, top=10, min_score=2.0)
    events, _ = run_pipeline(config, one_per_second(range(500)), kinds=BOTH)
    assert [(event["type"], len(event["top"])) for event in events] == [("window", 10)]


def test_a_milder_outlier_alerts_while_older_ones_fill_the_top():
    amounts = np.random.default_rng(0).uniform(0, 50, 1000)
    amounts[[100, 200, 900]] = 9000, -9000, 80
    config = lof_only({"length": 2000, "slide": 100, "warmup": 500}, neighbors=20, top=2)
    events, _ = run_pipeline(config, one_per_second(amounts), kinds=BOTH)
    assert by_lof(events) == [100, 200, 900]
    assert {each["record_id"] for each in events[-1]["top"]} == {"100", "200"}


def test_an_infinite_score_is_still_strict_json():
    prices = [9.99] * 25 + [10.0, *np.linspace(20, 60, 40), 5000]
    config = lof_only({}, neighbors=20, top=1, duplicates="textbook", resolution=0.001)
    (alert,), _ = run_pipeline(config, one_per_second(prices))
    assert (alert["record_id"], alert["score"]) == ("25", 1e308)


def test_too_few_locations_raise_nothing_and_say_why(caplog):
    assert run_pipeline(lof_only({}, neighbors=10), one_per_second([5] * 12))[0] == []
    assert "no more than 10 distinct locations" in caplog.text


def test_lof_has_no_delay_and_changes_no_distance_alert():
    records = [*payments(12_000), (MARCH + 9 * 12_000, "c1", 9000.0)]
    with_lof, _ = run_pipeline(config_with(lof={}), records)
    distance = [event for event in with_lof if event["detector"] == "distance"]
    plain, _ = run_pipeline(config_with(), records)
    assert alerts_in(distance, without=["config"]) == alerts_in(plain, without=["config"])
    assert by_lof(with_lof)[-1] == 12_000


STALLED = """
from concurrent.futures import Future, ThreadPoolExecutor
from streamdet.cli.main import main
ThreadPoolExecutor.submit = lambda *arguments: Future()
main()
"""


def test_turning_lof_off_and_on_loses_no_slide_and_repeats_no_alert(daemon):
    header, *rows = as_csv(traffic(3000)).splitlines(keepends=True)
    daemon.append("a.csv", header)
    stalled = [sys.executable, "-c", STALLED]
    stages = [
        (0, 2000, LOF, STREAMDET),
        (2000, 2500, LOF, stalled),
        (2500, 2510, "", STREAMDET),
        (2510, 3000, LOF, STREAMDET),
    ]
    for first, end, lof, launcher in stages:
        daemon.configure(settings=SETTINGS + lof)
        daemon.append("a.csv", "".join(rows[first:end]))
        daemon.start(launcher).until_read(end)
        daemon.stop(signal.SIGKILL if launcher is stalled else signal.SIGTERM)
    events = daemon.events()
    assert [e["records"] for e in events if e["type"] == "window"] == list(range(1000, 3001, 250))
    assert len(set(by_lof(events))) == len(by_lof(events)) > 10


def test_lof_turned_on_under_a_delay_scores_its_own_window(tmp_path):
    settings = {
        "window": {"length": "3h", "slide": "900s", "warmup": 500},
        "distance": {"delay": 500},
    }
    records, with_lof = traffic(3001), config_with(**settings, lof={"neighbors": 10})
    run_with_restarts(tmp_path, config_with(**settings), records, [(0, 3000)], None)
    first = next(
        e
        for e in run_with_restarts(tmp_path, with_lof, records, [(3000, 3001)], None)
        if "top" in e
    )
    unbroken = [e for e in run_pipeline(with_lof, records, kinds=BOTH)[0] if "top" in e]
    assert (first["records"], first["top"]) == (3000, unbroken[-2]["top"])


def test_lof_holds_up_no_alert_and_skips_no_slide_after_a_crash(daemon):
    daemon.configure(settings=SETTINGS + LOF)
    header, *rows = as_csv(traffic(6000)).splitlines(keepends=True)
    daemon.append("a.csv", header + "".join(rows[:2000]))
    daemon.start().until_read(2000).until(lambda: not daemon.metrics()["lof_waiting_slides"])
    daemon.stop(signal.SIGKILL)
    daemon.append("a.csv", "".join(rows[2000:5000]))
    daemon.start([sys.executable, "-c", STALLED]).until_read(5000)
    assert daemon.metrics()["lof_waiting_slides"] == 12
    assert daemon.events()[-1]["record_id"] == "4946"
    daemon.stop(signal.SIGKILL)
    daemon.append("a.csv", "".join(rows[5000:]))
    daemon.start().until_read(6000).until(lambda: not daemon.metrics()["lof_waiting_slides"])
    metrics, events = daemon.until_read(6000).metrics(), daemon.events()
    assert metrics["alerts_total:lof"] == len(by_lof(events)) > 20
    assert 0 <= metrics["lof_pruned_ratio"] < 1
    arguments = ["in/a.csv", "-c", "c.toml", "--events", "alert,window"]
    expected = command("replay", *arguments, cwd=daemon.folder).events
    for kind in ("distance", "lof", None):
        assert [e for e in events if e.get("detector") == kind] == [
            e for e in expected if e.get("detector") == kind
        ]
