import doctest
import io
import tomllib
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import streams
from support.labelled import CHARGEBACKS, HEADER, ROWS, WITH_MODEL

import streamdet
from streamdet.api import monitor as module

CONFIG = tomllib.loads(WITH_MODEL) | {"lof": {"neighbors": 10, "min_score": 1.5}}
KINDS = ["alert", "reject", "label", "model"]
LARGE = {"features": {"amount": {"field": "pay.amount"}}, "fields": {"id": "id", "time": "time"}}
LARGE |= {"rule": [{"name": "large", "when": {"amount": {"min": 500}}}]}


@pytest.fixture(scope="module")
def history():
    frame = pd.read_csv(io.StringIO(HEADER + "".join(ROWS[:2500])), parse_dates=["time"])
    frame = frame.astype({"amount": object})
    frame.loc[[0, 700, 1701], "amount"] = ["?", None, "n/a"]
    labels = pd.DataFrame(CHARGEBACKS, columns=["at", "id", "verdict"]).astype({"at": "M8[s]"})
    return frame, streamdet.replay(
        frame, CONFIG, labels=labels, label_time="at", order="arrival", events=KINDS
    )


@pytest.mark.parametrize("seed", range(3))
def test_any_cut_gives_the_replays_events_and_scores(history, seed):
    (frame, run), rng = history, np.random.default_rng(seed)
    monitor, events = streamdet.Monitor(CONFIG, events=KINDS, scores=True), []
    for seconds, record_id, verdict in CHARGEBACKS[:200]:
        monitor.label([record_id], verdict, datetime.fromtimestamp(seconds, UTC))
    for start, end in streams.cuts(rng, len(frame), [8, 100, 2000][seed]):
        part = frame[start:end]
        events += monitor.process(part.to_dict("records") if rng.random() < 0.5 else part)
    events += monitor.finish()
    assert events == run.events
    assert {each.get("detector", each["type"]) for each in events} >= {"lof", "model", "reject"}
    assert monitor.scores.equals(run.scores)


def test_a_label_applies_now_and_its_event_comes_with_the_next_call(tmp_path):
    (tmp_path / "c.toml").write_text(WITH_MODEL + '[[sink]]\ntype = "file"\npath = "a.jsonl"\n')
    monitor = streamdet.Monitor(tmp_path / "c.toml")
    monitor.process(pl.read_csv(io.StringIO(HEADER + "".join(ROWS[:50]))))
    with pytest.raises(ValueError, match="'maybe' is no verdict"):
        monitor.label([6, 7], ["fraud", "maybe"])
    with pytest.raises(TypeError, match="apart"):
        monitor.label({"6": "honest"})
    monitor.label(np.array([7, 8]), [True, False])
    monitor.label("9")
    verdicts = [(each["record_id"], each["verdict"]) for each in monitor.process([])]
    assert verdicts == [("7", "fraud"), ("8", "honest"), ("9", "fraud")]
    assert (monitor.finish(), monitor.finish()) == ([], [])
    with pytest.raises(streamdet.StreamdetError, match="has finished"):
        monitor.process([])
    assert [path.name for path in tmp_path.iterdir()] == ["c.toml"]


def test_dicts_may_be_nested_or_broken_and_a_refused_call_takes_no_row():
    monitor, good = (
        streamdet.Monitor(LARGE),
        {"id": "a", "time": "13/02/2026", "pay": {"amount": 900}},
    )
    with pytest.raises(streamdet.ConfigError, match="more than one way"):
        monitor.process([good | {"time": "01/02/2026"}])
    with pytest.raises(streamdet.ConfigError, match=r"no column 'pay\.amount'"):
        monitor.process(pd.DataFrame({"id": [1], "time": [1]}))
    with pytest.raises(streamdet.ConfigError, match=r"need \[labels\]"):
        monitor.label(["a"])
    events = monitor.process([good | {"pay": 5}, None, good]) + monitor.process(
        {"id": "b", "tags": ["x"]}
    )
    assert [(each["type"], each["source"]["row"]) for each in events] == [
        ("reject", 1),
        ("reject", 2),
        ("alert", 3),
        ("reject", 4),
    ]
    assert doctest.testmod(module) == (0, 3)


def test_a_values_company_in_a_call_does_not_change_it():
    noon = datetime(2026, 1, 1, 12)
    pairs = [
        (date(2026, 1, 1), 900),
        (noon, np.float32(900.1)),
        (5, 900),
        (noon, True),
        (noon, 900.5),
    ]
    rows = [{"id": "a", "time": time, "pay": {"amount": amount}} for time, amount in pairs]
    together, apart = streamdet.Monitor(LARGE).process(rows), streamdet.Monitor(LARGE)
    assert together == [event for row in rows for event in apart.process([row])]
    assert [each.get("amount") for each in together] == [900, 900.1, None, None, 900.5]
