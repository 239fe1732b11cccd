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
        ("id,is_fraud,card_last4\na1,1,1234\nb2,0,5678\n", BOTH),
        ("3ds,case id,verdict\ny,a1,fraud\nn,b2,genuine\n", BOTH),
        ("2026-03-01,\nid,verdict\na1,fraud\nb2,not fraud\n", BOTH),
        ("a1\nTotal number\nb2\n", [(name, "fraud") for name in ("a1", "Total number", "b2")]),
        ("a1,1,2026-03-01\nb2,0,2026-03-01\n", BOTH),
        ("a1,invalid payment\nb2,stolen card\n", [("a1", "fraud"), ("b2", "fraud")]),
        ("id,remark\na1,no\nb2,Legitimate\n", BOTH),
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


def test_an_unknown_word_is_refused_in_a_list_without_a_header_too(tmp_path):
    listed, reasons = read(tmp_path, "a1,fraud\nc3,frod\nb2,honest\n")
    assert (listed, len(reasons)) == (BOTH, 1)
    assert "'frod' is no verdict" in reasons[0]


def test_a_message_means_the_same_alone_and_among_others(tmp_path):
    messages = [{"id": "a1"}, {"id": "b2", "verdict": "honest"}, {"id": "c3", "verdict": None}]
    lines = [json.dumps(each) + "\n" for each in messages]
    alone = [read(tmp_path, line) for line in lines]
    listed, reasons = read(tmp_path, "".join(lines))
    assert listed == [label for own, _ in alone for label in own] == BOTH
    assert len(reasons) == len(alone[2][1]) == 1


def test_the_verdicts_column_is_not_taken_for_the_ids(tmp_path):
    assert read(tmp_path, "case,r\na1,1\nb2,0\n", verdict="r") == (BOTH, [])
