"""Rules, and the features that serve them."""

from pathlib import Path

import numpy as np
import pytest
from support import streams
from support.daemons import SETTINGS
from support.product import (
    MARCH,
    alerted,
    as_batch_with,
    as_csv,
    command,
    config_with,
    iso,
    payments,
    run_pipeline,
)
from support.restarts import KINDS, run_with_restarts

from streamdet.core.errors import ConfigError

CONFIGS = Path(__file__).parents[2] / "configs"
VISA, OTHER_VISA = "4111111111111111", "4000000000061111"
FEATURES = {
    "repeats": {"count": "1h", "by": ["card", "amount", "shop"], "compare": False},
    "declines": {"count": "1h", "where": {"status": "declined"}, "compare": False},
}
RULES = [
    {"name": "paid twice", "when": {"repeats": {"min": 2}, "amount": {"min": 30}}},
    {"name": "declines", "when": {"declines": [4, 5], "shop": {"not_in": ["A", ""]}}},
    {"name": "probe", "when": {"amount": 1.5, "status": "ok"}},
]


def mixed(seed, count=1500):
    rng = np.random.default_rng(seed)
    return [
        (
            time,
            card,
            rng.choice([1.5, 20.0, 45.0]),
            rng.choice([*"abc", None]),
            rng.choice(["ok", " Declined"]),
        )
        for time, card, _ in payments(count, seed, cards=40, seconds_apart=20)
    ]


def naive_rules(records):
    for number, (time, card, amount, shop, status) in enumerate(records):
        recent = [
            each for each in records[: number + 1] if each[1] == card and each[0] > time - 3600
        ]
        repeats = sum(each[2:4] == (amount, shop) for each in recent) if shop else 1
        declines = sum(each[4] != "ok" for each in recent)
        if repeats >= 2 and amount >= 30:
            yield number, "paid twice"
        elif declines in (4, 5) and shop in ("b", "c"):
            yield number, "declines"
        elif amount == 1.5 and status == "ok":
            yield number, "probe"


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(3))
def test_rules_equal_the_oracle_under_any_cut_groups_and_restarts(tmp_path, small_pages, seed):
    rng, records = np.random.default_rng(seed), mixed(seed)
    *_, shops, statuses = zip(*records, strict=True)
    batch = as_batch_with([each[:3] for each in records], text_shop=shops, text_status=statuses)
    window = [{"length": 400}, {"warmup": 700, "by": "status"}, {"length": 200, "by": "shop"}][seed]
    config = config_with(features=FEATURES, rule=RULES, window=window, alerts={"budget": "1/d"})
    cuts = streams.cuts(rng, len(records), 200)
    events = run_with_restarts(tmp_path, config, batch, cuts, lambda: rng.random() < 0.4)
    found = [(int(event["record_id"]), event["rule"]) for event in events if "rule" in event]
    assert found == list(naive_rules(records))
    assert {name for _, name in found} == {rule["name"] for rule in RULES}
    assert events == run_pipeline(config, batch, kinds=KINDS)[0]


def test_a_rules_alert_comes_on_arrival_and_has_only_the_evidence_that_there_is():
    batch = as_batch_with([(MARCH, "c1", -500.0)] * 2, text_shop=["a"] * 2, text_status=["ok"] * 2)
    config = config_with(features=FEATURES, rule=RULES[:1])
    (alert,), _ = run_pipeline(config, batch, finish=False)
    assert {key: alert[key] for key in alert.keys() - {"id", "config", "source", "time"}} == {
        "type": "alert",
        "detector": "rule",
        "rule": "paid twice",
        "record_id": "1",
        "score": 1,
        "amount": -500,
        "summary": "paid twice: repeats is 2, amount is 500",
        "record": {"card": "c1"},
        "features": {"amount": {"value": 500}, "repeats": {"value": 2}, "declines": {"value": 0}},
    }


def test_a_rule_on_a_ratio_waits_for_the_warm_up_and_a_record_alerts_once():
    records = payments(300)
    for number, amount in [(100, 2000.0), (150, 600.0), (250, 600.0)]:
        records[number] = (records[number][0], f"new{number}", amount)
    rules = [
        {"name": "odd", "when": {"versus_card": {"min": 8}}},
        {"name": "large", "when": {"amount": {"min": 1000}}},
    ]
    events, _ = run_pipeline(config_with(rule=rules, window={"length": 200}), records)
    found = [(event["record_id"], event["rule"]) for event in events if "rule" in event]
    assert found == [("100", "large"), ("150", "odd"), ("250", "odd")]


def test_a_feature_that_is_no_coordinate_changes_no_distance():
    records = [
        (time, card, amount * (20 if n % 97 == 0 else 1))
        for n, (time, card, amount) in enumerate(payments(900))
    ]
    extra = {"spent": {"field": "amount", "sum": "1d", "compare": False}}
    plain, wider = (
        run_pipeline(config_with(features=features, lof={}, window={"length": 300}), records)[0]
        for features in ({}, extra)
    )
    assert (
        [(e["score"], e["summary"]) for e in wider]
        == [(e["score"], e["summary"]) for e in plain]
        != []
    )
    assert {event["features"]["spent"]["share"] for event in wider} == {0}


