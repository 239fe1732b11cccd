import logging
import re

import numpy as np
import pytest
from oracles import naive_outliers, naive_pipeline
from support import streams
from support.exports import unruly_payments
from support.product import MARCH, YEAR_2099, alerted, as_batch, config_with, payments, run_pipeline
from support.restarts import run_with_restarts

from streamdet.pipeline import ranges
from streamdet.pipeline.pipeline import Pipeline

BOTH = ("alert", "window")


def essentials(event):
    if event["type"] == "drift":
        return "mend", pytest.approx(event["factor"], rel=1e-12)
    if event["type"] == "window":
        cells = {colour: count for colour, count in event["cells"].items() if count}
        entered, left = ([int(record) for record in event[key]] for key in ("entered", "left"))
        return "window", event["records"], event["size"], entered, left, cells
    counts = re.search(r"(\d+) similar records? of (\d+), (\d+) needed", event["summary"]).groups()
    nearest = [int(other["record_id"]) for other in event["nearest"]]
    score = pytest.approx(event["score"], rel=1e-12)
    return "alert", int(event["record_id"]), score, nearest, tuple(map(int, counts))


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(16))
def test_events_equal_the_naive_pipeline(tmp_path, small_pages, monkeypatch, seed):
    monkeypatch.setattr(ranges, "MAX_WAITING", 500)
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    def span(value):
        return (None, int(value[:-1])) if isinstance(value, str) else (value, None)

    length, slide, delay = pick(250, "200s"), pick(70, 400, "90s", "900s"), pick(0, 40, 900, "60s")
    warmup, radius, most_cards = pick(None, None, 100, 330), pick(None, 0.7), pick(1, 25, 1000)
    rule = pick({"min_neighbors": 2}, {"min_neighbors": 4, "fraction": 0.97})
    least, most = pick(3, 60), pick(220, 300)
    config = config_with(
        window={
            "length": length,
            "slide": slide,
            "warmup": warmup,
            "min_records": least,
            "max_records": most,
        },
        distance={"fraction": None, **rule, "delay": delay, "radius": radius},
        history={"max_entities": most_cards},
        audit={"every": 700},
    )
    change, factor = pick(800, 1000, 1300), pick(100, 0.01, 4) if seed % 2 else 1
    records = unruly_payments(rng, 3600 if seed % 2 else 2400)
    records[change:] = [(time, card, amount * factor) for time, card, amount in records[change:]]
    cuts, restarts = streams.cuts(rng, len(records), 500), lambda: rng.random() < seed % 3 / 4
    events = run_with_restarts(tmp_path, config, records, cuts, restarts)
    assert {event["disagreements"] for event in events if event["type"] == "audit"} == {0}
    events = [event for event in events if event["type"] in BOTH or "factor" in event]
    assert sum("factor" in event for event in events) == seed % 2

    size, duration = span(length)
    window = naive_outliers.Window(size or most, duration, least, *span(delay))
    window.most_waiting = 500
    expected = naive_pipeline.run(
        records,
        window,
        rule=rule,
        slide=max(filter(None, span(slide))),
        slide_is_time=isinstance(slide, str),
        max_jump=duration or 86_400,
        warmup=warmup,
        radius=radius,
        most_cards=most_cards,
    )
    assert len(alerted(events)) > 10
    assert [essentials(event) for event in events] == expected


@pytest.mark.parametrize("window", [{"length": 300, "slide": 1}, {"length": "5m", "slide": "1m"}])
def test_batches_of_1_7_and_1000_give_the_same_events(window):
    records = unruly_payments(np.random.default_rng(0), 1500)
    config = config_with(window=window | {"warmup": 200}, distance={"delay": "1m"})
    one, seven, thousand = (
        run_pipeline(
            config, records, [(n, min(n + size, 1500)) for n in range(0, 1500, size)], BOTH
        )[0]
        for size in (1, 7, 1000)
    )
    assert one == seven == thousand
    alerts = [event for event in one if event["type"] == "alert"]
    assert alerts
    assert alerts == run_pipeline(config, records)[0]


