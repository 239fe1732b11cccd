"""Attacks and accidents that must leave the default settings neither blind nor flooded."""

import numpy as np
import pytest
from support.daemons import SETTINGS, messages, traffic
from support.product import (
    MARCH,
    alerted,
    as_batch_with,
    config_with,
    honest_payments,
    run_pipeline,
)

from streamdet.pipeline import ranges


def with_amounts(records, amounts):
    """`amounts` are by record number."""
    return [(time, card, amounts.get(n, amount)) for n, (time, card, amount) in enumerate(records)]


def alerted_in(records, numbers, **tables):
    return set(alerted(run_pipeline(config_with(**tables), records)[0])) & set(numbers)


@pytest.mark.parametrize(("attacks", "low", "high"), [(400, 1000, 50_000), (900, 300, 1e7)])
def test_an_attack_on_the_warm_up_does_not_hide_later_fraud(attacks, low, high):
    rng = np.random.default_rng(attacks)
    places = rng.choice(10_000, attacks, replace=False)
    amounts = dict(zip(places, rng.uniform(low, high, attacks), strict=True))
    frauds = {25_000 + 200 * n: 400.0 + 10 * n for n in range(20)}
    scale = 1 if attacks == 400 else 3  # a wider attack leaves a wider radius
    frauds = {number: amount * scale for number, amount in frauds.items()}
    assert len(alerted_in(with_amounts(honest_payments(30_000), amounts | frauds), frauds)) >= 19


@pytest.mark.parametrize(("factor", "at"), [(100, 40_000), (0.01, 40_000), (7.5, 33_333)])
def test_a_change_of_unit_is_mended(factor, at):
    frauds = dict.fromkeys(range(56000, 100000, 4000), 700.0)
    plain = with_amounts(honest_payments(100_000), frauds)
    changed = [*plain[:at], *((time, card, amount * factor) for time, card, amount in plain[at:])]
    config = config_with(lof={})
    events, pipeline = run_pipeline(config, changed, kinds=("alert", "drift"))
    (mend,) = (event for event in events if "factor" in event)
    assert (mend["feature"], mend["factor"]) == ("amount", pytest.approx(factor, rel=0.1))
    assert len(alerted(events)) <= 4500
    after, before = (
        {number for number in alerted(some) if number >= at + 15_000}
        for some in (events, run_pipeline(config, plain)[0])
    )
    assert after >= frauds.keys()
    assert len(after) <= 1.5 * len(before) + 10
    assert pipeline.summary().mends == 1


def test_a_new_unit_that_comes_with_all_new_cards_is_mended_too():
    records = honest_payments(30_000)
    records[15_000:] = [
        (time, f"new {card}", amount * 100) for time, card, amount in records[15_000:]
    ]
    assert len(alerted_in(records, range(21_000, 30_000))) < 90


@pytest.mark.parametrize(
    ("share", "length", "uses", "amount"),
    [(0.7, 5000, 1, 1.0), (0.95, 20_000, 5, 1.0), (1, 9000, 3, 900.0)],
)
def test_a_flood_from_new_cards_changes_nothing_for_honest_ones(share, length, uses, amount):
    rng, records = np.random.default_rng(0), honest_payments(50_000)
    flood = [n for n in range(20_000, 20_000 + length) if rng.random() < share]
    for place, number in enumerate(flood):
        records[number] = (records[number][0], f"new{place // uses}", amount)
    events, pipeline = run_pipeline(config_with(), records)
    assert pipeline.summary().mends == 0
    later = range(20_000 + length + 10_000, 50_000)
    assert sum(number in later for number in alerted(events)) <= 0.005 * len(later)


@pytest.mark.parametrize("spelt", ["ISK", "eur"])
def test_a_huge_payment_in_a_rare_currency_alerts_on_arrival_and_once(spelt):
    records = with_amounts(honest_payments(500, seconds_apart=43_200), {70: 950_000.0})
    codes = [spelt if number == 70 else spelt.upper() for number in range(500)]
    batch, config = (
        as_batch_with(records, text_currency=codes),
        config_with(window={"by": "currency"}),
    )
    assert alerted(run_pipeline(config, batch, [(0, 71)], finish=False)[0]) == [70]
    assert alerted(run_pipeline(config, batch)[0]).count(70) == 1