def test_rules_alone_run_in_the_daemon_match_whole_cards_and_store_none(daemon):
    settings = f"""
        [fields]
        id = "id"
        time = "time"
        entity = "card"
        [features]
        seen = {{ count = "1d", where = {{ merchant = "{VISA}" }}, compare = false }}
        [window]
        warmup = 3
        [[rule]]
        name = "stolen {VISA}"
        when = {{ card = ["4111 1111 1111 1111"], amount = {{ min = 10 }} }}
        [[rule]]
        name = "to that card"
        when = {{ seen = 1 }}
    """
    daemon.configure(settings=settings)
    text = as_csv([(MARCH, card, amount) for card in (OTHER_VISA, VISA) for amount in (5, 50)] * 2)
    daemon.append("a.csv", f"{text}8,{iso(MARCH)},a,{OTHER_VISA},1\n9,{iso(MARCH)},b,{VISA},1\n")
    assert alerted(daemon.start().until_read(10).events()) == [3, 7, 9]
    assert daemon.metrics()["alerts_total:rule"] == 3
    assert "stolen ************1111: card is" in daemon.get("/")[1]
    told = command("explain", 6, "-c", "c.toml", cwd=daemon.folder).stdout.decode()
    assert '1111" is not met, as amount is 5; "to that card" is not met' in told
    assert daemon.stop() == 0
    for path in [daemon.folder / "out.jsonl", *(daemon.folder / "state").rglob("*.*")]:
        assert VISA.encode() not in path.read_bytes()
    daemon.configure(
        settings=settings.replace(f'merchant = "{VISA}"', f'merchant = "{OTHER_VISA}"')
    )
    assert "other features" in command("run", "--check", "-c", "c.toml", cwd=daemon.folder).stderr
    daemon.configure(settings=settings.replace("where = { merchant", "where = { status"))
    assert "stored records lack" in command("relearn", "-c", "c.toml", cwd=daemon.folder).stderr


def test_a_value_that_only_a_rule_reads_cannot_hide_its_record(tmp_path):
    (tmp_path / "p.csv").write_text("id,amount,mcc\na,5,7995\nb,99999,54A1\n")
    rules = [("bets", "mcc = { min = 7990 }"), ("large", "amount = { min = 1000 }")]
    settings = "".join(f'[[rule]]\nname = "{name}"\nwhen = {{ {when} }}\n' for name, when in rules)
    (tmp_path / "c.toml").write_text(settings)
    events = command("replay", "p.csv", "-c", "c.toml", cwd=tmp_path).events
    assert [event["rule"] for event in events] == ["bets", "large"]


def test_a_rule_needs_no_feature_and_a_reload_adds_one(daemon):
    rule = '[[rule]]\nname = "large"\nwhen = { amount = { min = 100 } }\n'
    records = payments(1200)
    large = [number for number, (_, _, amount) in enumerate(records) if amount >= 100]
    header, *rows = as_csv(records).splitlines(keepends=True)
    daemon.append("a.csv", header + "".join(rows[:1000]))
    daemon.start().until_read(1000).configure(settings=SETTINGS + rule)
    daemon.reload()
    daemon.append("a.csv", "".join(rows[1000:]))
    events = [event for event in daemon.until_read(1200).events() if "rule" in event]
    assert alerted(events) == [number for number in large if number >= 1000] != []
    (daemon.folder / "d.toml").write_text('[fields]\nid = "id"\n' + rule)
    replayed = command(
        "replay", "in/a.csv", "-c", "d.toml", "--report", "r.html", cwd=daemon.folder
    )
    assert (replayed.returncode, alerted(replayed.events)) == (0, large)


def test_the_sample_configs_find_duplicates_split_payments_and_declines(tmp_path):
    def rules_met(name, text):
        (tmp_path / "p.csv").write_bytes(text.encode("cp1252"))
        result = command("replay", tmp_path / "p.csv", "-c", CONFIGS / name)
        assert result.returncode == 0, result.stderr
        return [(event["record_id"], event["rule"]) for event in result.events if "rule" in event]

    amounts = ["£7,000.10", "£7,000.1", "£4,900.00", "£300.00", "£4,650.00"]
    rows = [f'r{n},21-Jun-16,COURIERS,"{amount}"\n' for n, amount in enumerate(amounts)]
    text = "".join(["UniqueRef,TRANSACTION DATE,MERCHANT CATEGORY DESC,AMOUNT\n", *rows])
    assert rules_met("purchase-cards.toml", text + 'r5,22-Jun-16,COURIERS,"£7,000.10"\n') == [
        ("r1", "paid twice"),
        ("r4", "split to stay under the limit"),
    ]
    statuses = ["declined", "approved", "DECLINED", "declined"]
    rows = [f"r{n},{iso(MARCH + n)},c1,shop,1,,,{status}\n" for n, status in enumerate(statuses)]
    text = "".join(["id,time,card,merchant,amount,lat,lon,status\n", *rows])
    assert rules_met("card-testing.toml", text) == [("r3", "many declines")]


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"rule": [{"name": "a", "when": {}}]}, "every record would alert"),
        ({"rule": [{"name": "a"}]}, "rule.when is missing"),
        ({"rule": [RULES[2], RULES[2]]}, "two rules are named 'probe'"),
        ({"rule": [{"name": "a", "when": {"amount": "high"}}]}, "can only equal numbers"),
        ({"rule": [{"name": "a", "when": {"amount": {"mini": 1}}}]}, "did you mean 'min'"),
        ({"rule": [{"name": "a", "when": {"amount": {"min": 2, "max": 1}}}]}, "no number lies"),
        ({"features": {"odd": {"field": "amount", "where": {"a": 1}}}}, "needs a history"),
        ({"features": {"odd": {"count": "1h", "by": []}}}, "features.by"),
        ({"features": {"amount": FEATURES["declines"], "versus_card": None}}, "compare = false"),
        ({"alerts": {"budget": "50"}}, "alerts.budget cannot be '50'"),
    ],
)
def test_settings_that_make_no_sense(tables, cause):
    with pytest.raises(ConfigError, match=cause):
        config_with(**tables)
