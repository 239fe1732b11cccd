"""No card number leaves the process or reaches its disk."""

import base64
import csv
import io
import json
import os
import re
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from oracles.cards import card_number, leaked, passes_luhn, spellings
from support.daemons import SETTINGS, messages, traffic
from support.product import (
    as_batch_with,
    as_csv,
    command,
    config_with,
    iso,
    run_pipeline,
)

from streamdet.alerts.masking import Masker
from streamdet.core.masking import mask_cards, mask_field, mask_unparsed
from streamdet.sources.files.ordering import TimeOrder

CARD, MISTYPED, SHOWN = "4539148803436467", "4539148803436468", "************6467"
EVERY_EVENT = '["alert", "suppressed", "window", "reject", "dead_letter", "drift", "audit"]'
VISA, OTHER_VISA = "4111111111111111", "4000000000061111"


def shown_in_alert(**columns):
    """The alert of a huge payment that has these fields, after 300 plain ones."""
    records = [*traffic(96), (traffic(97)[-1][0], columns.pop("card", "c1"), 9e6)]
    plain = {"id": [f"t{number}" for number in range(96)], "shop": ["shop"] * 96}
    texts = {f"text_{name}": [*plain[name], columns.get(name, "x")] for name in plain}
    config = config_with(fields={"keep": ["shop"]}, window={"warmup": 1000})
    return run_pipeline(config, as_batch_with(records, **texts))[0][-1]


@pytest.mark.kernels
@pytest.mark.parametrize("spelt", spellings(CARD))
def test_every_spelling_shows_the_last_four_digits_alone(spelt):
    for text in (shown_in_alert(card=spelt)["record"]["card"], mask_cards(spelt)):
        assert text.removeprefix("ref:").startswith(SHOWN)
    assert shown_in_alert(shop=spelt)["record"]["shop"] == mask_cards(spelt)


@pytest.mark.parametrize("spelt", [f"{CARD}.00", "4.539148803436467e+15"])
def test_a_number_that_a_spreadsheet_has_dressed_up_is_shown_as_the_card(spelt):
    assert shown_in_alert(card=spelt, shop=spelt)["record"] == {"card": SHOWN, "shop": SHOWN}


@pytest.mark.kernels
@pytest.mark.parametrize("gap", ["", "x", " and ", ",", " : ", "\u2014", "." * 20])
def test_a_card_field_hides_any_long_run_of_digits(gap):
    spelt = gap.join(re.findall("....", MISTYPED))
    assert shown_in_alert(card=spelt)["record"]["card"] == "************6468"


@pytest.mark.kernels
@pytest.mark.parametrize(
    "text",
    ["550e8400-e29b-41d4-a716-446655440000", "2026-03-01 12:00:00", "tok_1MqLiJLk", "c1234", None],
)
def test_a_card_field_keeps_tokens_and_times(text):
    assert mask_field(pa.array([CARD, text]), "card_id").to_pylist() == [SHOWN, text]


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("card", "record_id", "shown"),
    [
        (CARD, f"{CARD}-20260301", f"{SHOWN}-20260301"),
        (CARD, f"20260301{CARD}07", f"20260301{SHOWN}07"),
        ("4539 1488 0343 6468", f"9{MISTYPED}9", "9************64689"),
        ("c1", f"order {CARD}", f"order {SHOWN}"),
    ],
)
def test_a_card_inside_an_id_is_masked(card, record_id, shown):
    assert shown_in_alert(card=card, id=record_id)["record_id"] == shown