def test_a_real_currency_after_1000_junk_ones_is_judged():
    records = with_amounts(honest_payments(3000), {2500: 9000.0})
    codes = [f"junk{number}" if number < 1000 else "USD" for number in range(3000)]
    config = config_with(window={"by": "currency"})
    events, pipeline = run_pipeline(config, as_batch_with(records, text_currency=codes))
    assert [event["group"] for event in events if event["record_id"] == "2500"] == ["(other)"]
    assert pipeline.counts.accepted == 3000


def test_a_fast_attack_cannot_vouch_for_itself():
    records = [
        (MARCH + n // 100, card, amount)
        for n, (_, card, amount) in enumerate(honest_payments(60_000))
    ]
    attack = range(20_000, 60_000, 20)
    for number in attack:
        records[number] = (records[number][0], f"new{number}", 5000.0)
    assert alerted_in(records, attack) == set(attack)


@pytest.mark.parametrize(("delay", "said"), [("1d", 1), (900, 1), (700, 0)])
def test_reaching_the_most_that_may_wait_is_said_once(monkeypatch, caplog, delay, said):
    monkeypatch.setattr(ranges, "MAX_WAITING", 700)
    config = config_with(window={"length": 200}, distance={"delay": delay})
    run_pipeline(config, honest_payments(3000), [(0, 1000), (1000, 3000)])
    assert caplog.text.count("700 records wait") == said


@pytest.mark.parametrize("charge", [100_000.0, 1e12])
def test_one_huge_charge_leaves_its_cards_later_payments_alone(charge):
    records = with_amounts(honest_payments(40_000), {12_000: charge})
    later = [n for n in range(12_001, 40_000) if records[n][1] == records[12_000][1]]
    assert len(later) > 30
    assert len(alerted_in(records, later)) <= 1


def test_impossible_travel_across_currencies_alerts():
    records = honest_payments(6000)
    records[5060] = (records[5000][0] + 600, records[5000][1], 30.0)
    places = np.tile([48.86, 2.35], (6000, 1))
    places[5060] = 40.71, -74.01
    codes = ["USD" if number % 20 == 0 and number != 5000 else "EUR" for number in range(6000)]
    batch = as_batch_with(
        records, text_currency=codes, number_lat=places[:, 0], number_lon=places[:, 1]
    )
    config = config_with(
        window={"by": "currency"}, features={"speed": {"speed": ["lat", "lon"], "scale": 700.0}}
    )
    events, _ = run_pipeline(config, batch, [(0, 5061)], finish=False)
    assert (events[-1]["record_id"], events[-1]["group"]) == ("5060", "USD")
    assert events[-1]["features"]["speed"]["value"] > 30_000


@pytest.mark.parametrize(("misdated", "seconds_apart"), [(1, 10), (40, 10), (1, 300)])
def test_first_rows_dated_1970_do_not_shorten_the_warm_up(misdated, seconds_apart):
    records = honest_payments(11_000, seconds_apart=seconds_apart)
    plain, spoilt = (
        run_pipeline(config_with(), some)[1].groups[""].warmed_with
        for some in (records, [(0, "c1", 30.0)] * misdated + records)
    )
    assert spoilt == min(plain + misdated, 10_000)


def test_the_warm_ups_progress_is_that_of_the_group_that_is_least_far(daemon):
    daemon.configure(settings=SETTINGS.replace("[window]", '[window]\nby = "merchant"'))
    lines = messages(traffic(1700))
    lines[:100] = [line.replace(b"shop", b"a") for line in lines[:100]]
    lines[100:600] = [line.replace(b"shop", b"b") for line in lines[100:600]]
    daemon.append("a.jsonl", b"\n".join(lines) + b"\n")
    assert daemon.start().until_read(1700).metrics()["warmup_progress_ratio"] == 0.1
