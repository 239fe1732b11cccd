"""Groups, the filter, repeated ids, cooldowns, mutes and masking."""

import base64
import json
import signal

import msgspec
import numpy as np
import pytest
import streams
from daemons import SETTINGS, messages, traffic
from support import (
    MARCH,
    YEAR_2099,
    alerted,
    as_batch_with,
    command,
    config_with,
    payments,
    run_pipeline,
)
from test_recovery import KINDS, run_with_restarts, small_pages  # noqa: F401

from streamdet.core.events import Alert
from streamdet.core.masking import mask_cards
from streamdet.sinks.storm import Allowance, Rate, fold
from streamdet.storage.journal import Entry

WINDOW = {"length": 400, "slide": 100}
VISA, OTHER_VISA = "4111111111111111", "4000000000061111"


def with_currencies(count=3000):
    currency = np.random.default_rng(0).choice(
        ["EUR", "JPY", "", "CHF"], count, p=[0.6, 0.3, 0.09, 0.01]
    )
    records = [
        (time, card, amount * (100 if code == "JPY" else 1))
        for (time, card, amount), code in zip(traffic(count), currency, strict=True)
    ]
    return as_batch_with(records, text_currency=currency), currency


def test_each_group_is_a_stream_of_its_own_under_any_cut():
    batch, currency = with_currencies()
    config = config_with(window=WINDOW | {"by": "currency"}, lof={"neighbors": 5})
    events, pipeline = run_pipeline(config, batch, kinds=KINDS)
    cuts = list(streams.cuts(np.random.default_rng(1), len(batch), 200))
    assert events == run_pipeline(config, batch, cuts, KINDS)[0]

    def bare(some):
        return [{k: v for k, v in e.items() if k not in ("group", "config", "id")} for e in some]

    for code in set(currency):
        own = batch.take(np.flatnonzero(currency == code))
        alone, _ = run_pipeline(config_with(window=WINDOW, lof={"neighbors": 5}), own, kinds=KINDS)
        assert bare(event for event in events if event["group"] == code) == bare(alone) != []
        assert pipeline.summary().groups[code].accepted == len(own)


def test_a_group_past_the_cap_is_rejected():
    batch, currency = with_currencies()
    events, pipeline = run_pipeline(config_with(window={"by": "currency", "max_groups": 3}), batch)
    rejects = [event for event in events if event["type"] == "reject"]
    assert [each["source"]["row"] for each in rejects] == np.flatnonzero(currency == "CHF").tolist()
    assert "window.max_groups" in rejects[0]["reason"]
    assert pipeline.counts.accepted + pipeline.counts.rejected == pipeline.counts.read == 3000


@pytest.mark.parametrize(
    ("rules", "keeps"),
    [
        ({"currency": "eur "}, lambda code, amount: code == "EUR"),
        ({"currency": ["EUR", ""]}, lambda code, amount: code in ("EUR", "")),
        ({"currency": {"not_in": ["JPY"]}}, lambda code, amount: code != "JPY"),
        ({"amount": {"min": 20, "max": 3000}}, lambda code, amount: 20 <= amount <= 3000),
    ],
)
def test_filtered_records_might_as_well_not_have_come(rules, keeps):
    batch, currency = with_currencies()
    kept = np.flatnonzero(list(map(keeps, currency, batch.numbers("amount"), strict=False)))
    events, pipeline = run_pipeline(config_with(window=WINDOW, filter=rules), batch)
    assert alerted(events) == alerted(run_pipeline(config_with(window=WINDOW), batch.take(kept))[0])
    assert (pipeline.counts.accepted, pipeline.counts.filtered) == (len(kept), 3000 - len(kept))


@pytest.mark.kernels
def test_an_id_is_a_repeat_while_it_is_among_the_last():
    ids = [str(n) if n else "" for n in np.random.default_rng(0).integers(300, size=2000)]
    batch, kept = as_batch_with(traffic(2000), text_id=ids), []
    for row, each in enumerate(ids):
        if not each or each not in [ids[old] for old in kept if ids[old]][-100:]:
            kept.append(row)
    events, pipeline = run_pipeline(config_with(window=WINDOW, dedupe={"last": 100}), batch)
    assert alerted(events) == alerted(run_pipeline(config_with(window=WINDOW), batch.take(kept))[0])
    assert pipeline.counts.duplicate == 2000 - len(kept)
    assert run_pipeline(config_with(window=WINDOW), batch)[1].counts.duplicate == 0


def test_a_cooldown_is_per_entity_and_detector():
    records, settings = traffic(6000, cards=12), {"window": WINDOW, "lof": {"neighbors": 5}}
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


@pytest.mark.usefixtures("small_pages")
@pytest.mark.parametrize("seed", range(3))
def test_all_of_it_survives_restarts(tmp_path, seed):
    rng, (batch, currency) = np.random.default_rng(seed), with_currencies(5000)
    ids = (np.arange(5000) - rng.integers(900, size=5000) * (rng.random(5000) < 0.1)).astype(str)
    batch = as_batch_with(batch, text_id=ids, text_card=rng.choice([VISA, OTHER_VISA, "c"], 5000))
    config = config_with(
        window=WINDOW | {"by": "currency"},
        filter={"currency": {"not_in": [""]}},
        dedupe={"last": 500},
        alerts={"cooldown": "1h"},
        lof={"neighbors": 5},
    )
    cuts = streams.cuts(rng, len(currency), 300)
    events = run_with_restarts(tmp_path, config, batch, cuts, lambda: rng.random() < 0.4)
    assert "suppressed" in {event["type"] for event in events}
    assert events == run_pipeline(config, batch, kinds=KINDS)[0]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (f"paid by {VISA}.", "paid by ************1111."),
        ("4111 1111 1111 1111 12/29", "************1111 12/29"),
        ("2025 4539 7788 6501 3653", "2025 ************3653"),
        ("19.03.4539778865013653", "19.03.************3653"),
        ("4539\xa07788\xa06501\xa03653", "************3653"),
        ("x0004539778865013653", "x************3653"),
        ("3782-822463-10005", "************0005"),
        ("3782 822463 10005 12", "************0005 12"),
        *(
            (same, same)
            for same in ["4111111111111112", f"0.{VISA}", "1767225600000", f"99{VISA}99"]
        ),
    ],
)
def test_masking_in_text(text, shown):
    assert mask_cards(text) == shown