def test_an_alert_explains_itself():
    records = [(MARCH + n, "a", 40.0 + n % 5) for n in range(100)] + [(MARCH + 100, "b", -4200.0)]
    config = config_with(
        features={"amount": {"field": "amount", "abs": True, "scale": 2.0}, "versus_card": None},
        window={"warmup": 100},
        distance={"radius": 1.0},
    )
    (alert,), _ = run_pipeline(config, records)
    assert re.fullmatch("[0-9a-f]{16}", alert.pop("id"))
    assert re.fullmatch("[0-9a-f]{8}", alert.pop("config"))
    assert alert == {
        "type": "alert",
        "detector": "distance",
        "record_id": "100",
        "time": "2026-03-01T00:01:40Z",
        "score": 2078.0,
        "amount": -4200.0,
        "summary": "amount -4,200.00 is 100x the usual 42.00; 0 similar records of 100, 5 needed",
        "record": {"card": "b"},
        "features": {"amount": {"value": 4200.0, "typical": 42.0, "share": 1.0}},
        "nearest": [{"record_id": str(number), "distance": 2078.0} for number in (99, 94, 89)],
        "source": {"file": "test", "row": 100},
    }


def test_an_alerts_id_follows_its_record():
    def last_id(amount):
        events, _ = run_pipeline(config_with(), [*payments(200), (MARCH + 9999, "c1", amount)])
        return next(event["id"] for event in events if event["record_id"] == "200")

    assert last_id(9000.0) == last_id(9000.0) != last_id(9001.0)


def alerted_after_warm_up(events):
    return [number for number in alerted(events) if number >= 10_000]


def with_charges(records, at, charges):
    """The records, with more (card, amount) at the time of record `at`."""
    return [*records[:at], *((records[at][0], *charge) for charge in charges), *records[at:]]


def test_an_outlier_that_stays_for_100_slides_alerts_once():
    config = config_with(window={"length": 2000, "slide": 10}, distance={"delay": 0})
    records = with_charges(payments(4500), 2200, [("c1", 5000.0)])
    events, _ = run_pipeline(config, records, kinds=BOTH)
    assert alerted(events).count(2200) == 1
    slides = [event for event in events if event["type"] == "window"]
    assert [slide["records"] for slide in slides if "2200" in slide["entered"]] == [2210]
    assert [slide["records"] for slide in slides if "2200" in slide["left"]] == [4210]


def test_a_large_charge_on_a_new_card_alerts():
    events, _ = run_pipeline(
        config_with(), with_charges(payments(12_000), 11_000, [("new", 9000.0)])
    )
    assert alerted_after_warm_up(events) == [11_000]


def test_500_like_charges_on_new_cards_all_alert():
    records = payments(25_000)
    for number in range(20_000, 22_000, 4):  # five hours
        records[number] = (records[number][0], f"new{number}", 900.0 + number % 7)
    assert alerted_after_warm_up(run_pipeline(config_with(), records)[0]) == list(
        range(20_000, 22_000, 4)
    )


def test_a_billion_in_the_warm_up_and_refunds_change_no_other_alert():
    records = payments(30_000)
    for number in range(12_000, 30_000, 1500):
        records[number] = (*records[number][:2], records[number][2] * 15)
    expected = alerted(run_pipeline(config_with(), records)[0])
    assert len(expected) == 12
    records[50] = (records[50][0], "other", 1e9)
    for number in range(7, 30_000, 100):
        records[number] = (*records[number][:2], -records[number][2])
    assert alerted(run_pipeline(config_with(), records)[0]) == [50, *expected]