@pytest.mark.kernels
def test_long_numeric_ids_are_not_taken_for_cards():
    ids = [str(4_000_000_000_000_000 + number) for number in range(3000)]
    events, _ = run_pipeline(config_with(), as_batch_with(traffic(3000), text_id=ids))
    shown = [event["record_id"] for event in events]
    assert set(shown) <= set(ids)
    assert any(map(passes_luhn, shown))


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(4))
def test_masking_any_bytes_leaves_no_card_and_changes_nothing_twice(seed):
    rng = np.random.default_rng(seed)
    junk = [b"4", b"00", b".", b"e+15", b"\\", b"\\u", b"\\x", b" ", b"1234", b"\xff", b"a", b","]
    for _ in range(1500):
        number = card_number(rng)
        before, after = (b"".join(rng.choice(junk, rng.integers(12))) for _ in range(2))
        data = before + b" to " + rng.choice(spellings(number)).encode() + b" on " + after
        for name in ("note", "card"):
            masked = mask_field(pa.array([before, data, after]), name)
            assert not leaked([number], masked[1].as_py()), data
        assert not leaked([number], mask_unparsed(data, rng.integers(len(data) + 9))), data
        assert mask_field(pa.array([b"shop", data]), "note")[0].as_py() == b"shop"


@pytest.mark.parametrize("card", [CARD, MISTYPED])
def test_a_card_that_has_shifted_into_the_amount_is_rejected(tmp_path, card):
    (tmp_path / "p.csv").write_text(as_csv(traffic(200)) + f"x,2026-03-02,shop,5,{card}\n")
    (reject,) = [e for e in command("replay", "p.csv", cwd=tmp_path).events if "reason" in e]
    assert reject["reason"] == f"amount '{SHOWN[:12]}{card[12:]}' looks like a card number"
    scanned = command("scan", "p.csv", "--columns", "amount", "--top", 3, cwd=tmp_path)
    assert "rejected 1" in scanned.stderr
    assert not leaked([card], scanned.stdout + scanned.stderr.encode())


def test_dead_letters_are_masked_and_then_cut(daemon):
    daemon.configure(sinks='[[sink]]\ntype = "file"\npath = "out.jsonl"\nevents = ["dead_letter"]')
    lines = [
        *("x" * (500_000 - digits) + CARD for digits in (13, 15)),
        "\xa0".join(re.findall("....", CARD)),
        json.dumps({"card": "\xa0".join(re.findall("....", CARD))}),
        f"1,2026-03-01,{MISTYPED},shop,n/a",
        "1,2026-03-01,4539 1488 O343 6467 1,shop",
    ]
    daemon.append("a.csv", as_csv([]) + "\n".join(lines) + "\n")
    letters = [base64.b64decode(e["message"]) for e in daemon.start().until_read(6).events()]
    assert [len(letter) <= 500_000 for letter in letters] == [True] * 6
    assert not leaked([CARD, MISTYPED, "453914883436467"], b"\n".join(letters))
    assert letters[4] == b"1,2026-03-01,************6468,shop,n/a"


