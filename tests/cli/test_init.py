"""From an export to a config: the roles of its columns."""

import io
import json
import re
import tomllib
from datetime import datetime

import openpyxl
import pytest
from support.exports import FRAUDS, RECORDS
from support.product import WITH_LOF, as_csv, command, iso

from streamdet.config.load import load_config, parse_config
from streamdet.core.batch import InputSchema
from streamdet.core.errors import StreamdetError
from streamdet.sources.files.reader import Files
from streamdet.sources.infer.profile import first_rows, profile
from streamdet.sources.infer.roles import find_roles

CELLS = {
    "serial": lambda n, r: n + 1,
    "text id": lambda n, r: f"T{n:06}",
    "time": lambda n, r: iso(r[0]),
    "day": lambda n, r: datetime.fromtimestamp(r[0] + n * 600).strftime("%d.%m.%Y"),
    "birthday": lambda n, r: f"19{n % 50 + 40}-01-02",
    "epoch": lambda n, r: r[0] * 1000,
    "card": lambda n, r: r[1],
    "digits": lambda n, r: 4000 + int(r[1][1:]),
    "money": lambda n, r: r[2],
    "pounds": lambda n, r: f'"£{r[2]:,.2f}"',
    "euros": lambda n, r: f"{r[2]:.2f}".replace(".", ","),
    "flag": lambda n, r: n % 2,
    "word": lambda n, r: ["visa", "amex"][n % 2],
    "code": lambda n, r: ["EUR", "USD"][n % 2],
    "zero": lambda n, r: 5.0 * (n % 20 == 0),
    "loaded": lambda n, r: "2026-06-01 03:04:05",
    "card number": lambda n, r: ["4111111111111111", "5500000000000004"][n % 2],
    "one code": lambda n, r: "EUR",
}


def roles_in(tmp_path, columns, separator=",", title=""):
    rows = [[CELLS[kind](n, r) for kind in columns.values()] for n, r in enumerate(RECORDS)]
    heading = [list(columns)] * (not next(iter(columns)).isdecimal())
    text = title + "".join(separator.join(map(str, row)) + "\n" for row in heading + rows)
    (tmp_path / "t.csv").write_text(text)
    rows, whole = first_rows(Files([str(tmp_path / "t.csv")], InputSchema((), others=True)))
    roles = find_roles(profile(rows), {}, whole)
    return [
        choice and choice.column for choice in (roles.id, *roles[1:3], roles.amount, roles.currency)
    ]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (
            {
                "Unnamed: 0": "serial",
                "trans_date_trans_time": "time",
                "cc_num": "digits",
                "amt": "money",
                "zip": "digits",
                "dob": "birthday",
                "trans_num": "text id",
                "unix_time": "epoch",
                "is_fraud": "flag",
            },
            ["trans_num", "trans_date_trans_time", "cc_num", "amt", None],
        ),
        (
            {
                "merchantId": "digits",
                "cardType": "word",
                "accountId": "card",
                "createdAt": "epoch",
                "balance": "money",
                "totalPrice": "money",
                "ccy": "code",
                "paymentId": "serial",
            },
            ["paymentId", "createdAt", "accountId", "totalPrice", "ccy"],
        ),
        (
            {
                "Posting Date": "day",
                "Transaction Date": "day",
                "Cardholder": "card",
                "VAT Amount": "money",
                "Gross": "pounds",
                "Currency": "one code",
                "Amount Code": "digits",
            },
            [None, "Transaction Date", "Cardholder", "Gross", None],
        ),
        ({"a": "serial", "b": "pounds", "c": "money"}, [None, None, None, "b", None]),
        (
            {
                "Load Date": "loaded",
                "Date": "day",
                "Shipping Amount": "zero",
                "VAT Amount": "money",
                "Value excl VAT": "money",
                "Card ID": "text id",
                "Customer": "card",
            },
            [None, "Date", "Customer", "Value excl VAT", None],
        ),
        (
            {
                "Original Amount": "money",
                "Transaction Currency": "code",
                "Billing Amount": "money",
                "Number": "card number",
            },
            [None, None, "Number", "Billing Amount", None],
        ),
        ({"x": "money"}, [None, None, None, "x", None]),
        ({"1": "money"}, [None, None, None, "1", None]),
        ({"1": "serial", "2": "time", "3": "money"}, [None, "2", None, "3", None]),
    ],
)
def test_roles_from_names_and_values(tmp_path, columns, expected):
    assert roles_in(tmp_path, columns) == expected


def test_a_german_export_below_its_title(tmp_path):
    columns = {
        "Buchungstag": "day",
        "Kartennummer": "card",
        "Betrag (EUR)": "euros",
        "Saldo": "euros",
    }
    found = roles_in(tmp_path, columns, ";", "Umsätze\nKonto:;12345\nVon:;01.03.2026\n\n")
    assert found == [None, "Buchungstag", "Kartennummer", "Betrag (EUR)", None]


@pytest.mark.parametrize(
    "columns", [{"id": "serial", "zip": "digits", "fraud": "flag"}, {"a": "money", "b": "money"}]
)
def test_ids_codes_and_labels_are_never_taken_for_the_amount(tmp_path, columns):
    with pytest.raises(StreamdetError, match="--amount"):
        roles_in(tmp_path, columns)