@pytest.mark.parametrize(
    "usual", [[9.99], [0.0], [0.0] * 9 + [25.0], [1e-320, 0.0], [1.7e308, -1.7e308, 1.0]]
)
@pytest.mark.parametrize("odd", [5000.0, 1.7e308])
def test_flat_and_extreme_columns_give_finite_scales_and_scores(usual, odd):
    records = [(MARCH + n, f"c{n % 7}", usual[n % len(usual)]) for n in range(600)]
    events, pipeline = run_pipeline(
        config_with(window={"warmup": 400}), [*records, (MARCH + 600, "c1", odd)], kinds=BOTH
    )
    assert all(0 < scale < np.inf for scale in pipeline.summary().scales.values())
    assert 600 in alerted(events) or max(usual) > 1e308
    assert all(1 < event["score"] <= 1e308 for event in events if event["type"] == "alert")


def test_a_lone_outlier_in_a_short_flat_file_alerts():
    records = [(MARCH + n, "a", 5000.0 if n == 20 else 9.99) for n in range(30)]
    assert alerted(run_pipeline(config_with(), records)[0]) == [20]


@pytest.mark.parametrize("count", [0, 1, 10, 12])
def test_a_few_identical_records_raise_nothing(count):
    pipeline = Pipeline(config_with(distance={"min_neighbors": 10}), ("alert",))
    assert pipeline.process(as_batch([(MARCH, "a", 5.0)] * 12).slice(0, count)).events == []
    assert not any(group.window for group in pipeline.groups.values())
    assert pipeline.finish().events == []


def test_a_window_too_small_for_m_raises_nothing_and_says_why(caplog):
    events, pipeline = run_pipeline(config_with(), [(MARCH, "a", 10.0**n) for n in range(5)])
    assert events == []
    assert pipeline.summary().unjudged == 5
    assert "it holds 5, and a record needs 5 others" in caplog.text


def test_the_warm_up_ends_once_1000_records_span_a_week(caplog):
    caplog.set_level(logging.INFO)
    for seconds_apart, count in [(3600, "1,000"), (300, "2,017"), (30, "10,000")]:
        run_pipeline(config_with(), payments(11_000, seconds_apart=seconds_apart))
        assert f"warm-up ended after {count} records" in caplog.text


def test_reaching_max_records_is_reported(caplog):
    config = config_with(
        window={"length": "1d", "max_records": 500, "warmup": 100}, distance={"delay": 0}
    )
    assert run_pipeline(config, payments(2000))[1].summary().window_capped
    assert caplog.text.count("window.max_records") == 1


def sliding_by_the_hour(records):
    config = config_with(
        window={"length": "2h", "slide": "1h", "min_records": 100, "warmup": 500},
        distance={"delay": 0},
    )
    events, pipeline = run_pipeline(config, records, kinds=BOTH)
    return alerted(events), [event for event in events if event["type"] == "window"], pipeline


def dated(records, numbers, seconds):
    return [(seconds, *row[1:]) if n in numbers else row for n, row in enumerate(records)]


def test_one_row_dated_2099_and_one_an_hour_late_change_nothing():
    records = with_charges(payments(5000), 3000, [("c1", 7000.0)])
    alerts, slides, _ = sliding_by_the_hour(records)
    changed = dated(dated(records, [1010], YEAR_2099), [3000], records[3000][0] - 3600)
    alerts_after, slides_after, pipeline = sliding_by_the_hour(changed)
    assert 3000 in alerts
    assert (alerts_after, slides_after) == (alerts, slides)
    assert (pipeline.summary().ahead, pipeline.summary().late) == (1, 1)


@pytest.mark.parametrize("wrong", [[0], [1010, 1011, 1012]])
def test_stream_time_comes_back_from_2099(wrong, caplog):
    records = payments(5000)
    _, slides, pipeline = sliding_by_the_hour(dated(records, wrong, YEAR_2099))
    assert "stream time went back from 2099-01-01T00:00:00Z to 2026-03-01" in caplog.text
    assert pipeline.summary().clock_returns == 1
    assert slides[-4:] == sliding_by_the_hour(records)[1][-4:]
