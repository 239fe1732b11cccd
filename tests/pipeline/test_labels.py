"""Which record a label matches and when, and what confirmed fraud does to the distance window."""

import math

import numpy as np
import pytest
from oracles import naive_labels, naive_outliers
from support import streams
from support.labelled import (
    CHARGEBACKS,
    DAY,
    HOUR,
    KINDS,
    RECORDS,
    as_labels,
    events_of,
    scores_of,
    steps_of,
)
from support.product import (
    MARCH,
    YEAR_2099,
    alerted,
    as_batch,
    as_batch_with,
    config_with,
    honest_payments,
    payments,
)

from streamdet.pipeline import labels as label_book
from streamdet.pipeline.learning_stats import learning_stats, notes_on
from streamdet.pipeline.pipeline import Pipeline
from streamdet.storage.archive import Archive


def unruly_labels(rng, ids, times, count, longest):
    """They come early, late, twice or for nobody, and change their minds."""
    numbers = rng.choice(rng.integers(len(ids), size=count * 2 // 3), count)
    return [
        (
            times[number]
            + int(rng.choice([0, rng.integers(-longest // 4, longest)], p=[0.1, 0.9])),
            ids[number] if rng.random() < 0.95 else "nobody",
            str(rng.choice(["fraud", "honest", "open"], p=[0.8, 0.1, 0.1])),
        )
        for number in numbers
    ]


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(4))
def test_matches_and_every_input_equal_the_oracle(tmp_path, small_pages, monkeypatch, seed):
    rng, rows, count = np.random.default_rng(seed), [], 2600 if seed else 5000
    times = (MARCH + np.cumsum(rng.choice([0, 600, 5000], count))).tolist()
    cards = rng.choice([None, *map(str, range(60))], count).tolist()
    shops = rng.choice([None, "busy", *"abcdefgh"], count, p=[0.1, 0.5, *[0.05] * 8]).tolist()
    amounts = rng.lognormal(3, 1, count).round(2).tolist()
    ids = [str(n - rng.integers(300) * (rng.random() < 0.05)) for n in range(count)]
    horizon, retained = [(60, 10**6), (3, 10**6), (60, 150), (5, 400)][seed]
    labels = unruly_labels(rng, ids, times, 500, 6 * DAY)
    config = config_with(
        window={"length": 200},
        labels={"horizon": f"{horizon}d"},
        model={"keys": ["shop"], "refit": "100d"},
        state={"retain_records": retained},
    )
    signed = [
        (t, card, a * rng.choice([1, -1])) for t, card, a in zip(times, cards, amounts, strict=True)
    ]
    batch, append = as_batch_with(signed, text_id=ids, text_shop=shops), Archive.append
    monkeypatch.setattr(Archive, "append", lambda *a: (rows.extend(a[2].to_pylist()), append(*a)))
    cuts = streams.cuts(rng, count, 400)
    events = events_of(steps_of(config, batch, labels, cuts, tmp_path, lambda: rng.random() < 0.4))

    frauds, matches = naive_labels.follow(ids, times, labels, horizon * DAY, retained)
    found = [(e["record_id"], e["verdict"], e["standing"]) for e in events if e["type"] == "label"]
    assert found == [(ids[number], *verdicts) for number, *verdicts in matches]
    assert len(found) > 100
    span = min(45, horizon) * DAY
    for field, keys in [("card", cards), ("shop", shops)]:
        habits = naive_labels.habits(keys, times, amounts, span, retained)
        for number in range(0, count, 7):
            known = naive_labels.fraud_record(
                keys, times, amounts, number, frauds[number], span, retained
            )
            known |= habits[number]
            known["last_amount_over_mean"] = known.get("last_amount", math.nan) / known["mean"]
            row = rows[number]
            own = {
                name.split(".")[1]: row[name] for name in row if name.startswith(f"input:{field}.")
            }
            assert own == pytest.approx(
                {name: known.get(name, math.nan) for name in own}, rel=1e-6, nan_ok=True
            )
            assert (row["input:amount"], row["input:hour"]) == pytest.approx(
                (amounts[number], times[number] % DAY / HOUR)
            )
    assert len(own) == 10


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(6))
def test_confirmed_fraud_is_nobodys_neighbour_but_counts_in_the_window(tmp_path, seed):
    rng, count, delay = np.random.default_rng(seed), 1200, [0, 30, 0][seed % 3]
    records = [(MARCH + 10 * n, "c", float(rng.lognormal(3, 0.7))) for n in range(count)]
    ids, times = list(map(str, range(count))), [time for time, _, _ in records]
    labels = unruly_labels(rng, ids, times, [300, 6000][seed // 5], 1200)
    config = config_with(
        features={"amount": {"field": "amount", "scale": 1.0}, "versus_card": None},
        window={"length": 150, "slide": 50, "warmup": 150},
        distance={"radius": 3.0, "min_neighbors": 4, "fraction": 0.95, "delay": delay},
        labels={},
        audit={"every": 50},
    )
    cuts = streams.cuts(rng, count, 200)
    steps = list(
        steps_of(
            config, as_batch(records), labels, cuts, tmp_path, lambda: rng.random() < seed % 2 / 3
        )
    )
    events, frauds = events_of(steps), naive_labels.follow(ids, times, labels, 60 * DAY, count)[0]
    points, scores, outliers = np.array([[amount] for *_, amount in records]), {}, []

    def reach(number, members, hidden):
        others = naive_outliers.nearest(points, [n for n in members if n not in hidden], number)
        return math.sqrt(others[6][0]) / 3 if len(others) > 6 else math.inf

    for number in range(count):
        end = max(150, number + 1 - delay)
        members, hidden = range(end - 150, end), frauds[max(number, 149)]
        scores[number] = reach(number, members, hidden)
        if number >= 149 and number % 50 == 49:
            outliers.append(sum(reach(each, members, hidden) > 1 for each in members))
    assert alerted(events) == [n for n, score in scores.items() if 1 < score < math.inf] != []
    finite = {n: math.nan if score == math.inf else score for n, score in scores.items()}
    assert scores_of(steps, "distance") == pytest.approx(finite, nan_ok=True)
    assert [event["outliers"] for event in events if event["type"] == "window"] == outliers
    assert {event["disagreements"] for event in events if event["type"] == "audit"} == {0}


@pytest.mark.parametrize("confirmed", [True, False])
def test_an_attack_that_is_confirmed_each_day_keeps_alerting(confirmed):
    records = honest_payments(55_000)
    attack = [10_000 + 8640 * day + 60 * n for day in range(5) for n in range(50)]
    for number in attack:
        records[number] = (records[number][0], f"new{number}", 499.0)
    labels = [(records[n][0] + 6 * HOUR, str(n), "fraud") for n in attack if confirmed]
    pipeline = Pipeline(config_with(labels={}), ["alert"])
    if labels:
        pipeline.label(as_labels(labels))
    caught = set(alerted(events_of([pipeline.process(as_batch(records))]))) & set(attack)
    assert len(caught) == 250 if confirmed else len(caught) < 150


def counts_of(pipeline):
    summary = pipeline.summary().labels
    return summary.matched, summary.unmatched, summary.waiting


def test_a_label_without_a_time_applies_at_once_or_waits_for_its_record():
    pipeline, batch = (
        Pipeline(config_with(labels={"horizon": "1h"}), KINDS),
        as_batch(payments(9000)),
    )
    pipeline.label(as_labels([(None, "8000", "fraud"), (None, "nobody", "fraud")]))
    pipeline.process(batch.slice(0, 1000))
    step = pipeline.label(
        as_labels([(None, name, "honest") for name in ("999", "5", "1001", "7000")])
    )
    later = events_of([step, pipeline.process(batch.slice(1000, 9000))])
    assert [e["record_id"] for e in later if e["type"] == "label"] == ["999", "1001", "8000"]
    assert counts_of(pipeline) == (3, 3, 0)
    assert learning_stats(pipeline.scopes.values())[0].early == 1


def test_the_labels_that_wait_are_bounded_and_all_counted(monkeypatch):
    monkeypatch.setattr(label_book, "MAX_WAITING", 10)
    pipeline = Pipeline(config_with(labels={}), KINDS)
    pipeline.label(as_labels([(MARCH + 9 * n + 50, str(n), "fraud") for n in range(30)]))
    assert counts_of(pipeline) == (0, 20, 10)
    pipeline.process(as_batch(payments(100)))
    assert counts_of(pipeline) == (10, 20, 0)


def test_three_rows_dated_2099_expire_no_record():
    records = payments(4000)
    records[1000:1003] = [(YEAR_2099, "c1", 10.0)] * 3
    pipeline, batch = Pipeline(config_with(labels={}), KINDS), as_batch(records)
    for start in range(0, 4000, 100):
        pipeline.process(batch.slice(start, start + 100))
    pipeline.label(as_labels([(None, "5", "fraud")]))
    assert counts_of(pipeline) == (1, 0, 0)


@pytest.mark.parametrize("is_timed", [True, False])
def test_labels_that_come_while_the_clock_is_in_2099_are_tried_again(is_timed):
    records = payments(4000)
    records[1000:1003] = [(YEAR_2099, "c1", 10.0)] * 3
    pipeline, batch = Pipeline(config_with(labels={}), KINDS), as_batch(records)

    def labels(*listed):
        return as_labels([(records[at][0] if is_timed else None, *rest) for at, *rest in listed])

    steps = [pipeline.process(batch.slice(0, 1100))]
    early = labels((1099, "5", "fraud"), (1099, "1050", "fraud"), (3500, "3000", "fraud"))
    steps += [pipeline.label(early), pipeline.process(batch.slice(1100, 3200))]
    assert counts_of(pipeline) == ((2, 0, 1) if is_timed else (3, 0, 0))
    steps += [pipeline.label(labels((3199, "1050", "honest")))]
    steps += [pipeline.process(batch.slice(3200, 4000))]
    standing = {e["record_id"]: e["standing"] for e in events_of(steps) if e["type"] == "label"}
    assert standing == {"5": "fraud", "1050": "honest", "3000": "fraud"}
    assert counts_of(pipeline) == (4, 0, 0)


@pytest.mark.parametrize("retained", [700, 2500])
def test_a_long_run_of_wrong_dates_gives_the_same_matches_under_any_cut(retained):
    records = [(t + 10**9 * (1500 <= n < 3000), *rest) for n, (t, *rest) in enumerate(RECORDS)]
    config = config_with(labels={}, state={"retain_records": retained})
    whole, cut = (
        [
            e
            for e in events_of(steps_of(config, as_batch(records), CHARGEBACKS, cuts))
            if e["type"] == "label"
        ]
        for cuts in (None, [(start, start + 500) for start in range(0, len(records), 500)])
    )
    assert whole == cut != []


@pytest.mark.parametrize(("retained", "notes"), [(100, ["about 405"]), (500, [])])
def test_retention_that_undercuts_the_horizon_is_said_with_the_value_that_would_do(retained, notes):
    config = config_with(labels={"horizon": "1h"}, state={"retain_records": retained})
    (pipeline := Pipeline(config, KINDS)).process(as_batch(payments(3000)))
    assert [note[-9:] for note in notes_on(learning_stats(pipeline.scopes.values()))] == notes
