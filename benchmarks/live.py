"""The daemon, measured from outside: its rate and latency on Kafka, and how soon it restarts."""

import json
import os
import statistics
import sys
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from end_to_end import run
from kafka import KafkaConsumer, TopicPartition

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.brokers import Noida
from support.daemons import Daemon, messages
from support.product import DEFAULT_CONFIG, MARCH, WITH_LOF, payments

ALERTS = '[[sink]]\ntype = "file"\npath = "out.jsonl"\n'
PARTITIONS = [0, 1, 2, 3]


@contextmanager
def own_broker():
    """It writes all its data again each second, which on the daemon's disk would stall commits."""
    with TemporaryDirectory(dir="/dev/shm") as folder, closing(Noida(folder)) as broker:
        yield broker


def with_fraud(records, every):
    """The last is a fraud too."""
    last = len(records) - 1
    return [
        (seconds, card, 3000.0 + number if number % every == 0 or number == last else amount)
        for number, (seconds, card, amount) in enumerate(records)
    ]


def started(folder, source, settings=DEFAULT_CONFIG):
    daemon = Daemon(folder)
    daemon.configure(source, ALERTS, settings)
    return daemon.start()


def bare_rate(broker, topic, count, partitions):
    consumer = KafkaConsumer(bootstrap_servers=broker.address, auto_offset_reset="earliest")
    consumer.assign([TopicPartition(topic, number) for number in range(partitions)])
    began, read = time.perf_counter(), 0
    while read < count:
        read += sum(map(len, consumer.poll(1000, 10_000).values()))
    seconds = time.perf_counter() - began
    consumer.close()
    return count / seconds


def daemon_rate(folder, broker, topic, count, settings=DEFAULT_CONFIG):
    """From its log line that it has started until the alert on the last record is in its file."""
    daemon = started(folder, broker.config(topic), settings)
    daemon.until(lambda: "started" in daemon.log())
    began = time.perf_counter()
    output, last = folder / "out.jsonl", b'"record_id":"%d"' % (count - 1)
    while not output.exists() or last not in output.read_bytes()[-100_000:]:
        time.sleep(0.02)
    seconds = time.perf_counter() - began
    daemon.until_read(count).stop()
    return count / seconds


def rates(data: Path, scratch: Path, count=700_000):
    print("| Topic | Bare loop, records/s | streamdet | Ratio |\n|---|---|---|---|")
    values = messages(with_fraud(payments(count, cards=5000), 1001))
    faults = [(b"{", b"<"), (b'"time": "', b'"time": "at '), (b'"amount": ', b'"amount":"?","a":')]
    spoilt = [v.replace(*faults[n % 3]) if n % 1000 == 0 else v for n, v in enumerate(values)]
    small = {"batch.size": 16_384}  # the default of Kafka's own producer
    for index, (label, number, sent, options) in enumerate(
        [
            ("4 partitions", 4, values, {}),
            ("in 16 kB batches", 4, values, small),
            ("64 partitions", 64, values, small),
            ("lz4", 4, values, small | {"compression.type": "lz4"}),
            ("zstd", 4, values, small | {"compression.type": "zstd"}),
            ("one bad message in 1,000", 4, spoilt, small),
        ]
    ):
        with own_broker() as broker:
            broker.produce(topic := broker.topic(number), sent, range(number), **options)
            pairs = [
                (
                    bare_rate(broker, topic, count, number),
                    daemon_rate(scratch / f"rate{index}-{n}", broker, topic, count),
                )
                for n in range(3)
            ]
        bare, ours = map(statistics.median, zip(*pairs, strict=True))
        print(f"| {label} | {bare:,.0f} | {ours:,.0f} | {ours / bare:.1f}x |", flush=True)


def partitions(data: Path, scratch: Path, count=500_000):
    print("| Partitions | One window, records/s | A window each |\n|---|---|---|")
    values = messages(with_fraud(payments(count, cards=5000), 1001))
    each = DEFAULT_CONFIG.replace("[window]", '[window]\nscope = "partition"')
    for number in (4, 64):
        with own_broker() as broker:
            topic = broker.topic(number)
            broker.produce(topic, values, range(number))
            rates = (
                daemon_rate(scratch / f"{number}-{index}", broker, topic, count, settings)
                for index, settings in enumerate([DEFAULT_CONFIG, each])
            )
            print(f"| {number} |", *(f"{rate:,.0f} |" for rate in rates), flush=True)


