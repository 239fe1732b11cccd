import io
import json
import os
import socket
import socketserver
import ssl
import struct
import threading

import fastavro
import pytest
import trustme
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import NewPartitions
from support.daemons import FILE_SINK, SETTINGS, alerts_in, messages, traffic
from support.product import YEAR_2099, alerted, as_csv, command, iso

RECORDS = traffic(4000)
VALUES = messages(RECORDS)
STAMPS = [time * 1000 for time, _, _ in RECORDS]
PLACELESS = ("source", "id")


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("expected")
    (folder / "c.toml").write_text(SETTINGS)
    result = command("replay", "-", "-c", "c.toml", cwd=folder, stdin=as_csv(RECORDS).encode())
    assert len(result.events) > 40
    return alerts_in(result.events, without=PLACELESS)


def consumer(broker, group):
    return Consumer({"bootstrap.servers": broker.address, "group.id": group, "log_level": 0})


def committed(broker, group, topic, partitions):
    client = consumer(broker, group)
    found = client.committed([TopicPartition(topic, number) for number in range(partitions)], 30)
    client.close()
    return [max(place.offset, 0) for place in found]


@pytest.mark.parametrize("codec", ["gzip", "lz4", "snappy", "zstd"])
def test_partitions_merge_by_time_into_the_alerts_of_replay(daemon, broker, expected, codec):
    topic = broker.topic(4)
    broker.produce(topic, VALUES, [0, 1, 1, 3], **{"compression.type": codec})
    daemon.configure(broker.config(topic))
    events = daemon.start().until_read(4000).events()
    assert alerts_in(events, without=PLACELESS) == expected
    assert daemon.metrics()["late_records_total"] == daemon.metrics()["source_lag"] == 0
    assert alerts_in(events, without=())[-1]["source"] == {
        "topic": topic,
        "partition": 0,
        "offset": 994,
    }
    daemon.until(lambda: committed(broker, "streamdet", topic, 4) == [1000, 2000, 0, 1000])


def test_a_long_backlog_is_merged_in_order_past_a_record_from_2099(daemon, broker):
    topic, records = broker.topic(3), traffic(90_000)
    records[20_000] = (YEAR_2099, "c1", 5.0)
    broker.produce(topic, messages(records), [0, 1, 2])
    daemon.configure(broker.config(topic))
    assert daemon.start().until_read(90_000).metrics()["late_records_total"] == 0


def test_a_fraud_then_silence_alerts_and_a_new_partition_is_read(daemon, broker):
    topic = broker.topic(2)
    daemon.configure(broker.config(topic))
    daemon.start().until_ready()
    broker.produce(topic, VALUES[:1067])
    assert alerted(daemon.until_read(1067).events())[-1] == 1066
    broker.admin().create_partitions([NewPartitions(topic, 3)])[topic].result(30)
    broker.produce(topic, VALUES[1067:1164], [2])
    assert alerted(daemon.until_read(1164).events())[-1] == 1163


def test_garbage_and_tombstones_are_accounted_for_and_events_go_to_topics(daemon, broker):
    topic, alerts, dead = broker.topic(), broker.topic(), broker.topic()
    broker.produce(topic, [*VALUES[:999], b"\xffgarbage", None, b"", VALUES[999]])
    sink = '[[sink]]\ntype = "kafka"\ntopic = "{}"\nevents = ["{}"]\n'
    sinks = FILE_SINK + sink.format(alerts, "alert") + sink.format(dead, "dead_letter")
    daemon.configure(broker.config(topic), sinks)
    events = daemon.start().until_read(1003).events()
    rejects = [event for event in events if event["type"] == "reject"]
    assert [event["source"]["offset"] for event in rejects] == [999, 1000, 1001]
    assert "tombstone" in rejects[1]["reason"]
    client = consumer(broker, "reader")
    client.assign([TopicPartition(alerts, 0, 0)])
    sent = client.consume(len(alerted(events)), 60)
    assert [json.loads(message.value()) for message in sent] == alerts_in(events, without=())
    assert [message.key().decode() for message in sent] == [RECORDS[n][1] for n in alerted(events)]
    client.assign([TopicPartition(dead, 0, 0)])
    assert json.loads(client.poll(60).value())["message"] == "/2dhcmJhZ2U="
    client.close()


