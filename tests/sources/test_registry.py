"""A schema registry on a bad day, and schemas that it allows but a strict reader does not."""

import base64
import io
import json
import ssl

import fastavro
import pytest
import trustme

from streamdet.sources.kafka import registry
from streamdet.sources.kafka.registry import Registry
from streamdet.sources.spec import SourceConfig

FRAME = b"\0\0\0\0\7"
DENIED = 404, {}, b'{"error_code": 40403, "message": "Schema 7 not found"}'


def record(name="P", **types):
    fields = [{"name": key, "type": kind} for key, kind in types.items()]
    return {"type": "record", "name": name, "fields": fields}


def found(schema, **more):
    return 200, {}, json.dumps({"schema": json.dumps(schema), **more}).encode()


def message(schema, **values):
    fastavro.schemaless_writer(body := io.BytesIO(), schema, values)
    return FRAME + body.getvalue()


def reader(web, **settings):
    to_json = Registry(SourceConfig(**{"schema_registry": web.url, **settings})).to_json
    return lambda data: json.loads(to_json(data))


PLAIN = record(amount="double")
PAYMENT = message(PLAIN, amount=2.5)


@pytest.mark.parametrize(
    "reply",
    [
        (404, {}, b"<html>Not Found</html>"),
        (404, {}, b'{"error_code": 404, "message": "HTTP 404 Not Found"}'),
        (401, {}, b'{"error_code": 40101}'),
        (302, {"Location": "/login"}, b""),
        (200, {}, b"<html>Please log in</html>"),
        (200, {}, b"\xff\xfe"),
        (200, {}, b"[]"),
        (200, {}, found(PLAIN)[2][:-9]),
        found("Unknown"),
    ],
)
def test_any_reply_but_a_schema_or_its_denial_means_waiting(web, reply):
    web.reply, read = lambda path, body: reply, reader(web)
    with pytest.raises(OSError, match="schema"):
        read(PAYMENT)
    web.reply = lambda path, body: found(PLAIN)
    assert read(PAYMENT) == {"amount": 2.5}


@pytest.mark.parametrize("count", [1, 50])
def test_a_denial_rejects_its_message_but_not_for_good(web, monkeypatch, count):
    monkeypatch.setattr(registry, "_DENIED_SECONDS", 3600)
    web.reply, read = lambda path, body: DENIED, reader(web)
    for _ in range(count):
        with pytest.raises(ValueError, match="no schema with the id 7"):
            read(PAYMENT)
    assert len(web.requests) == min(count, 3)
    web.reply = lambda path, body: found(PLAIN)
    if count > 1:
        monkeypatch.setattr(registry, "_DENIED_SECONDS", 0)
    assert read(PAYMENT) == {"amount": 2.5}


@pytest.mark.parametrize(
    ("written", "declared", "value"),
    [
        ("string", {"type": "string", "default": None}, "a"),
        ("bytes", {"type": {"type": "bytes", "logicalType": "decimal", "scale": 2}}, b"a"),
        ("string", {"type": {"type": "string", "logicalType": "timestamp-millis"}}, "a"),
        ("string", {"type": {"type": "string", "logicalType": "uuid"}}, "none"),
        ("long", {"type": {"type": "long", "logicalType": "timestamp-millis"}}, 2**63 - 1),
        ("int", {"type": {"type": "int", "logicalType": "date"}}, 2**31 - 1),
        ("bytes", {"type": "string"}, b"\xff"),
    ],
)
def test_an_odd_field_spoils_no_other(web, written, declared, value):
    time = {"type": "long", "logicalType": "timestamp-millis"}
    amount = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    schema = record(odd=written, time=time, amount=amount)
    data = message(
        record(odd=written, time="long", amount="bytes"), odd=value, time=1000, amount=b"\1\0"
    )
    schema["fields"][0] |= declared
    web.reply = lambda path, body: found(schema)
    read = reader(web)(data)
    assert (read["time"], read["amount"]) == ("1970-01-01T00:00:01Z", "2.56")


def test_a_union_of_references_of_which_one_is_soft_deleted(web):
    def referring(*names):
        return {
            "references": [{"name": name, "subject": f"s/{name}", "version": 1} for name in names]
        }

    replies = {
        "/schemas/ids/7": found(["P", "Q"], **referring("P", "Q")),
        "/subjects/s%2FP/versions/1?deleted=true": found(PLAIN),
        "/subjects/s%2FQ/versions/1?deleted=true": found(record("Q", of="P"), **referring("P")),
    }
    web.reply, read = lambda path, body: replies.get(path, (404, {}, b"")), reader(web)
    assert read(FRAME + b"\0" + PAYMENT[5:]) == {"amount": 2.5}
    assert read(FRAME + b"\2" + PAYMENT[5:]) == {"of": {"amount": 2.5}}


def test_a_stray_message_of_another_kind_holds_nothing_up(web):
    web.reply, read = lambda path, body: found("", schemaType="PROTOBUF"), reader(web)
    for data, cause in [
        (PAYMENT, "is PROTOBUF"),
        (b"\0\xff\0\0\7", "schema id"),
        (b"{}", "schema id"),
    ]:
        with pytest.raises(ValueError, match=cause):
            read(data)


def test_json_in_the_registrys_frame(web):
    web.reply = lambda path, body: found({}, schemaType="JSON")
    assert reader(web)(FRAME + b'{"amount": 2.5}') == {"amount": 2.5}


def test_a_private_authority_and_a_secret_with_a_slash(web, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(ca_file := str(tmp_path / "ca.pem"))
    web.socket, web.url = context.wrap_socket(web.socket, server_side=True), "https" + web.url[4:]
    web.reply = lambda path, body: found(PLAIN)
    with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
        reader(web)(PAYMENT)
    assert reader(web, ca_file=ca_file, registry_username="k", registry_password="a/b")(PAYMENT)
    assert web.requests[0][1]["Authorization"] == f"Basic {base64.b64encode(b'k:a/b').decode()}"
