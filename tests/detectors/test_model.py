"""The model: what it learns, when, and that nothing but the records and labels decides it."""

import re
from functools import cache

import lightgbm
import numpy as np
import pytest
from sklearn.metrics import average_precision_score
from support import streams
from support.labelled import (
    BATCH,
    CHARGEBACKS,
    DAY,
    HOUR,
    IS_FRAUD,
    KINDS,
    RECORDS,
    SHOPS,
    as_labels,
    events_of,
    scores_of,
    shop_fraud,
    steps_of,
)
from support.product import YEAR_2099, as_batch_with, config_with, payments

from streamdet.pipeline.pipeline import Pipeline

TABLES = {"window": {"length": 500}, "model": {"keys": ["shop"], "refit": "2d"}}
CONFIG = config_with(**TABLES)


@cache
def unbroken():
    return list(steps_of(CONFIG, BATCH, CHARGEBACKS))


def by_model(events):
    return [
        e for e in events if e["type"] == "model" or e.get("alert", e).get("detector") == "model"
    ]


def precision_from(scores, first=3000):
    return average_precision_score(
        IS_FRAUD[first:], [scores[n] for n in range(first, len(RECORDS))]
    )


def test_a_key_with_a_little_fraud_everywhere_does_not_silence_it():
    records, shops, is_fraud = shop_fraud(shops=200, count=20_000, seconds_apart=40)
    kinds = np.random.default_rng(0).choice(list("abcd"), len(records)).tolist()
    batch = as_batch_with(records, text_shop=shops, text_kind=kinds)
    labels = [(records[n][0] + DAY, str(n), "fraud") for n in np.flatnonzero(is_fraud)]

    def alerts(*keys):
        config = config_with(window={"length": 500}, model={"keys": keys, "refit": "2d"})
        return sum(score >= 0.5 for score in scores_of(steps_of(config, batch, labels)).values())

    assert alerts("shop", "kind") > 0.8 * alerts("shop") > 30


def test_it_catches_ordinary_amounts_at_a_compromised_shop_and_says_why():
    first, *events = by_model(events_of(unbroken()))
    assert (first["type"], first["frauds"]) == ("model", 20)
    fits, alerts = ([e for e in events if e["type"] == kind] for kind in ("model", "alert"))
    assert [fit["time"][8:13] for fit in fits] == [f"{day:02}T00" for day in range(4, 14, 2)]
    assert next(iter(fits[-1]["inputs"])).startswith("shop.")
    assert precision_from(scores_of(unbroken())) > 0.7
    assert np.mean([IS_FRAUD[int(alert["record_id"])] for alert in alerts]) > 0.8
    alert = max(alerts, key=lambda each: each["score"])
    number = int(alert["record_id"])
    own = [
        n
        for time, n, _ in CHARGEBACKS
        if time <= RECORDS[number][0] and SHOPS[int(n)] == SHOPS[number]
    ]
    assert re.match(
        rf"shop {SHOPS[number]} had {len(own)} confirmed frauds in .*, the last \d+ hours ago",
        alert["summary"],
    )
    assert "nearest" not in alert
    assert len(alert["inputs"]) == 5


@pytest.mark.parametrize("end", [1500, 4321])
def test_cutting_off_the_records_and_labels_changes_no_earlier_score(end):
    labels = [label for label in CHARGEBACKS if label[0] <= RECORDS[end - 1][0]]
    earlier = {n: score for n, score in scores_of(unbroken()).items() if n < end}
    assert scores_of(steps_of(CONFIG, BATCH.slice(0, end), labels)) == earlier != {}


def test_with_labels_shuffled_among_the_records_it_does_no_better_than_chance():
    shuffled = np.random.default_rng(0).permutation(IS_FRAUD)
    labels = [(RECORDS[n][0] + 6 * HOUR, str(n), "fraud") for n in np.flatnonzero(shuffled)]
    scores = scores_of(steps_of(CONFIG, BATCH, labels))
    later = [scores[n] for n in range(3000, 6000)]
    assert average_precision_score(shuffled[3000:], later) < 1.3 * shuffled[3000:].mean()