def test_no_card_number_leaves_the_daemon_or_reaches_its_disk(daemon):
    numbers = [VISA, OTHER_VISA, "5500 0000 0000 0004", "4111111111111112"]
    records = [(time, numbers[n % 4], amount) for n, (time, _, amount) in enumerate(traffic(9000))]
    lines = [line.replace(b"shop", f"ref {VISA}".encode()) for line in messages(records)]
    lines.insert(5, json.dumps({"id": "x", "time": "2026-03-01", "amount": VISA + "?"}).encode())
    sink = (
        '[[sink]]\ntype = "file"\npath = "out.jsonl"\nevents = ["alert", "reject", "dead_letter"]\n'
    )
    daemon.configure(sinks=sink)
    daemon.append("a.jsonl", b"\n".join(lines[:5001]) + b"\n")
    daemon.start().until_read(5001).stop()
    daemon.append("a.jsonl", b"\n".join(lines[5001:]) + b"\n")
    daemon.start().until_read(9001).stop()

    events = daemon.events()
    written = [
        path.read_bytes()
        for path in daemon.folder.rglob("*")
        if path.is_file() and path.parent.name != "in"
    ]
    written += [base64.b64decode(event["message"]) for event in events if "message" in event]
    assert not [number for number in numbers for data in written if number.encode() in data]
    alerts = [event for event in events if event["type"] == "alert"]
    assert alerts[0]["record"]["merchant"] == "ref ************1111"

    daemon.configure(settings=SETTINGS.replace("[fields]", "[fields]\nmask = false"))
    options = ["-c", "c.toml", "--events", "alert", "--order", "arrival"]
    bare = command("replay", "in/a.jsonl", *options, cwd=daemon.folder).events
    assert {alert["record"]["card"] for alert in bare} == set(numbers)
    assert [alert["features"] for alert in alerts] == [alert["features"] for alert in bare]

    (daemon.folder / "state" / "key").write_text("another")
    assert "is not the key" in command("run", "-c", "c.toml", cwd=daemon.folder).stderr


def test_metrics_are_split_only_for_listed_groups(daemon):
    settings = SETTINGS.replace("[window]", '[window]\nby = "merchant"')
    daemon.configure(settings=settings + '[metrics]\ngroups = ["shop", "absent"]\n')
    lines = messages(traffic(2000))
    lines[::4] = [line.replace(b"shop", b"private") for line in lines[::4]]
    daemon.append("a.jsonl", b"\n".join(lines) + b"\n")
    metrics = daemon.start().until_read(2000).metrics()
    assert (metrics["group_records_total:shop"], metrics["group_records_total:absent"]) == (1500, 0)
    assert metrics["groups:judging"] == metrics["groups:warming"] == 1
    assert "private" not in daemon.get("/metrics")[1] + daemon.get("/readyz")[1]
    daemon.stop()
    relearnt = command("relearn", "-c", "c.toml", cwd=daemon.folder).stdout.decode()
    assert "'shop': learnt from 1,000" in relearnt
    assert "'private': the warm-up has not ended" in relearnt


def test_records_past_the_cap_on_groups_count_as_a_run_of_rejects():
    batch = as_batch_with(traffic(30), text_currency=["EUR"] * 10 + ["JPY"] * 20)
    config = config_with(window={"by": "currency", "max_groups": 1})
    assert run_pipeline(config, batch, [(0, 15), (15, 30)])[1].rejects_in_a_row == 20


def test_a_sinks_rate_holds_for_groups_whose_clocks_differ():
    body = msgspec.json.encode(Alert("a", "lof", "1", None, 1.0, "", {}, {}, [], {}, ""))
    entries = [Entry("alert", n % 2 * 300_000_000, None, body) for n in range(1000)]
    sent, used = fold(entries, Rate(60, 60_000_000), Allowance())
    assert (len(sent), used.storm.count) == (120, 880)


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


def test_blank_lines_stall_nothing_and_new_cards_leave_the_daemon_level(daemon):
    daemon.configure(settings=SETTINGS + "[history]\nmax_entities = 1500\n")
    records = [(time, f"new{n}", amount) for n, (time, _, amount) in enumerate(payments(150_000))]
    lines = [line + b"\n" for line in messages(records)]
    daemon.append("a.jsonl", b"\n" * (9 << 20) + b"".join(lines[:75_000]))
    before = daemon.start().until_read(75_000).metrics()
    daemon.append("a.jsonl", b"".join(lines[75_000:]))
    after = daemon.until_read(150_000).metrics()
    assert before.keys() == after.keys()
    assert before["entities"] == after["entities"] == 1500
    assert after["process_open_fds"] <= before["process_open_fds"] + 4
    assert after["process_resident_memory_bytes"] < 1.25 * before["process_resident_memory_bytes"]