@pytest.mark.parametrize(("start", "first"), [("latest", 3000), (iso(RECORDS[2500][0]), 2500)])
def test_a_start_at_the_end_or_at_a_time_holds_through_a_restart(daemon, broker, start, first):
    topic = broker.topic(2)
    broker.produce(topic, VALUES[:3000], [0, 1], STAMPS)
    daemon.configure(broker.config(topic) + f'start = "{start}"')
    daemon.start().until(lambda: committed(broker, "streamdet", topic, 2) == [1500, 1500])
    daemon.stop()
    broker.produce(topic, VALUES[3000:], [0, 1])
    daemon.start().until_read(4000 - first)


def test_replay_reads_a_stretch_of_a_topic_and_leaves_the_group_alone(daemon, broker, expected):
    topic = broker.topic(2)
    broker.produce(topic, VALUES, [0, 1], STAMPS)
    producer = broker.producer(**{"transactional.id": topic})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(topic, VALUES[96], partition=0)
    producer.flush(30)
    producer.abort_transaction(30)
    daemon.configure(broker.config(topic))
    whole = command("replay", "-c", "c.toml", cwd=daemon.folder)
    assert "read 4,000," in whole.stderr
    assert alerts_in(whole.events, without=PLACELESS) == expected
    bounds = ["--from", iso(RECORDS[1000][0]), "--until", iso(RECORDS[2501][0])]
    assert "read 1,501," in command("replay", "-c", "c.toml", *bounds, cwd=daemon.folder).stderr
    assert committed(broker, "streamdet", topic, 2) == [0, 0]
    assert sorted(os.listdir(daemon.folder)) == ["c.toml", "in"]


def test_records_deleted_unread_are_reported(daemon, broker):
    topic = broker.topic()
    broker.produce(topic, VALUES[:50])
    daemon.configure(broker.config(topic))
    daemon.start().until_read(50).stop()
    broker.produce(topic, VALUES[50:100])
    for future in broker.admin().delete_records([TopicPartition(topic, 0, 75)]).values():
        future.result(30)
    daemon.configure(broker.config(topic) + 'on_gap = "stop"')
    stopped = command("run", "-c", "c.toml", cwd=daemon.folder)
    assert (stopped.returncode, "25 records" in stopped.stderr) == (1, True)
    daemon.configure(broker.config(topic))
    assert daemon.start().until_read(75).metrics()["source_lost_records_total"] == 25


@pytest.mark.parametrize("count", [1200, 3000])
def test_a_re_created_topic_is_reported_and_read_from_its_start(daemon, broker, count):
    topic = broker.topic()
    broker.produce(topic, VALUES[:2000])
    daemon.configure(broker.config(topic))
    daemon.start().until_read(2000).stop()
    broker.admin().delete_topics([topic])[topic].result(30)
    broker.topic(name=topic)
    broker.produce(topic, messages(traffic(count, seed=1), first=2000))
    assert daemon.start().until_read(2000 + count).metrics()["source_restarts_total"] == 1
    ids = [alert["id"] for alert in alerts_in(daemon.events())]
    assert 2096 in alerted(daemon.events())
    assert len(set(ids)) == len(ids)


def test_an_outage_or_a_missing_topic_shows_and_loses_nothing(daemon, mock_cluster, expected):
    sinks = FILE_SINK + '[[sink]]\ntype = "kafka"\ntopic = "alerts"\ntimeout = 1\n'
    daemon.configure(mock_cluster.config("payments"), sinks)
    for topic in (mock_cluster.topic(2), mock_cluster.topic(name="alerts")):
        mock_cluster.hide(topic, True)
    daemon.start().until(lambda: "does not exist" in daemon.log())
    assert daemon.get("/readyz") == (503, "the source cannot be read\n")
    mock_cluster.hide("payments", False)
    mock_cluster.produce("payments", VALUES[:2000])
    daemon.until_read(2000).until(lambda: daemon.metrics()["sink_errors_total:kafka-1"])
    mock_cluster.go_down()
    daemon.until(lambda: not daemon.metrics()["source_up"])
    assert (daemon.get("/readyz")[0], daemon.get("/healthz")[0]) == (503, 200)
    mock_cluster.come_up()
    mock_cluster.hide("alerts", False)
    mock_cluster.produce("payments", VALUES[2000:], [1])
    assert alerts_in(daemon.until_read(4000).events(), without=PLACELESS) == expected
    daemon.until(lambda: not daemon.metrics()["sink_backlog_events:kafka-1"])
    daemon.until_ready()