@pytest.mark.parametrize("seed", range(3))
def test_cuts_restarts_and_fits_cut_short_change_no_event(tmp_path, small_pages, seed):
    rng, config, batch = np.random.default_rng(seed), CONFIG, BATCH
    if seed:
        records = [
            (YEAR_2099, *each[1:]) if 2500 <= n < 2503 else each for n, each in enumerate(RECORDS)
        ]
        batch = as_batch_with(
            records, text_currency=rng.choice(["EUR", "USD"], 6000), text_shop=SHOPS
        )
        window = {"length": 500, "warmup": 300, "by": "currency"}
        config = config_with(
            **TABLES | {"window": window}, alerts={"cooldown": "1h", "budget": "9/d"}
        )
    cuts = streams.cuts(rng, 6000, 900)
    steps = steps_of(
        config,
        batch,
        CHARGEBACKS,
        cuts,
        tmp_path,
        lambda: rng.random() < 0.3,
        lambda: rng.random() < 0.5,
    )
    events, expected = events_of(steps), events_of(steps_of(config, batch, CHARGEBACKS))
    assert by_model(events) == by_model(expected)
    assert sorted(events, key=str) == sorted(expected, key=str)
    assert len(by_model(events)) > 30


def test_no_other_alert_waits_for_a_fit():
    pipeline = Pipeline(CONFIG, KINDS)
    pipeline.label(as_labels(CHARGEBACKS))
    events, expected = events_of([pipeline.process(BATCH)]), events_of(unbroken())
    assert events == [event for event in expected if event not in by_model([event])]


@pytest.mark.parametrize(
    ("labels", "why"),
    [
        ([], "0 of the 20 frauds"),
        (CHARGEBACKS[:19], "19 of the 20 frauds"),
        ([(time, name, "honest") for time, name, _ in CHARGEBACKS], "0 of the 20 frauds"),
        (
            [(time + HOUR, str(n), "fraud") for n, (time, *_) in enumerate(RECORDS[:1500])],
            "too few records are honest",
        ),
    ],
    ids=["none", "too few", "only honest", "only fraud"],
)
def test_without_enough_to_learn_from_it_is_silent_and_says_why(labels, why):
    pipeline = Pipeline(CONFIG, KINDS)
    if labels:
        pipeline.label(as_labels(labels))
    assert by_model(events_of([pipeline.run_jobs(pipeline.process(BATCH.slice(0, 1500)))])) == []
    (note,) = pipeline.summary().labels.notes
    assert note.startswith("the model is silent: " + why)


def test_a_fit_that_fails_stops_nothing(monkeypatch):
    def fail(*arguments):
        raise lightgbm.basic.LightGBMError("no split")

    monkeypatch.setattr(lightgbm, "train", fail)
    steps = list(steps_of(CONFIG, BATCH, CHARGEBACKS))
    assert by_model(events_of(steps)) == []
    assert "a fit failed" in str([step.notices for step in steps])


def large_frauds(count, share_reported):
    rng, records = np.random.default_rng(0), payments(count, seconds_apart=60)
    frauds = np.flatnonzero(rng.random(count) < 0.08)
    for number in frauds:
        records[number] = (*records[number][:2], rng.uniform(150, 200))
    return records, [
        (records[n][0] + HOUR, str(n), "fraud") for n in frauds if rng.random() < share_reported
    ]


@pytest.mark.parametrize("share", [0.7, 1])
def test_the_score_allows_for_fraud_that_is_never_reported(share):
    records, labels = large_frauds(14_000, share)
    steps = list(steps_of(config_with(model={"refit": "2d"}), as_batch_with(records), labels))
    assert steps[1].fitted[-1].reported == pytest.approx(share, abs=0.1)
    scores = scores_of(steps)
    assert np.median([scores[n] for n in range(13_000, 14_000) if records[n][2] >= 150]) > 0.85


def test_it_carries_on_through_a_change_of_unit():
    records, labels = large_frauds(9000, 1)
    frauds = {int(name) for _, name, _ in labels}
    records[4000:] = [(time, card, amount * 100) for time, card, amount in records[4000:]]
    config = config_with(model={"refit": f"{30 * DAY}s"}, window={"length": 1000})
    scores = scores_of(steps_of(config, as_batch_with(records), labels))
    later = range(6000, 9000)
    assert average_precision_score([n in frauds for n in later], [scores[n] for n in later]) > 0.9
