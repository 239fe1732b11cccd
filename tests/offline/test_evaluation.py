"""Scoring a run against labels."""

import json
import re

import numpy as np
import pytest
from support.daemons import SETTINGS
from support.exports import FRAUDS, RECORDS
from support.product import as_csv, payments


@pytest.mark.parametrize("labels", [("--label", "FRAUD"), ("--labels", "ids.csv")])
def test_labels_score_a_run_beside_an_amount_limit(export, tmp_path, labels):
    (tmp_path / "ids.csv").write_text("why;ID\n" + "".join(f"x;{n}\n" for n in [5, *FRAUDS]))
    result = export("replay", "p.csv", *labels, "--summary", "s.json")
    assert result.events == export("replay", "p.csv").events
    flagged = {int(e["record_id"]) for e in result.events if e["detector"] == "distance"}
    largest = np.argsort([-amount for _, _, amount in RECORDS])[: len(flagged)]
    caught, limited = (len({5, *FRAUDS} & set(some)) for some in (flagged, largest))
    score = json.loads((tmp_path / "s.json").read_text())["quality"]["detectors"]["distance"]
    assert min(score.pop("average_precision"), score.pop("money_caught")) > 0.9
    assert score == {
        "caught": caught,
        "alerts": len(flagged),
        "per_day": pytest.approx(len(flagged) / (2999 * 9 / 86_400)),
        "precision": caught / len(flagged),
        "recall": caught / (len(FRAUDS) + 1),
        "limit": RECORDS[largest[-1]][2],
        "limit_precision": limited / len(flagged),
        "limit_recall": limited / (len(FRAUDS) + 1),
    }
    assert re.search(rf"distance +{len(flagged)} ", result.stderr)


def test_a_file_of_ids_may_have_labels_but_must_have_a_match(export, tmp_path):
    (tmp_path / "ids.csv").write_text(
        "id,is_fraud\n" + "".join(f"{n},{int(n == 96)}\n" for n in range(99))
    )
    assert "1 records are fraud" in export("replay", "p.csv", "--labels", "ids.csv").stderr
    (tmp_path / "ids.csv").write_text("5\n96\n")
    assert "2 records are fraud" in export("replay", "p.csv", "--labels", "ids.csv").stderr
    (tmp_path / "ids.csv").write_text("nobody\n")
    assert "none of the ids" in export("replay", "p.csv", "--labels", "ids.csv").stderr


def test_only_confirmed_cases_are_fraud(export, tmp_path):
    words = ["confirmed", "dismissed", "dismissed", "dismissed"]
    (tmp_path / "ids.csv").write_text(
        "id,status\n" + "".join(f"{n},{word}\n" for n, word in enumerate(words))
    )
    assert "1 records are fraud" in export("replay", "p.csv", "--labels", "ids.csv").stderr


def test_an_amount_limit_takes_ties_whole(export, tmp_path):
    records = payments(3000)
    for number in range(1000, 3000, 50):
        records[number] = (records[number][0], f"new{number}", 499.0)
    (tmp_path / "p.csv").write_text(as_csv(records))
    (tmp_path / "ids.csv").write_text("".join(f"{number}\n" for number in range(1000, 3000, 50)))
    (tmp_path / "c.toml").write_text(SETTINGS.replace('"1d"', "0"))
    export("replay", "p.csv", "-c", "c.toml", "--labels", "ids.csv", "--summary", "s.json")
    score = json.loads((tmp_path / "s.json").read_text())["quality"]["detectors"]["distance"]
    assert 0 < score["recall"] < 0.5
    assert (score["limit"], score["limit_precision"], score["limit_recall"]) == (499, 1, 1)