def test_avro_is_decoded_and_waits_for_its_registry(daemon, broker, web, expected):
    fields = {"id": "long", "card": "string", "merchant": ["null", "string"], "amount": "double"}
    fields["time"] = {"type": "long", "logicalType": "timestamp-millis"}
    schema = {
        "type": "record",
        "name": "P",
        "fields": [{"name": n, "type": t} for n, t in fields.items()],
    }

    def encode(number, time, card, amount):
        body = io.BytesIO()
        record = {
            "id": number,
            "time": time * 1000,
            "card": card,
            "merchant": "shop",
            "amount": amount,
        }
        fastavro.schemaless_writer(body, schema, record)
        return b"\0\0\0\0\7" + body.getvalue()

    topic, values = (
        broker.topic(),
        [encode(number, *record) for number, record in enumerate(RECORDS)],
    )
    broker.produce(topic, [*values, values[0][:8], b"\0\0\0\0\6x", b"{}"])
    web.reply = lambda path, body: (503, {}, b"")
    daemon.configure(broker.config(topic) + f'schema_registry = "{web.url}"')
    daemon.start().until(lambda: "schema registry: it answered 503" in daemon.log())
    found = 200, {}, json.dumps({"schema": json.dumps(schema)}).encode()
    web.reply = lambda path, body: (
        found if path == "/schemas/ids/7" else (404, {}, b'{"error_code":40403}')
    )
    assert alerts_in(daemon.until_read(4003).events(), without=PLACELESS) == expected
    assert daemon.metrics()["records_total:rejected"] == 3


class SecureFront(socketserver.ThreadingTCPServer):
    """Puts TLS and SASL PLAIN in front of a broker that has neither."""

    daemon_threads = True

    def __init__(self, broker_port, authority):
        super().__init__(("127.0.0.1", 0), None)
        self.broker_port, self.context = broker_port, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(self.context)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def handle_error(self, request, address):
        pass

    def finish_request(self, request, address):
        with (
            self.context.wrap_socket(request, server_side=True) as secure,
            socket.create_connection(("127.0.0.1", self.broker_port)) as plain,
            secure.makefile("rb") as asked,
            plain.makefile("rb") as answered,
        ):
            admitted = False
            while message := asked.read(int.from_bytes(asked.read(4))):
                key, version = struct.unpack(">hh", message[:4])
                if key == 17:  # SaslHandshake
                    reply = message[4:8] + struct.pack(">hih", 0, 1, 5) + b"PLAIN"
                elif key == 36:  # SaslAuthenticate
                    admitted = b"\0me\0right" in message
                    code = struct.pack(">h", 0 if admitted else 58)
                    flexible = b"\0" + code + b"\0\1" + bytes(9)
                    reply = message[4:8] + (
                        flexible if version > 1 else code + b"\xff\xff" + bytes(4 + 8 * version)
                    )
                elif admitted or key == 18:  # ApiVersions
                    plain.sendall(len(message).to_bytes(4) + message)
                    reply = answered.read(int.from_bytes(answered.read(4)))
                    ports = [
                        b"127.0.0.1" + port.to_bytes(4)
                        for port in (self.broker_port, self.server_address[1])
                    ]
                    reply = reply.replace(*ports)
                else:
                    return
                secure.sendall(len(reply).to_bytes(4) + reply)


def test_tls_and_sasl_with_a_password_from_the_environment(daemon, mock_cluster):
    authority, port = trustme.CA(), int(mock_cluster.address.split(":")[1])
    authority.cert_pem.write_to_path(daemon.folder / "ca.pem")
    trustme.CA().cert_pem.write_to_path(daemon.folder / "other.pem")
    mock_cluster.produce(mock_cluster.topic(), VALUES[:100])
    with SecureFront(port, authority) as front:
        source = mock_cluster.config("payments").replace(str(port), str(front.server_address[1]))
        source += 'username = "me"\npassword = "${PASSWORD}"\nca_file = "ca.pem"\n'
        for password, config in [
            ("wr0ng", source),
            ("right", source.replace("ca.pem", "other.pem")),
        ]:
            daemon.configure(config)
            environment = os.environ | {"PASSWORD": password}
            result = command("replay", "-c", "c.toml", cwd=daemon.folder, env=environment)
            assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
            assert ("Authentication" if password == "wr0ng" else "CERTIFICATE") in result.stderr
            assert password not in result.stderr
        daemon.configure(source)
        daemon.start(env=environment).until_read(100).stop()
        front.shutdown()