def test_init_writes_the_default_settings_and_replay_infers_the_same(export, tmp_path):
    said = export("init", "p.csv")
    assert re.findall(r"^(\w+): +(\w+) \(", said.stderr, re.MULTILINE) == [
        ("id", "id"), ("time", "time"), ("entity", "card"), ("amount", "amount")
    ]  # fmt: skip
    written = load_config(tmp_path / "streamdet.toml")
    assert written.digest == parse_config(tomllib.loads(WITH_LOF)).digest
    events = export("replay", "p.csv").events
    assert events == export("replay", "p.csv", "-c", "streamdet.toml").events != []
    piped = export("replay", "-", stdin=(tmp_path / "p.csv").read_bytes()).events
    assert [event["summary"] for event in piped] == [event["summary"] for event in events]
    assert export("run", "-c", "streamdet.toml", "--check").stdout.count(b"ok") >= 4
    assert "--force" in export("init", "p.csv").stderr
    assert "versus_card" not in export("replay", "p.csv", "--entity", "").events[0]["features"]
    assert "did you mean 'amount'" in export("replay", "p.csv", "--amount", "amont").stderr


@pytest.mark.parametrize(
    ("data", "flag", "value"),
    [
        (b"date,amount\n01/02/2026,5.5\n03/04/2026,6\n", "--time-format", "day-first"),
        (b'name,amount\nx,"1,234"\ny,"2,345"\n', "--decimal", ","),
        (b"name,amount\nx,\xa35.50\n", "--encoding", "cp1252"),
        (b"a,b\n1.5,2.5\n3.5,4.5\n", "--amount", "b"),
    ],
)
def test_a_doubt_names_the_one_flag_that_settles_it(tmp_path, data, flag, value):
    (tmp_path / "t.csv").write_bytes(data)
    refused = command("init", "t.csv", cwd=tmp_path)
    assert refused.returncode
    assert flag in refused.stderr.splitlines()[-1]
    assert command("init", "t.csv", flag, value, cwd=tmp_path).returncode == 0
    assert "rejected 0" in command("replay", "t.csv", "-c", "streamdet.toml", cwd=tmp_path).stderr


def test_init_samples_a_topic(broker, tmp_path):
    topic = broker.topic(2)
    nested = [
        json.dumps({"ts": t * 1000, "card": {"id": c}, "amount": a}).encode() for t, c, a in RECORDS
    ]
    broker.produce(topic, [b"garbage", *nested], (0, 1))
    command("init", "--topic", topic, "--bootstrap-servers", broker.address, cwd=tmp_path)
    fields = load_config(tmp_path / "streamdet.toml").fields
    assert (fields.time, fields.time_format, fields.entity) == ("ts", "epoch-ms", "card.id")
    assert "accepted 3,000" in command("replay", "-c", "streamdet.toml", cwd=tmp_path).stderr


def test_a_workbook_gives_the_alerts_of_its_csv(export, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes for the reader"])
    for name, part in (("March", range(2000)), ("Later", range(2000, 3000))):
        sheet = book.create_sheet(name)
        for row in (["Card payments"], [], ["id", "time", "card", "merchant", "amount"]):
            sheet.append(row)
        for n in part:
            sheet.append(
                [
                    n,
                    datetime.fromisoformat(iso(RECORDS[n][0])),
                    RECORDS[n][1],
                    "shop",
                    RECORDS[n][2],
                ]
            )
    book.save(saved := io.BytesIO())
    (tmp_path / "p.xlsx").write_bytes(saved.getvalue())
    result = export("replay", "p.xlsx")
    expected = [
        (event["record_id"], event["summary"]) for event in export("replay", "p.csv").events
    ]
    assert [(event["record_id"], event["summary"]) for event in result.events] == expected
    assert result.events[0]["source"] == {"file": "p.xlsx#March", "row": FRAUDS[0] + 4}
    assert "p.xlsx#Sheet is left out" in result.stderr
    (tmp_path / "p.xlsx").write_bytes(saved.getvalue()[:3000])
    assert "no workbook that can be read" in export("replay", "p.xlsx").stderr


def test_a_guessed_extra_column_may_be_missing_and_units_may_follow_the_header(export, tmp_path):
    header, *rows = as_csv(RECORDS).splitlines(keepends=True)
    (tmp_path / "a.csv").write_text("".join([header, ",,-,,$\n", *rows[:2000]]))
    (tmp_path / "b.csv").write_text("".join([header.replace("merchant", "where"), *rows[2000:]]))
    assert "accepted 3,000, rejected 1," in export("replay", "a.csv", "b.csv").stderr


def test_terminal_escapes_stay_text_in_what_init_and_explain_say(tmp_path):
    rows = "".join(f"{n},{n % 27 + 1:02}-Oct-11,\x1b[2Jshop,{n}.5\n" for n in range(40))
    (tmp_path / "p.csv").write_text("id,date,merchant,amount\x1b[31m\n" + rows)
    result = command("explain", 4, "p.csv", cwd=tmp_path)
    assert "time 2011-10-05T00:00:00Z, merchant \\x1b[2Jshop" in result.stdout.decode()
    assert "\x1b" not in result.stdout.decode() + result.stderr
