"""Debezium's topics, messages' keys, and the filter before the reading of other fields."""

import json
from base64 import b64encode

import pytest
from support.daemons import FILE_SINK, SETTINGS, alerts_in, messages, traffic
from support.product import alerted, as_csv, command

from streamdet.config.load import load_config

RECORDS = traffic(1200)
KEYS = [card.encode() for _, card, _ in RECORDS]


def enveloped(op, row, time):
    source = {"connector": "postgresql", "ts_ms": time * 1000, "table": "payments", "txId": time}
    before, after = (row, None) if op == "d" else (None, row)
    return {"before": before, "after": after, "source": source, "op": op, "ts_ms": time * 1000 + 9}


def with_schema(op, row, time):
    schema = {"type": "struct", "fields": [{"field": "op"}], "name": "payments.Envelope"}
    return {"schema": schema, "payload": enveloped(op, row, time)}


def flattened(op, row, time):
    return (row if op != "d" else {"id": row["id"]}) | {"__op": op, "__source_ts_ms": time * 1000}


def changes(shape, written=lambda amount: amount):
    """Every tenth payment is updated, deleted and followed by a tombstone."""
    for number, (time, card, amount) in enumerate(RECORDS):
        money = {"value": written(amount), "currency": "EUR"}
        row = {"id": number, "card_id": card, "fee": {"currency": "USD"}, "amount": money}
        row |= {} if shape is flattened else {"created_at": time * 10**6}
        for op in ("r" if number < 50 else "c") + "ud" * (number % 10 == 6):
            yield json.dumps(shape(op, row, time)).encode()
        yield from [None] * (number % 10 == 6)


def init(cluster, folder):
    topic = "--topic", "payments", "--bootstrap-servers", cluster.address
    return command("init", *topic, "-o", "found.toml", cwd=folder)


@pytest.mark.parametrize(
    ("shape", "row", "time"),
    [
        (enveloped, "after.", "after.created_at"),
        (with_schema, "payload.after.", "payload.after.created_at"),
        (flattened, "", "__source_ts_ms"),
    ],
)
def test_init_writes_a_config_that_reads_the_new_rows(cluster, daemon, shape, row, time):
    cluster.topic()[0].append(list(changes(shape)))
    init(cluster, daemon.folder)
    config = load_config(daemon.folder / "found.toml")
    assert (config.fields.time, config.window.by) == (time, f"{row}amount.currency")
    assert (config.fields.id, config.fields.entity, config.fields.amount) == tuple(
        row + name for name in ("id", "card_id", "amount.value")
    )
    sinks = FILE_SINK.replace('"drift"', '"dead_letter"')
    daemon.configure("", sinks, (daemon.folder / "found.toml").read_text())
    metrics = daemon.start().until_read(1560).until_ready().metrics()
    assert (metrics["records_total:accepted"], metrics["records_total:filtered"]) == (1200, 360)
    assert {event["type"] for event in daemon.events()} == {"alert"}
    assert 96 in alerted(daemon.events())


@pytest.mark.parametrize("shape", [enveloped, lambda op, row, time: row], ids=["envelope", "bare"])
def test_init_says_what_to_do_about_decimals_in_base64(cluster, tmp_path, shape):
    def encoded(amount):
        return b64encode(round(amount * 100).to_bytes(4).lstrip(b"\0")).decode()

    cluster.topic()[0].append(list(changes(shape, encoded)))
    assert "decimal.handling.mode" in init(cluster, tmp_path).stderr


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (b'{"op":"u","after":{"amount":1.5}}', "only updates"),
        (b'{"op":"c","after":"{\\"amount\\":1.5}"}', "ExtractNewDocumentState"),
        (b"\0\0\0\0\7avro", "schema_registry"),
    ],
)
def test_init_names_the_cause_where_it_finds_no_rows(cluster, tmp_path, value, complaint):
    cluster.topic()[0].append([value] * 5)
    assert complaint in init(cluster, tmp_path).stderr


def without_cards():
    return [value.replace(b'"card"', b'"_"').replace(b'"c', b'"x') for value in messages(RECORDS)]


@pytest.mark.parametrize(
    ("field", "form"), [("_key", b"%s"), ("_key.card.id", b'{"card":{"id":"%s"}}')]
)
def test_the_entity_may_be_in_the_key(cluster, daemon, field, form):
    cluster.topic()[0].append(without_cards(), [form % key for key in KEYS])
    daemon.configure(cluster.config(), settings=SETTINGS.replace('"card"', f'"{field}"'))
    (daemon.folder / "file.toml").write_text(SETTINGS)
    keyed = command("replay", "-c", "c.toml", cwd=daemon.folder).events
    filed = command(
        "replay", "-", "-c", "file.toml", cwd=daemon.folder, stdin=as_csv(RECORDS).encode()
    )
    assert len(keyed) > 10
    assert [(a["record_id"], a["score"]) for a in alerts_in(keyed)] == [
        (a["record_id"], a["score"]) for a in alerts_in(filed.events)
    ]


def test_init_takes_the_key_for_an_entity_that_the_values_lack(cluster, tmp_path):
    cluster.topic()[0].append(without_cards(), KEYS)
    init(cluster, tmp_path)
    assert load_config(tmp_path / "found.toml").fields.entity == "_key"


def test_replay_of_a_topic_without_the_entity_says_so(cluster, daemon):
    cluster.topic()[0].append(without_cards())
    daemon.configure(cluster.config())
    result = command("replay", "-c", "c.toml", cwd=daemon.folder)
    assert (result.returncode, "no record has the field 'card'" in result.stderr) == (2, True)


def test_a_bad_row_is_filtered_only_by_a_field_that_can_be_read(tmp_path):
    (tmp_path / "c.toml").write_text(SETTINGS + '[filter]\nmerchant = "shop"\namount = { min = 1 }')
    bad = ["a,?,c1,bank,?", "b,?,c1,shop,0.5", "c,?,c1,shop,5", "d,2026-04-01,c1,shop,?"]
    (tmp_path / "p.csv").write_text(as_csv(RECORDS) + "\n".join(bad))
    result = command("replay", "p.csv", "-c", "c.toml", "--events", "reject", cwd=tmp_path)
    assert [event["source"]["line"] for event in result.events] == [1204, 1205]
    assert "filtered 2" in result.stderr
    explained = command("explain", "a", "p.csv", "-c", "c.toml", cwd=tmp_path)
    assert b"[filter] leaves it out" in explained.stdout