def latency(scratch: Path, label, settings, per_second=10_000, seconds=20, warm=30_000):
    """From just before a record is produced until its alert can be read from the file."""
    values = messages(with_fraud(payments(warm + per_second * seconds, cards=5000), 201))
    sent, seen, done = np.zeros(len(values)), {}, threading.Event()
    with own_broker() as broker:
        topic = broker.topic(len(PARTITIONS))
        broker.produce(topic, values[:warm], PARTITIONS)
        daemon = started(scratch / label, broker.config(topic), settings).until_read(warm)

        def watch():
            with (daemon.folder / "out.jsonl").open("rb") as file:
                file.seek(0, os.SEEK_END)
                rest = b""
                while not done.wait(0.001):
                    *lines, rest = (rest + file.read()).split(b"\n")
                    for alert in map(json.loads, lines):
                        if alert["detector"] == "distance":
                            seen[int(alert["record_id"])] = time.perf_counter()

        watcher = threading.Thread(target=watch)
        watcher.start()
        producer = broker.producer(**{"linger.ms": 2})
        producer.list_topics(topic)
        began = time.perf_counter()
        for first in range(warm, len(values), 10):
            time.sleep(max(0, began + (first - warm) / per_second - time.perf_counter()))
            sent[first : first + 10] = time.perf_counter()
            for number in range(first, first + 10):
                producer.produce(topic, values[number], partition=number % len(PARTITIONS))
            producer.poll(0)
        producer.flush(30)
        daemon.until_read(len(values)).stop()
        done.set()
        watcher.join()
    delays = [(moment - sent[number]) * 1e3 for number, moment in seen.items() if number >= warm]
    assert len(delays) > 0.8 * per_second * seconds / 201
    middle, high = np.percentile(delays, [50, 99])
    print(f"| latency, {label}, p50 / p99 | | {middle:.0f} / {high:.0f} ms | | p99 under 25 ms |")


def restart(scratch: Path, size=1_000_000):
    """A window of a million records, each of another card; then what one more record writes."""
    rng, count = np.random.default_rng(0), 2 * size - 1
    settings = DEFAULT_CONFIG.replace("length = 10000", f"length = {size}")
    daemon = Daemon(scratch / "restart")
    daemon.configure(sinks=ALERTS, settings=settings)
    table = {
        "id": np.arange(count),
        "time": (MARCH + np.arange(count)).astype("M8[s]"),
        "card": np.arange(count) % size,
        "merchant": np.zeros(count, int),
        "amount": rng.uniform(5, 150, count).round(2),
    }
    pa.parquet.write_table(pa.table(table), daemon.folder / "in" / "a.parquet")
    daemon.start().until_read(count).stop()
    times = []
    for attempt in range(3):
        daemon.append("b.jsonl", messages([(MARCH + count, "c", 1e6)], count + attempt)[0] + b"\n")
        output = daemon.folder / "out.jsonl"
        before, began = output.stat().st_size, time.perf_counter()
        daemon.start().until(lambda output=output, before=before: output.stat().st_size > before)
        times.append(time.perf_counter() - began)
        if attempt < 2:
            daemon.stop()

    def written():
        counters = Path(f"/proc/{daemon.process.pid}/io").read_text().split()
        return int(counters[counters.index("wchar:") + 1])

    before = written()
    for value in messages([(MARCH + count, "d", 20.0)] * 20):
        daemon.append("b.jsonl", value + b"\n")
        time.sleep(0.1)
    per_commit = (written() - before) / 20
    daemon.stop()
    ours = statistics.median(times)
    imports = statistics.median(
        run([sys.executable, "-c", "import numba, pyarrow"]) for _ in range(5)
    )
    print(f"| restart, s | {imports:.2f} | {ours:.2f} | {ours / imports:.1f}x | at most 20x |")
    print(f"| one record's checkpoint then | | {per_commit / 1000:.0f} kB | | |")


def latencies(data: Path, scratch: Path):
    print("| Measure | Baseline | streamdet | Ratio | Target |\n|---|---|---|---|---|", flush=True)
    audited = WITH_LOF + "[audit]\nevery = 10000\n"
    latency(scratch, "distance", DEFAULT_CONFIG)
    latency(scratch, "with LOF and audits", audited)
    labels = scratch / "labels.csv"
    labels.write_text("".join(f"{number}\n" for number in range(200, 230_000, 201)))
    learning = f'{audited}[labels]\npaths = ["{labels}"]\n[model]\nrefit = "10d"\n'
    latency(scratch, "with the model too", learning)


def all_rows(data: Path, scratch: Path):
    print("| Measure | Baseline | streamdet | Ratio | Target |\n|---|---|---|---|---|", flush=True)
    restart(scratch)
