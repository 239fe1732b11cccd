"""The batch reader against kafka-python's `poll()`, and on damaged batches."""

import random
import struct
from compression import zstd

import pytest
from kafka import KafkaConsumer, TopicPartition
from kafka.record.legacy_records import LegacyRecordBatchBuilder
from support import record_batches as batches
from support.brokers import wait_for

from streamdet.sources.kafka import record_batches
from streamdet.sources.kafka.record_batches import RecordBatches

pytestmark = pytest.mark.kernels


def some_bytes(rng):
    return rng.choice([None, b"", rng.randbytes(rng.choice([1, 63, 64, 200, 9000]))])


def fill(log, rng):
    """Plain, compacted, old and transactional batches, with every codec."""
    for _ in range(40):
        producer, span = rng.choice([-1, -1, 1, 2, 3]), rng.randint(1, 12)
        if producer in log.open and rng.random() < 0.5:
            log.end_transaction(producer, commits=rng.random() < 0.5)
        elif rng.random() < 0.1:
            old = LegacyRecordBatchBuilder(rng.randrange(2), 0, 1 << 20)
            for step in range(span):
                old.append(log.end + step, rng.randrange(2**41), some_bytes(rng), some_bytes(rng))
            log.add_bytes(bytes(old.build()), span)
        else:
            records = [
                batches.record(
                    step,
                    rng.choice([0, -5, 2**40]),
                    some_bytes(rng),
                    some_bytes(rng),
                    [(b"name", some_bytes(rng)) for _ in range(rng.choice([0, 0, 3]))],
                )
                for step in sorted(rng.sample(range(span), rng.randint(0, span)))
            ]
            flags = rng.randrange(5) * bool(records) | rng.choice([0, batches.APPEND_TIME])
            if producer > 0:
                log.open.setdefault(producer, log.end)
                flags |= batches.TRANSACTIONAL
            log.add(records, span, rng.randrange(2**41), flags, producer)
    for producer in list(log.open):
        log.end_transaction(producer, commits=rng.random() < 0.5)
    log.append([b"last"])


def rows_of(messages):
    keys, values = (each.column().to_pylist() for each in (messages.keys, messages.values))
    times = messages.timestamps.tolist()
    return list(zip(messages.offsets.tolist(), times, keys, values, strict=True))


def read_all(data, end=100, aborted=(), enough=1 << 20):
    fetched, rows, damage = RecordBatches(data, aborted, end), [], None
    while fetched:
        messages, _, _, damage = fetched.unpack(enough)
        rows += rows_of(messages)
    return rows, damage


def test_it_returns_what_poll_returns(cluster):
    logs, starts, polled = cluster.topic(40), {}, {}
    client = KafkaConsumer(bootstrap_servers=cluster.address, isolation_level="read_committed")
    client.assign([TopicPartition("payments", number) for number in range(len(logs))])
    for number, log in enumerate(logs):
        fill(log, rng := random.Random(number))
        starts[number], polled[number] = rng.randrange(log.end // 2), []
        client.seek(TopicPartition("payments", number), starts[number])

    def has_all():
        for partition, run in client.poll(50, 10_000).items():
            polled[partition.partition] += [
                (m.offset, -1 if m.timestamp is None else m.timestamp, m.key, m.value) for m in run
            ]
        return all(run and run[-1][3] == b"last" for run in polled.values())

    with client:
        wait_for(has_all)
    for number, log in enumerate(logs):
        rng, offset, rows = random.Random(number), starts[number], []
        while offset < log.end:  # in fetches that cut their last batch short
            data, aborted = log.read(offset, rng.choice([1, 5000, 50_000, 10**7]))
            fetched = RecordBatches(data, [(first, who) for who, first in aborted], log.end)
            while fetched:
                messages, end, _, damage = fetched.unpack(rng.choice([1, 3000, 10**7]))
                assert damage is None
                rows += rows_of(messages.between(offset, log.end))
                offset = max(offset, end)
        assert rows == polled[number]
    assert sum(map(len, polled.values())) > 2000


RECORDS = [batches.record(n, n, b"key", b"value %d" % n, [(b"h", None)]) for n in range(3)]
FIRST = batches.batch(0, 3, RECORDS)


@pytest.mark.parametrize("codec", range(5))
def test_any_changed_bit_is_damage_and_the_batches_before_it_are_read(codec):
    second = batches.batch(3, 3, RECORDS, flags=codec)
    sound, _ = read_all(FIRST + second, 6)
    assert len(sound) == 6
    for bit in [
        *range(8 * 12),
        *range(8 * 16, 8 * len(second)),
    ]:  # the epoch is no part of a record
        changed = (int.from_bytes(second) ^ 1 << 8 * len(second) - 1 - bit).to_bytes(len(second))
        rows, damage = read_all(FIRST + changed, 6)
        assert rows == sound[:3]
        assert damage or struct.unpack_from(">i", changed, 8)[0] > len(second) - 12


@pytest.mark.parametrize(
    "records",
    [
        [RECORDS[0], RECORDS[0]],
        [batches.record(3, 0, None, b"past the last offset")],
        [RECORDS[0][:-1]],
        [RECORDS[0] + b"\0"],
        [batches.sized(b"\0\0\0" + batches.varint(-2) + b"\1\0")],
        [batches.sized(b"\0\0\0\1" + batches.varint(2**62) + b"\0")],
        [batches.sized(b"\0\0\0\1\1" + batches.varint(2**62))],
        [batches.sized(b"\0\0\0\1\1" + batches.varint(-1))],
        [batches.sized(b"\0\0\0\1\1\2\1\1")],
        [b"\xff" * 20],
        [b""] * 1000,
    ],
)
def test_malformed_records_under_a_right_checksum_are_damage(records):
    rows, damage = read_all(FIRST + batches.batch(3, 3, records) + batches.batch(6, 3, RECORDS))
    assert (len(rows), "record" in damage) == (3, True)


def test_a_batch_that_unpacks_past_the_limit_is_refused_and_frames_may_follow_each_other(
    monkeypatch,
):
    header = batches.batch(0, 3, RECORDS, flags=4)[:61]
    framed = batches.with_checksum(header + b"".join(map(zstd.compress, RECORDS)))
    assert read_all(framed) == read_all(FIRST)
    assert "cut short" in read_all(batches.with_checksum(framed[:-2]))[1]
    monkeypatch.setattr(record_batches, "MAX_BATCH_BYTES", len(FIRST) - 62)
    assert "more than the limit" in read_all(framed)[1]
