"""Files of labels, as people save them."""

import json

import pytest

from streamdet.core.labels import VERDICTS, Labels
from streamdet.sources.files.reader import Files
from streamdet.sources.labels import LabelReader
from streamdet.sources.spec import LabelsConfig

BOTH = [("a1", "fraud"), ("b2", "honest")]


def read(tmp_path, text, **settings):
    (path := tmp_path / "labels.txt").write_text(text)
    reader = LabelReader(LabelsConfig(**settings), "payment")
    labels = Labels.join(list(map(reader.read, Files([str(path)], reader.schema()))))
    listed = list(zip(labels.ids.to_pylist(), (VERDICTS[n] for n in labels.verdicts), strict=True))
    return listed, [reject.reason for reject in labels.rejects]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a1\nb2\n", [("a1", "fraud"), ("b2", "fraud")]),
        ("a1", [("a1", "fraud")]),
        ("id\n\na1\n", [("a1", "fraud")]),
        ("chargeback_date,Payment,fraud_reason\n2026-03-01,a1,no card\n", [("a1", "fraud")]),
        ("Fraud cases of 2026\n\ncase;PAYMENT;Outcome\n7; a1 ;Confirmed\n8;b2;DISMISSED\n", BOTH),
        ("ref\tis_fraud\na1\t1\nb2\t0\n", BOTH),
        ("a1,yes\nb2,0\n", BOTH),
        ("id,finding\na1,confirmed\nb2,dismissed\n", BOTH),
        ('{"payment": "a1", "verdict": true}\n{"payment": "b2", "verdict": "legit"}\n', BOTH),
        ("id,verdict\na1,open\n", [("a1", "open")]),
    ],
)
def test_usual_layouts(tmp_path, text, expected):
    assert read(tmp_path, text) == (expected, [])


def test_a_bad_row_or_an_unknown_word_loses_nothing_else(tmp_path):
    rows = ["a1,fraud,2026-03-01", "c,pending,2026-03-01", "d,,2026-03-01", ",fraud,2026-03-01"]
    rows += ["e,fraud,soon", "f,fraud,2026-03-01,more", "b2,no,2026-03-02"]
    listed, reasons = read(tmp_path, "\n".join(["id,verdict,at", *rows]), time="at")
    assert (listed, len(reasons)) == (BOTH, 5)
    assert "verdict 'pending' is no verdict" in str(reasons)


def test_a_verdict_that_shows_only_in_a_late_message_is_not_taken_for_fraud(tmp_path):
    messages = [{"payment": f"p{n}"} for n in range(1500)] + [
        {"payment": "b2", "verdict": "honest"}
    ]
    assert read(tmp_path, "\n".join(map(json.dumps, messages)))[0][-1] == ("b2", "honest")