def planted(rng, count):
    """Rows of which a fifth have a card number in some column, and the numbers."""
    numbers, rows = [card_number(rng) for _ in range(40)], []
    for row, (time, _, amount) in enumerate(traffic(count, seed=int(rng.integers(99)))):
        own = rng.choice(numbers)
        cells = [f"t{row}", iso(time), rng.choice(spellings(own)), "shop", amount, "EUR", "note"]
        if rng.random() < 0.2 or amount > 1000:
            column = rng.choice([0, 3, 6] if amount > 1000 else len(cells))
            cells[column] = rng.choice(spellings(own if column == 0 else rng.choice(numbers)))
        if rng.random() < 0.02:
            cells = [cells[1:], [*cells, own], cells[2:] + cells[:2]][rng.integers(3)]
        rows.append(cells)
    return rows, numbers


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_cards_planted_in_every_column_appear_in_no_output(daemon, kind):
    rows, numbers = planted(np.random.default_rng(len(kind)), 3000)
    names, text = ["id", "time", "card", "merchant", "amount", "currency", "note"], io.StringIO()
    if kind == "csv":
        csv.writer(text).writerows([[f"Card {numbers[0]}"], names, *rows])
    else:
        text.writelines(json.dumps(dict(zip(names, row, strict=False))) + "\n" for row in rows)
    name = f"in/statement_{numbers[1]}.{kind}"
    (daemon.folder / name).write_text(text.getvalue())
    settings = SETTINGS.replace("[window]", '[window]\nby = "currency"') + "[lof]\n[audit]\n"
    sink = f'[[sink]]\ntype = "file"\npath = "out.jsonl"\nevents = {EVERY_EVENT}\n'
    daemon.configure(settings=settings, sinks=sink)
    daemon.start().until_read(3000).until(lambda: not daemon.metrics()["lof_waiting_slides"])
    alert = json.loads(daemon.get("/api/alerts")[1])["alerts"][0]
    views = [f"/record?id={alert['record_key']}", f"/entity?id={alert['entity_key']}"]
    paths = ("/", "/parts", "/api/alerts?limit=1000", "/metrics", "/readyz", *views)
    outputs = [daemon.get(path)[1].encode() for path in paths]
    daemon.until_read(3000).stop()
    (daemon.folder / "copy").write_text(text.getvalue())
    for arguments in [
        ["init", "copy", "--time-format", "iso8601"],
        ["replay", name, "-c", "c.toml", "--report", "a.html", "--summary", "s.json"],
        ["scan", name, "--columns", "amount", "--top", 200, "--report", "b.html", "--rejects", "r"],
        ["scan", "state", "--group", "EUR", "--top", 200],
        ["explain", next(e["record_id"] for e in daemon.events() if "score" in e), "-c", "c.toml"],
    ]:
        result = command(*arguments, cwd=daemon.folder)
        assert result.returncode == 0, result.stderr
        outputs += [result.stdout, result.stderr.encode()]
    (daemon.folder / "copy").unlink()
    files = (path for path in daemon.folder.rglob("*") if path.parent.name != "in")
    outputs += [path.read_bytes() for path in files if path.is_file()]
    encoded = re.findall(rb'(?:"message":"|base64,)([\w+/=]+)"', b"".join(outputs))
    outputs += [base64.b64decode(each) for each in encoded]
    assert len(encoded) > 100 < sum(event["type"] == "reject" for event in daemon.events())
    assert [found for data in outputs if (found := leaked(numbers, data))] == []


def test_a_sorts_temporary_file_holds_no_card():
    records = [(time, CARD, amount) for time, _, amount in reversed(traffic(500))]
    with closing(TimeOrder()) as order:
        order.add(as_batch_with(records))
        written = os.pread(order._spool._file.fileno(), 1 << 20, 0)
        assert [card for batch in order for card in batch.texts("card").to_pylist()] == [CARD] * 500
    assert len(written) > 500 * len(CARD)
    assert CARD.encode() not in written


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


@pytest.mark.kernels
@pytest.mark.parametrize(
    "text",
    [
        *("453914 8803436467", "4539 148803436467", "453914880343-6467", f"POS 12.{CARD}"),
        "q=4539%201488%200343%206467",
    ],
)
def test_uneven_groups_are_masked_too(text):
    assert mask_cards(text).endswith(SHOWN)


@pytest.mark.kernels
@pytest.mark.parametrize(
    "form", ["tx_2#0#2026_1#2#3#.csv", "203.1##.1##.1#, 192.168.1##.1#", "3###.#############"]
)
def test_times_addresses_and_decimals_stay_whatever_their_digits(form):
    rng = np.random.default_rng(0)
    texts = [re.sub("#", lambda _: str(rng.integers(1, 10)), form) for _ in range(200)]
    assert list(map(mask_cards, texts)) == texts


@pytest.mark.kernels
@pytest.mark.parametrize("form", ["order {}", "3f2a-9c1b-{}-ab12", "3f2a-9c1b-{}"])
def test_numeric_ids_excuse_no_card_in_an_id_of_another_form(form):
    ids = [*(str(4 * 10**15 + number) for number in range(96)), form.format(CARD)]
    events, _ = run_pipeline(config_with(), as_batch_with(traffic(97), text_id=ids))
    assert events[-1]["record_id"] == form.format(SHOWN)


def test_ids_that_were_stored_unmasked_are_masked_when_they_are_loaded():
    numeric = [str(4 * 10**15 + number) for number in range(30)]
    batch = as_batch_with(traffic(31), text_id=[*numeric, f"order {CARD}"])
    shown = Masker(config_with()).mask_stored(batch).texts("id").to_pylist()
    assert shown == [*numeric, f"order {SHOWN}"]
