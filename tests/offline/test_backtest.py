"""Replays that learn from their labels: scores, the summary, `tune` and `init`."""

import csv
import json
import subprocess
import sys
import tomllib

import numpy as np
import pyarrow.parquet
import pytest
from sklearn.metrics import average_precision_score
from support.labelled import CHARGEBACKS, HEADER, IS_FRAUD, RECORDS, ROWS, WITH_MODEL, label_csv
from support.product import command, iso

LATE = ("--label", "fraud", "--label-delay", "6h")


@pytest.fixture
def run(tmp_path):
    (tmp_path / "p.csv").write_text(HEADER + "".join(ROWS))
    (tmp_path / "labels.csv").write_text(label_csv(CHARGEBACKS))
    (tmp_path / "c.toml").write_text(WITH_MODEL)
    return lambda *arguments: command(*arguments, cwd=tmp_path)


def test_with_no_config_the_scores_and_the_summary_agree_with_the_alerts(run, tmp_path):
    result = run("replay", "p.csv", *LATE, "--scores", "s.parquet", "--summary", "s.json")
    table = pyarrow.parquet.read_table(tmp_path / "s.parquet").to_pydict()
    assert list(table) == [
        "record_id",
        "time",
        "amount",
        "feature_amount",
        "versus_card",
        "distance_score",
        "model_score",
        "alert",
    ]
    assert table["record_id"] == list(map(str, range(6000)))
    assert set(np.flatnonzero(table["alert"])) == {
        int(event["record_id"]) for event in result.events
    }
    by_model = {int(e["record_id"]): e["score"] for e in result.events if e["detector"] == "model"}
    assert by_model == {
        n: score for n, score in enumerate(table["model_score"]) if (score or 0) >= 0.5
    }
    assert table["model_score"][0] is None
    scores = json.loads((tmp_path / "s.json").read_text())["quality"]["detectors"]
    for name in ("distance", "model"):
        ranked = [score or 0 for score in table[f"{name}_score"]]
        assert scores[name]["average_precision"] == pytest.approx(
            average_precision_score(IS_FRAUD, ranked)
        )
    money = np.array([amount for *_, amount in RECORDS]) * IS_FRAUD
    assert scores["model"]["money_caught"] == pytest.approx(
        money[list(by_model)].sum() / money.sum()
    )
    missed = IS_FRAUD.sum() - IS_FRAUD[list(by_model)].sum()
    assert f"Missed: {missed} of {IS_FRAUD.sum()} frauds" in result.stderr


def test_each_way_to_say_when_labels_were_known_gives_the_same_alerts(run):
    expected = run("replay", "p.csv", "-c", "c.toml", *LATE).events
    assert "model" in {event["detector"] for event in expected}
    for timing in (["--label-time", "at"], ["--label-delay", "6h"]):
        assert (
            run("replay", "p.csv", "-c", "c.toml", "--labels", "labels.csv", *timing).events
            == expected
        )
    untimed = run("replay", "p.csv", "-c", "c.toml", "--labels", "labels.csv")
    assert "the model is silent" in untimed.stderr
    assert "model" not in {event["detector"] for event in untimed.events}


def test_a_file_of_labels_takes_what_fits_it_of_the_configs_settings(run, tmp_path):
    settings = WITH_MODEL.replace("[fields]", '[fields]\ntime_format = "day-first"')
    (tmp_path / "c.toml").write_text(settings + '[labels]\ntime = "at"\nverdict = "r"\n')
    for text in ("id,r\n1,1\n2,0\n3,1\n", "id,at\n1,02/03/2026\n3,03/03/2026\n"):
        (tmp_path / "labels.csv").write_text(text)
        result = run("replay", "p.csv", "-c", "c.toml", "--labels", "labels.csv")
        assert "2 records are fraud" in result.stderr


def test_tune_chooses_the_min_score_that_replay_then_keeps_to(run, tmp_path):
    (tmp_path / "c.toml").write_text(WITH_MODEL + '[alerts]\ncooldown = "1d"\n')
    result = run(
        "tune",
        "p.csv",
        "-c",
        "c.toml",
        *LATE,
        "--budget",
        8,
        "--write",
        "--out",
        "t.jsonl",
        "--report",
        "r.html",
    )
    assert result.returncode == 0, result.stderr
    trials = map(json.loads, (tmp_path / "t.jsonl").read_text().splitlines())
    (chosen,) = (each for each in trials if each["type"] == "min_score" and each["chosen"])
    assert 7.5 < chosen["all_per_day"] <= 8
    events = run("replay", "p.csv", "-c", "c.toml", *LATE).events
    assert sum(event["detector"] == "model" for event in events) == chosen["alerts"]
    days = chosen["alerts"] / chosen["per_day"]
    assert len({event["record_id"] for event in events}) == round(chosen["all_per_day"] * days)


def test_an_id_stays_text_in_the_scores(run, tmp_path):
    (tmp_path / "p.csv").write_text(HEADER + "=1+" + "".join(ROWS[:50]))
    assert run("replay", "p.csv", "--scores", "s.csv").returncode == 0
    first, *_ = csv.DictReader((tmp_path / "s.csv").read_text().splitlines())
    assert (first["record_id"], first["model_score"], first["alert"]) == ("'=1+0", "", "false")


def test_init_finds_keys_and_numbers_but_no_id_label_or_count_of_time(run, tmp_path):
    rng = np.random.default_rng(0)
    columns = {
        "id": range(6000),
        "time": [iso(time) for time, _, _ in RECORDS],
        "card": [card for _, card, _ in RECORDS],
        "amount": [amount for _, _, amount in RECORDS],
        "acceptor": rng.integers(90, size=6000),
        "via": rng.choice(["web", "app"], 6000),
        "risk": rng.random(6000),
        "lot": np.arange(6000) // 100,
        "jd": [time / 86_400 for time, _, _ in RECORDS],
        "trace": rng.permutation(6000),
        "is_fraud": IS_FRAUD,
        "pattern": 2 * IS_FRAUD,
        "gender": rng.choice(["f", "m"], 6000),
    }
    pyarrow.parquet.write_table(
        pyarrow.table(columns).take(rng.permutation(6000)), tmp_path / "p.parquet"
    )
    assert run("init", "p.parquet").returncode == 0
    model = tomllib.loads((tmp_path / "streamdet.toml").read_text())["model"]
    assert (model["keys"], model["numbers"]) == (["acceptor", "via"], ["risk"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--label-delay", "7d"], "needs labels"),
        (["--label", "fraud", "--label-delay", "soon"], "is not a duration"),
        (["--label", "fraud", "--label-time", "at"], "a column of the --labels file"),
        (["--labels", "labels.csv", "--label-time", "when"], "no column 'when'"),
        (
            ["--label", "merchant", "--label-delay", "1d", "-c", "c.toml"],
            "among the model's inputs",
        ),
        (["--scores", "s.xls"], ".parquet, .csv or .xlsx"),
        (["--scores", "labels.csv", "--labels", "labels.csv"], "already in use"),
    ],
)
def test_options_that_make_no_sense(run, arguments, cause):
    result = run("replay", "p.csv", *arguments)
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr


def test_without_the_model_lightgbm_is_not_imported(run, tmp_path):
    (tmp_path / "c.toml").write_text(WITH_MODEL.partition("[model]")[0])
    arguments = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "streamdet",
        "replay",
        "p.csv",
        "-c",
        "c.toml",
        *LATE,
    ]
    imports = subprocess.run(
        arguments, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stderr
    assert "numba" in imports
    assert "lightgbm" not in imports
