"""Exports are read right, or a question is asked whose advice works."""

import json
import re
import tomllib
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from support.daemons import FILE_SINK, alerts_in
from support.layouts import clean_payments, write_layout
from support.product import command

import streamdet
from streamdet.offline.inputs import FORMATS, ROLES, Input
from streamdet.sources.numbers import read_numbers
from streamdet.sources.times import NO_TIME, read_times

PAYMENTS = clean_payments(np.random.default_rng(0))
RIGHT = [(time, cents) for time, *_, cents in PAYMENTS]


def given(*paths, **options):
    return Input(tuple(map(str, paths)), dict.fromkeys([*ROLES, *FORMATS]) | options, None)


def records_of(source):
    """Sorted (time, cents). No row may be rejected."""
    config, records = source.config(), []
    for batch in source.read(config):
        assert not batch.rejected
        cents = np.rint(batch.numbers(config.amount) * 100).astype(int).tolist()
        records += zip(batch.times().astype("M8[us]").tolist(), cents, strict=True)
    return sorted(records)


def table(header, row, separator=","):
    rows = (separator.join(map(str, row(n, *each))) for n, each in enumerate(PAYMENTS))
    return "\n".join([header.replace(",", separator), *rows, ""])


@pytest.fixture
def save(tmp_path):
    def write(text, name="t.csv"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return write


def check_layout(seed, path):
    """Whether it was read; if not, a question was asked."""
    rng = np.random.default_rng(seed)
    payments = clean_payments(rng)
    text, has_clock = write_layout(rng, payments)
    path.write_text(text, newline="")
    try:
        found = records_of(given(path))
    except streamdet.ConfigError as error:
        found = str(error)
    if isinstance(found, str):
        assert re.search(r"such as '.*--(amount|time|decimal)|--amount.*such as '", found)
        return False
    day = {} if has_clock else {"hour": 0, "minute": 0, "second": 0}
    assert found == sorted((time.replace(**day), cents) for time, *_, cents in payments), seed
    return True


@pytest.mark.parametrize("first", [0, 100])
def test_any_layout_gives_the_clean_files_records_or_a_question(tmp_path, first):
    assert sum(check_layout(seed, tmp_path / "t.csv") for seed in range(first, first + 40)) > 37


@pytest.mark.parametrize(
    "text",
    [
        "2026-07-03T14:05:09Z[UTC]",
        "2026-07-03T16:05:09+02:00[Europe/Paris]",
        "2026-07-03 15:05:09 Europe/London",
        "Fri Jul 03 16:05:09 CEST 2026",
        "Fri Jul 03 2026 16:05:09 GMT+0200 (Central European Summer Time)",
        "Friday, 3rd July 2026 at 7:05:09 a.m. PDT",
        "2026-07-03 14:05:09 +0000 UTC",
        "03/Jul/2026:14:05:09 +0000",
        "Jul 3, 2026 @ 14:05:09.000",
        "03JUL2026:14:05:09",
        "03-JUL-26 02.05.09.000000 PM",
        "2026-07-03-14.05.09",
        "viernes, 3 de julio de 2026 14:05:09",
        "Fr., 3. Juli 2026, 14:05:09 Uhr",
        "3 июля 2026, 14:05:09",
        "2026年7月3日 下午2:05:09",
        "20260703T140509Z",
        "20260703 14:05:09",
        "2026 7 3 14 5 9",
    ],
)
def test_rare_spellings_of_a_time(text):
    expected = datetime(2026, 7, 3, 14, 5, 9, tzinfo=UTC).timestamp() * 1e6
    assert read_times(pa.array([text, "", "soon"]), "iso8601").tolist() == [
        expected,
        NO_TIME,
        NO_TIME,
    ]


@pytest.mark.parametrize(
    "text",
    [
        "2026-07-03 14:05 IST",
        "3 Marathon 2026",
        "31 Apr 2026",
        "3 Jul 26 14",
        "2026-07-03 25:00",
        "3/7/2026",
    ],
)
def test_a_time_in_doubt_is_none(text):
    assert read_times(pa.array([text]), "iso8601").tolist() == [NO_TIME]


def test_rare_spellings_of_an_amount():
    right = {"Rs.1,00,000.50": 100_000.5, "$(17.35)": -17.35, "R 12": 12, "USD12.50": 12.5}
    right |= {"-US$ 3": -3, "3 Euro": 3, "12.-": 12, "1200円": 1200, "'-4.5": -4.5, ".5 S": 0.5}
    wrong = ["12K", "5 kg", "c5095", "--3", "(-3)", "3%", "1.2.3", "12 Jan", "Buyer 7"]
    numbers = read_numbers(pa.array([*right, *wrong]), ".")
    assert numbers[: len(right)].tolist() == list(right.values())
    assert np.isnan(numbers[len(right) :]).all()


def foreign(n, time, shop, card, cents):
    code, rate = [("EUR", 1), ("EUR", 1), ("JPY", 160)][n % 3]
    return time, cents * rate / 100, code, rate, cents / 100


@pytest.mark.parametrize(
    "header", ["date,amount,currency,rate,amount EUR", "date,sum 1,unit,x,sum 2"]
)
def test_the_billed_amount_wins_and_is_not_grouped_by_the_foreign_currency(save, header):
    source = given(path := save(table(header, foreign)))
    assert (records_of(source), source.config().window.by) == (RIGHT, None)
    assert given(path, amount=header.split(",")[1]).config().window.by == header.split(",")[2]


@pytest.mark.parametrize(
    ("header", "row", "complaint", "answer"),
    [
        (
            "when,amount",
            lambda t, c: (t.strftime("%Y/%j~%H%M%S"), c / 100),
            "--time-format",
            {"time_format": "%Y/%j~%H%M%S"},
        ),
        (
            "x,amount",
            lambda t, c: (t.strftime("%Yw%W%a%H:%M:%S"), c / 100),
            "--time-format",
            {"time_format": "%Yw%W%a%H:%M:%S"},
        ),
        (
            "date,time,amount",
            lambda t, c: (t.date(), t.strftime("%S-%M-%H"), c / 100),
            "--time-format",
            {"time_format": "%Y-%m-%d %S-%M-%H"},
        ),
        (
            "date,amount a,amount b",
            lambda t, c: (t, c / 50, c / 100),
            "--amount",
            {"amount": "amount b"},
        ),
        (
            "date,amount,price",
            lambda t, c: (t, f"{c} beads", c / 100),
            "--amount",
            {"amount": "price"},
        ),
        (
            "date,amount,amount",
            lambda t, c: (t, c / 50, c / 100),
            "'amount#2'",
            {"amount": "amount#2"},
        ),
    ],
)
def test_a_doubt_is_a_question_with_a_sample_and_its_answer_works(
    save, header, row, complaint, answer
):
    path = save(table(header, lambda n, time, shop, card, cents: row(time, cents)))
    with pytest.raises(streamdet.ConfigError, match=complaint) as asked:
        records_of(given(path))
    assert "such as '" in str(asked.value)
    assert records_of(given(path, **answer)) == RIGHT


def test_points_with_three_digits_and_counts_of_days_are_questions(save):
    path = save("date,amount\n20515,578\n20516,974.631\n")
    for options, option in [({}, "--decimal"), ({"decimal": ","}, '"epoch-d"')]:
        with pytest.raises(streamdet.ConfigError, match=option):
            records_of(given(path, **options))
    found = records_of(given(path, decimal=",", time_format="epoch-d"))
    assert found[1] == (datetime(2026, 3, 4), 97_463_100)


def test_a_balance_alone_is_never_the_amount_and_an_id_that_repeats_is_none(save):
    sums = np.cumsum([cents for *_, cents in PAYMENTS])
    path = save(table("id,a,b", lambda n, time, *_: (n * 2 // 3, time, sums[n] / 100)))
    with pytest.raises(streamdet.ConfigError, match="--amount"):
        given(path).config()
    assert given(path, amount="b").config().fields.id is None


def test_measures_that_go_together_are_no_balance(save):
    rng = np.random.default_rng(0)
    far = rng.normal(size=2000) * np.where(np.arange(2000) < 200, 9, 0.5)
    rows = zip(far, far + rng.normal(size=2000), rng.lognormal(3, 1, 2000).round(2), strict=True)
    text = "v1,v2,amount\n" + "".join(f"{a:.2f},{b:.2f},{c}\n" for a, b, c in rows)
    assert given(save(text)).config().amount == "amount"


def test_parts_of_a_second_are_kept():
    texts = pa.array(["x", "3.7.2026 1:02:03", "3.7.2026 1:02:03,5", "3.7.2026 1:02:03.1234567 PM"])
    times = read_times(texts[1:], "day-first")
    assert (times - times[0]).tolist() == [0, 500_000, 12 * 3600 * 10**6 + 123_456]


def test_a_fee_on_a_few_rows_is_no_credit_and_an_unused_credit_column_is_one(save):
    text = table("date,value,extra", lambda n, t, s, c, cents: (t, cents / 100, "" if n else 2.5))
    assert records_of(given(save(text))) == RIGHT
    text = table("date,debit,credit", lambda n, t, s, c, cents: (t, abs(cents) / 100, ""))
    assert given(save(text)).config().fields.sides == ("debit", "credit")


def test_a_side_that_cannot_be_read_is_a_reject_and_two_sides_are_netted(save):
    path = save("a,b\n5,\n,2\n5,2\n0,0\n,\nx,2\n-,7\n".replace("\n,\n", "\n-,-\n"))
    run = streamdet.replay(path, debit="a", credit="b")
    assert (run.scores["amount"].to_pylist(), len(run.rejects)) == ([5, -2, 3, 0, -7], 2)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("a,b\n1,2\n".encode("utf-16"), "--encoding utf-16"),
        ("date,b\n1,2\n".encode("utf-16-le"), "UTF-16"),
        ("\n<html><table><tr><td>1</td></tr></table>", "HTML or XML"),
        ('<?xml version="1.0"?>\n<Workbook/>', "HTML or XML"),
        ('<?xml version="1.0"?>\n<?OFX OFXHEADER="200"?>', "an OFX"),
        ("OFXHEADER:100\n", "an OFX"),
        ('{\n "data": []\n}', "a record per line"),
        ('[{"amount": 1}, {', "JSON array cannot be read"),
    ],
)
def test_a_kind_of_file_that_is_not_read_is_named(save, data, cause):
    with pytest.raises(streamdet.StreamdetError, match=cause):
        given(save(data, "t.xls")).config()


def test_a_few_short_rows_are_damage(save):
    lines = table("date,amount,note", lambda n, t, s, c, cents: (t, cents / 100, "x")).splitlines()
    lines[5] = lines[5][:-4]
    assert len(streamdet.replay(save("\n".join(lines))).rejects) == 1


def test_updates_stand_for_the_rows_that_a_change_feed_never_showed(save):
    changes = [
        {"op": "u", "after": {"id": n, "at": str(t), "amount": cents / 100}}
        for n, (t, cents) in enumerate(RIGHT)
    ]
    run = streamdet.replay(save("\n".join(map(json.dumps, changes + changes[:9])), "t.jsonl"))
    assert (run.summary["accepted"], run.summary["duplicate"]) == (80, 9)


def test_files_without_a_header_whose_columns_differ_are_refused(save):
    one = save(table("", lambda n, t, s, c, cents: (t, cents / 100, n)), "a.csv")
    other = save(table("", lambda n, t, s, c, cents: (t, n, cents / 100)), "b.csv")
    assert records_of(given(one, one)) == sorted(RIGHT * 2)
    with pytest.raises(streamdet.ConfigError, match=r"b\.csv"):
        given(one, other).config()


def test_init_states_every_layout_and_the_daemon_reads_them(daemon):
    def ragged(n, time, shop, card, cents):
        sides = [f"{abs(cents) / 100:.2f}".replace(".", ","), ""][:: 1 if cents > 0 else -1]
        return [f"{time:%d.%m.%Y}", f"{time:%H:%M:%S}", card, "x", *sides, "a", "b"][: 6 + n % 3]

    rows = [{"ts": t.replace(tzinfo=UTC).timestamp(), "total": c / 100} for t, c in RIGHT]
    files = {
        "a.csv": table("Tag,Zeit,Karte,Karte,Soll,Haben,M,N", ragged, ";"),
        "b.csv": table("amount,card,date", lambda n, t, s, c, cents: (cents / 100, c, t)),
        "c.json": json.dumps(rows, indent=1),
    }
    for name, text in files.items():
        daemon.append(name, text)
    paths = [daemon.folder / "in" / name for name in files]
    assert records_of(given(*paths)) == sorted(RIGHT * 3)
    assert command("init", *paths, cwd=daemon.folder).returncode == 0
    written = (daemon.folder / "streamdet.toml").read_text()
    assert tomllib.loads(written)["fields"]["entity"] == "Karte#1"
    rule = '[[rule]]\nname = "all"\nwhen = { amount = { min = 0 } }\n'
    daemon.configure("", FILE_SINK, written.partition("[[sink]]")[0] + rule)
    alerts = alerts_in(daemon.start().until_read(240).events())
    found = [(a["time"], round(a["amount"] * 100)) for a in alerts if a["detector"] == "rule"]
    assert sorted(found) == sorted((f"{t.isoformat()}Z", cents) for t, cents in RIGHT * 3)


def test_the_options_state_a_layout_and_a_daemon_reads_utf_16(daemon):
    text = table(
        "",
        lambda n, t, s, c, cents: (
            *f"{t:%Y %j %H%M%S}".split(),
            max(cents, 0) / 100,
            max(-cents, 0) / 100,
        ),
        "~",
    )
    daemon.append("a.csv", text.encode("utf-16"))
    options = "--time 1 --time 2 --time 3 --debit 4 --credit 5 --separator ~ --encoding utf-16"
    command(
        "init", "in/a.csv", *options.split(), "--time-format", "%Y %j %H%M%S", cwd=daemon.folder
    )
    written = (daemon.folder / "streamdet.toml").read_text().partition("[[sink]]")[0]
    daemon.configure(
        "", FILE_SINK, written + '[[rule]]\nname = "all"\nwhen = { amount = { min = 0 } }\n'
    )
    alerts = alerts_in(daemon.start().until_read(80).events())
    found = [(a["time"], round(a["amount"] * 100)) for a in alerts if a["detector"] == "rule"]
    assert found == [(f"{t.isoformat()}Z", cents) for t, cents in RIGHT]
