"""Real Kafka-protocol servers on loopback."""

import ctypes
import importlib.util
import os
import socket
import subprocess
import time
import uuid
from pathlib import Path

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=90):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def package_folder(name):
    return Path(importlib.util.find_spec(name).origin).parent


class Broker:
    address: str
    settings = ""  # what a config needs besides the address

    def admin(self):
        self._admin = getattr(self, "_admin", None) or AdminClient(
            {"bootstrap.servers": self.address}
        )
        return self._admin

    def topic(self, partitions=1, name=None):
        name = name or f"streamdet-test-{uuid.uuid4().hex[:8]}"
        self.admin().create_topics([NewTopic(name, partitions, 1, config={"retention.ms": "-1"})])[
            name
        ].result(30)
        return name

    def producer(self, **settings):
        return Producer({"bootstrap.servers": self.address, "log_level": 0, **settings})

    def produce(self, topic, values, partitions=(0,), timestamps=None, **settings):
        """The values, dealt out over the partitions in turn."""
        producer = self.producer(**settings)
        for index, value in enumerate(values):
            stamp = timestamps[index] if timestamps else 0
            producer.produce(
                topic, value, partition=partitions[index % len(partitions)], timestamp=stamp
            )
            if index % 50_000 == 49_999:
                producer.flush(30)
        assert producer.flush(30) == 0

    def config(self, topic):
        return f'[source]\nbootstrap_servers = "{self.address}"\ntopic = "{topic}"\n{self.settings}'


class Noida(Broker):
    """noida-db, or the broker in STREAMDET_TEST_KAFKA."""

    def __init__(self, folder):
        self._process = None
        if own := os.environ.get("STREAMDET_TEST_KAFKA"):
            self.address = own
            return
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        options = ["--only", "kafka", "--host", "127.0.0.1", "--kafka-port", str(port)]
        self._process = subprocess.Popen(
            [package_folder("noida_db") / "noida-db", "start", *options, "--data-dir", folder],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_for(lambda: is_listening(port))

    def close(self):
        self._admin = None
        if self._process:
            self._process.kill()
            self._process.wait()


class MockCluster(Broker):
    """librdkafka's mock cluster, whose broker can go down and come back."""

    settings = "api_version = [2, 3]\n"

    def __init__(self):
        folder = package_folder("confluent_kafka")
        candidates = [
            *folder.parent.glob("confluent_kafka.libs/librdkafka*"),
            *folder.glob(".dylibs/librdkafka*"),
        ]
        self._library = library = ctypes.CDLL(str(candidates[0]))
        library.rd_kafka_new.restype = library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
        library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        error = ctypes.create_string_buffer(512)
        self._client = ctypes.c_void_p(library.rd_kafka_new(0, None, error, ctypes.c_size_t(512)))
        self._cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(self._client, 1))
        self.address = library.rd_kafka_mock_cluster_bootstraps(self._cluster).decode()

    def topic(self, partitions=1, name="payments"):
        assert not self._library.rd_kafka_mock_topic_create(
            self._cluster, name.encode(), partitions, 1
        )
        return name

    def hide(self, name, hidden):
        """The mock creates any topic that is asked for, unless it has an error to give."""
        self._library.rd_kafka_mock_topic_set_error(self._cluster, name.encode(), 3 * hidden)

    def go_down(self):
        assert not self._library.rd_kafka_mock_broker_set_down(self._cluster, 1)

    def come_up(self):
        assert not self._library.rd_kafka_mock_broker_set_up(self._cluster, 1)

    def close(self):
        self._library.rd_kafka_mock_cluster_destroy(self._cluster)
        self._library.rd_kafka_destroy(self._client)
