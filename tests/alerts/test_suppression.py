"""Cooldowns, mutes and the budget."""

import signal

import numpy as np
import pytest
from support import streams
from support.daemons import SETTINGS, messages, traffic
from support.product import (
    MARCH,
    YEAR_2099,
    alerted,
    as_batch_with,
    config_with,
    payments,
    run_pipeline,
)
from support.restarts import KINDS, run_with_restarts

from streamdet.alerts import budget

WINDOW = {"length": 400, "slide": 100}
VISA, OTHER_VISA = "4111111111111111", "4000000000061111"


def test_a_cooldown_is_per_entity_and_detector():
    records, settings = (
        traffic(6000, cards=12),
        {"window": WINDOW | {"warmup": 400}, "lof": {"neighbors": 5}},
    )
    plain, _ = run_pipeline(config_with(**settings), records)
    events, pipeline = run_pipeline(config_with(**settings, alerts={"cooldown": "3h"}), records)
    assert [event.get("alert", event) for event in events] == plain
    last, expected = {}, []
    for alert in (alert for alert in plain if alert["detector"] == "distance"):
        time, card, _ = records[int(alert["record_id"])]
        expected.append("suppressed" if time < last.get(card, 0) + 3 * 3600 else "alert")
        last[card] = time if expected[-1] == "alert" else last[card]
    found = [e["type"] for e in events if e.get("alert", e)["detector"] == "distance"]
    assert found == expected
    assert pipeline.counts.suppressed + pipeline.counts.alerts == len(plain)
    assert pipeline.counts.suppressed > 10 < pipeline.counts.by_detector["lof"]


def test_a_cooldown_from_2099_ends_when_stream_time_comes_back():
    records = traffic(4000)
    records[1000:1003] = [(YEAR_2099, "c1", 10.0), (YEAR_2099, "c1", 10.0), (YEAR_2099, "x", 9e6)]
    records[3500] = (records[3500][0], "x", 9e9)
    events, _ = run_pipeline(config_with(window=WINDOW, alerts={"cooldown": "1d"}), records)
    assert {1002, 3500} <= set(alerted(events))


def test_a_mute_holds_until_its_time():
    records = [(t, VISA if amount > 1000 else card, amount) for t, card, amount in traffic(3000)]
    mute = {"value": VISA, "until": str(np.datetime64(MARCH + 1500 * 9, "s"))}
    records[500] = (records[500][0], OTHER_VISA, 1e7)
    events, _ = run_pipeline(config_with(window=WINDOW, mute=[mute]), records)
    plain = alerted(run_pipeline(config_with(window=WINDOW), records)[0])
    assert alerted(events) == [n for n in plain if n >= 1500 or records[n][1] != VISA] != plain
    assert 500 in alerted(events)


def test_a_cooldown_survives_sigkill(daemon):
    daemon.configure(settings=SETTINGS + '[alerts]\ncooldown = "1d"\n')
    records = traffic(1500)
    records += [(records[-1][0] + n, "thief", 1e7 * 3**n) for n in (1, 2)]
    lines = [line + b"\n" for line in messages(records)]
    daemon.append("a.jsonl", b"".join(lines[:-1]))
    daemon.start().until_read(1501).stop(signal.SIGKILL)
    daemon.append("a.jsonl", lines[-1])
    assert daemon.start().until_read(1502).metrics()["suppressed_alerts_total"] >= 1
    assert alerted(daemon.events())[-1] == 1500


@pytest.mark.parametrize("seed", range(4))
def test_the_budget_equals_the_oracle_across_groups_cuts_and_restarts(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(budget, "_PRUNE_FROM", 8)
    rng, records = np.random.default_rng(seed), payments(4000, seed, cards=30)
    records[1500:] = [
        (t, card, a * rng.choice([1, 4, 9], p=[0.9, 0.05, 0.05])) for t, card, a in records[1500:]
    ]
    batch = as_batch_with(
        records, **{"text_currency": rng.choice(["EUR", "USD"], 4000)} if seed % 2 else {}
    )
    window = {"length": 400, "slide": 50, "warmup": 400} | ({"by": "currency"} if seed % 2 else {})
    cooldown = 1800 * (seed // 2)
    alerts = {"budget": "3/h", "cooldown": f"{cooldown}s"}
    config = config_with(window=window, alerts=alerts, lof={"neighbors": 5, "min_score": 2.0})
    cuts = streams.cuts(rng, 4000, 300)
    events = run_with_restarts(tmp_path, config, batch, cuts, lambda: rng.random() < 0.4)
    assert events == run_pipeline(config, batch, kinds=KINDS)[0]

    earlier, began, expected, found = [], {}, [], []
    for event in events:
        if (alert := event.get("alert", event)).get("detector") == "distance":
            time, card, _ = records[int(alert["record_id"])]
            as_high = sum(t > time - 3600 and score >= alert["score"] for t, score in earlier)
            if time < began.get((alert.get("group"), card), 0) + cooldown:
                expected.append("this c")
            elif as_high >= 3:
                expected.append("budget")
            else:
                expected.append("")
                began[alert.get("group"), card] = time
            earlier.append((time, alert["score"]))
            found.append(event.get("reason", "")[:6])
    assert found == expected
    assert min(found.count("budget"), found.count("")) > 15
    assert any(e.get("reason") == "budget" and e["alert"]["detector"] == "lof" for e in events)


def test_alerts_from_2099_use_the_budget_for_one_period_after_stream_time_comes_back():
    records = payments(4000)
    records[1000:1003] = [(YEAR_2099, "c1", 10.0), (YEAR_2099, "c1", 10.0), (YEAR_2099, "x", 9e9)]
    for number, amount in [(2100, 9000.0), (3500, 2000.0)]:
        records[number] = (records[number][0], f"new{number}", amount)
    events, _ = run_pipeline(config_with(window=WINDOW, alerts={"budget": "1/h"}), records)
    assert {1002, 2100, 3500} & set(alerted(events)) == {1002, 3500}


def test_a_cooldown_that_began_during_the_warm_up_outlasts_it():
    records = payments(1100, seconds_apart=60)
    for number, card, amount in [
        (20, "y", 900.0),
        (990, "x", 9e3),
        (995, "x", 9e4),
        (1005, "x", 9e5),
    ]:
        records[number] = (records[number][0], card, amount)
    config = config_with(window={"length": 1000}, alerts={"cooldown": "6h"})
    assert alerted(run_pipeline(config, records)[0]) == [990, 20]
