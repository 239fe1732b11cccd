"""Each group is a stream of its own."""

import msgspec
import numpy as np
import pytest
from support import streams
from support.daemons import SETTINGS, messages, traffic
from support.exports import with_currencies
from support.product import (
    as_batch_with,
    command,
    config_with,
    payments,
    run_pipeline,
)
from support.restarts import KINDS, run_with_restarts

from streamdet.core.events import Alert
from streamdet.sinks.storm import Allowance, Rate, fold
from streamdet.storage.journal import Entry

WINDOW = {"length": 400, "slide": 100}
VISA, OTHER_VISA = "4111111111111111", "4000000000061111"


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


def test_values_past_the_cap_share_one_group_and_letter_case_makes_none(caplog):
    batch, currency = with_currencies()
    spelt = [code.lower() if number % 3 == 1 else code for number, code in enumerate(currency)]
    config = config_with(window=WINDOW | {"by": "currency", "max_groups": 2})
    events, pipeline = run_pipeline(config, as_batch_with(batch, text_currency=spelt))
    first = list(dict.fromkeys(currency))[:2]
    merged = [code if code in first else "(other)" for code in currency]
    expected, _ = run_pipeline(
        config_with(window=WINDOW | {"by": "currency"}), as_batch_with(batch, text_currency=merged)
    )
    assert [(e["record_id"], e["score"], e["group"].upper()) for e in events] == [
        (e["record_id"], e["score"], e["group"].upper()) for e in expected
    ]
    assert (pipeline.counts.accepted, len(pipeline.groups)) == (3000, 3)
    assert caplog.text.count("window.max_groups") == 1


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
        features={
            "burst": {"count": "1m", "scale": 9.0},
            "spent": {"field": "amount", "sum": "1m"},
        },
        alerts={"cooldown": "10m", "budget": "3/h"},
        rule=[{"name": "busy", "when": {"burst": {"min": 7}}}],
        lof={"neighbors": 5},
    )
    cuts = streams.cuts(rng, len(currency), 300)
    events = run_with_restarts(tmp_path, config, batch, cuts, lambda: rng.random() < 0.4)
    assert "budget" in {event.get("reason") for event in events}
    assert "cools down" in str(events)
    assert "busy" in {event.get("rule") for event in events}
    assert events == run_pipeline(config, batch, kinds=KINDS)[0]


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


def test_a_sinks_rate_holds_for_groups_whose_clocks_differ():
    body = msgspec.json.encode(Alert("a", "lof", "1", None, 1.0, "", {}, {}, {}, ""))
    entries = [Entry("alert", n % 2 * 300_000_000, None, body) for n in range(1000)]
    sent, used = fold(entries, Rate(60, 60_000_000), Allowance())
    assert (len(sent), used.storm.count) == (120, 880)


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
