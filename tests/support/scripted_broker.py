"""A cluster that has faults on demand, and answers as Apache Kafka does, over real sockets."""

import socket
import socketserver
import struct
import threading
import time
import uuid
from bisect import bisect_right
from collections import Counter
from contextlib import suppress
from copy import copy

from kafka.protocol import consumer, metadata, producer
from kafka.record import MemoryRecords

from support import record_batches as batches
from support.brokers import Broker

OUT_OF_RANGE, UNKNOWN_TOPIC, NO_LEADER, NOT_LEADER = 1, 3, 5, 6
UNKNOWN_MEMBER, TOPIC_DENIED, GROUP_DENIED, FENCED_EPOCH, UNKNOWN_EPOCH = 25, 29, 30, 74, 75
APIS = {  # by name: the module of its classes, and its latest version here
    "ApiVersions": (metadata, 4),
    "Metadata": (metadata, 12),
    "FindCoordinator": (metadata, 3),
    "Fetch": (consumer, 12),
    "ListOffsets": (consumer, 7),
    "OffsetForLeaderEpoch": (consumer, 4),
    "OffsetCommit": (consumer, 8),
    "OffsetFetch": (consumer, 7),
    "Heartbeat": (consumer, 4),
    "Produce": (producer, 9),
    "InitProducerId": (producer, 4),
}
NAMES = {getattr(module, f"{name}Request").API_KEY: name for name, (module, _) in APIS.items()}


class Log:
    """One partition."""

    def __init__(self, leader, changed):
        self.leader, self.epoch, self.epochs = leader, 0, [(0, 0)]
        self.start = self.end = 0
        self.batches = []  # each one's first offset, the offset after it, its time and its bytes
        self.open, self.aborted = {}, []  # by producer, a first offset; producer, first and last
        self._changed = changed

    @property
    def stable_end(self):
        return min(self.open.values(), default=self.end)

    def add(self, records, span=None, time=0, flags=0, producer=-1):
        span = span or len(records)
        self.add_bytes(
            batches.batch(self.end, span, records, time, flags, producer, self.epoch), span, time
        )

    def add_bytes(self, data, span, time=0):
        with self._changed:
            self.batches.append((self.end, self.end + span, time, data))
            self.end += span
            self._changed.notify_all()

    def append(self, values, keys=None, producer=-1, flags=0, time=0):
        """With a producer, they are part of its transaction."""
        pairs = zip(keys or [None] * len(values), values, strict=True)
        records = [batches.record(step, 0, *pair) for step, pair in enumerate(pairs)]
        if producer >= 0:
            self.open.setdefault(producer, self.end)
            flags |= batches.TRANSACTIONAL
        self.add(records, time=time, flags=flags, producer=producer)

    def end_transaction(self, producer, commits=True, is_cleaned=False):
        with self._changed:
            first = self.open.pop(producer, self.end)
            if not commits:
                self.aborted.append((producer, first, self.end))
            records = [] if is_cleaned else [batches.marker(commits)]
            self.add(records, 1, flags=batches.TRANSACTIONAL | batches.CONTROL, producer=producer)

    def elect(self, leader, keeping=None):
        """A leader of -1 is none. One that is unclean has only the batches before `keeping`."""
        with self._changed:
            if keeping is not None:
                self.batches = [each for each in self.batches if each[1] <= keeping]
                self.end = self.batches[-1][1] if self.batches else self.start
            self.leader, self.epoch = leader, self.epoch + 1
            self.epochs = [*(e for e in self.epochs if e[1] < self.end), (self.epoch, self.end)]
            self._changed.notify_all()

    def delete_before(self, offset):
        with self._changed:
            self.start, self.batches = offset, [each for each in self.batches if each[1] > offset]

    def read(self, offset, limit, is_first=True):
        """The bytes from an offset's batch on, cut at `limit`, and the aborted transactions."""
        data, end = b"", offset
        for first, after, _, more in self.batches[
            bisect_right(self.batches, offset, key=lambda b: b[1]) :
        ]:
            if first >= self.stable_end or (data and len(data) >= limit):
                break
            if not data and len(more) > limit:
                data, end = (more, after) if is_first else (b"", end)
                break
            data, end = (data + more)[:limit], after
        return data, [
            (who, first) for who, first, last in self.aborted if last >= offset and first < end
        ]

    def end_of(self, asked):
        """An epoch and an offset, as Kafka's LeaderEpochFileCache.endOffsetFor gives them."""
        if asked == self.epoch:
            return asked, self.end
        later = [first for epoch, first in self.epochs if epoch > asked]
        earlier = [epoch for epoch, _ in self.epochs if epoch <= asked]
        return (max(earlier, default=asked), later[0]) if later else (-1, -1)


def frozen(log):
    twin = copy(log)
    twin.batches, twin.epochs = list(log.batches), list(log.epochs)
    return twin


class Node(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 100

    def __init__(self, cluster, number):
        super().__init__(("127.0.0.1", 0), None)
        self.cluster, self.number, self.sockets = cluster, number, set()
        self.awake = threading.Event()  # without it, the node takes requests and answers none
        self.awake.set()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def drop_connections(self):
        for each in list(self.sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def finish_request(self, connection, address):
        self.sockets.add(connection)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(ConnectionError), connection.makefile("rb") as stream:
            while message := stream.read(int.from_bytes(stream.read(4))):
                key, version, number = struct.unpack_from(">hhi", message)
                name, module = NAMES[key], APIS[NAMES[key]][0]
                request = getattr(module, f"{name}Request").decode(message, version, header=True)
                self.awake.wait()
                kind = getattr(module, f"{name}Response")
                with self.cluster.changed:
                    self.cluster.requests[name] += 1
                    reply = _built(kind, getattr(self.cluster, f"on_{name}")(request, self.number))
                time.sleep(self.cluster.delays.pop(name, 0))
                self.awake.wait()
                reply.API_VERSION = version
                reply.with_header(correlation_id=number)
                connection.sendall(reply.encode(header=True, framed=True))
        self.sockets.discard(connection)


def _built(kind, values):
    """One of kafka-python's protocol objects, from nested dicts."""
    fields = kind.fields
    return kind(
        **{
            name: [_built(fields[name].data_class, each) for each in value]
            if fields[name].is_struct_array()
            else value
            for name, value in values.items()
        }
    )


class ScriptedCluster(Broker):
    def __init__(self, nodes=2):
        self.changed = threading.Condition()
        self.topics, self.ids, self.commits, self.stale = {}, {}, {}, {}
        self.delays = {}  # by a request's name, for its next reply
        self.requests = Counter()
        self.denied = set()  # "topic", "describe group" or "read group"
        self.nodes = [Node(self, number) for number in range(nodes)]
        self.address = ",".join(f"127.0.0.1:{node.server_address[1]}" for node in self.nodes)

    def topic(self, partitions=1, name="payments"):
        """Make it, or make it again, and return its logs."""
        with self.changed:
            self.ids[name] = uuid.uuid4()
            self.topics[name] = [Log(n % len(self.nodes), self.changed) for n in range(partitions)]
        return self.topics[name]

    def cut_off(self, node):
        """From now on that node knows only the partitions as they are now."""
        self.stale[node] = {name: list(map(frozen, logs)) for name, logs in self.topics.items()}

    def config(self, topic="payments"):
        return super().config(topic)

    def close(self):
        for node in self.nodes:
            node.awake.set()
            node.shutdown()
            node.drop_connections()
            node.server_close()

    def _log(self, topic, number, node, epoch=-1):
        """The log if this node leads it, and else an error code."""
        if "topic" in self.denied:
            return None, TOPIC_DENIED
        if number >= len(logs := self.stale.get(node, self.topics).get(topic, [])):
            return None, UNKNOWN_TOPIC
        if epoch not in (-1, logs[number].epoch):
            return None, FENCED_EPOCH if epoch < logs[number].epoch else UNKNOWN_EPOCH
        return (logs[number], 0) if logs[number].leader == node else (None, NOT_LEADER)

    def _place(self, node):
        return {"node_id": node.number, "host": "127.0.0.1", "port": node.server_address[1]}

    def on_ApiVersions(self, request, node):
        keys = [
            {"api_key": k, "min_version": 0, "max_version": APIS[n][1]} for k, n in NAMES.items()
        ]
        return {"api_keys": keys}

    def on_Metadata(self, request, node):
        def topic(name):
            if "topic" in self.denied or name not in self.topics:
                code = TOPIC_DENIED if "topic" in self.denied else UNKNOWN_TOPIC
                return {"name": name, "error_code": code, "partitions": []}
            partitions = [
                {
                    "error_code": NO_LEADER * (log.leader < 0),
                    "partition_index": number,
                    "leader_id": log.leader,
                    "leader_epoch": log.epoch,
                }
                for number, log in enumerate(self.stale.get(node, self.topics)[name])
            ]
            return {"name": name, "topic_id": self.ids[name], "partitions": partitions}

        names = self.topics if request.topics is None else [each.name for each in request.topics]
        return {"brokers": list(map(self._place, self.nodes)), "topics": list(map(topic, names))}

    def on_Fetch(self, request, node):
        deadline = time.monotonic() + request.max_wait_ms / 1000
        while True:
            room, topics = request.max_bytes, []
            for topic in request.topics:
                parts = []
                for asked in topic.partitions:
                    parts.append(
                        self._fetch(topic.topic, asked, node, room, room == request.max_bytes)
                    )
                    room -= len(parts[-1]["records"])
                topics.append({"topic": topic.topic, "partitions": parts})
            has_error = any(part["error_code"] for each in topics for part in each["partitions"])
            if (
                room < request.max_bytes
                or has_error
                or not self.changed.wait(deadline - time.monotonic())
            ):
                return {"responses": topics}

    def _fetch(self, topic, asked, node, room, is_first):
        log, code = self._log(topic, asked.partition, node, asked.current_leader_epoch)
        if log and not log.start <= asked.fetch_offset <= log.end:
            code = OUT_OF_RANGE
        part = {"partition_index": asked.partition, "error_code": code, "records": b""}
        if code:
            return part | {"high_watermark": -1}
        data, aborted = log.read(asked.fetch_offset, min(room, asked.partition_max_bytes), is_first)
        return part | {
            "high_watermark": log.end,
            "last_stable_offset": log.stable_end,
            "log_start_offset": log.start,
            "aborted_transactions": [{"producer_id": p, "first_offset": f} for p, f in aborted],
            "records": data,
        }

    def on_ListOffsets(self, request, node):
        def part(topic, asked):
            log, code = self._log(topic, asked.partition_index, node, asked.current_leader_epoch)
            found = {"partition_index": asked.partition_index, "error_code": code}
            if log and asked.timestamp == -1:
                return found | {"offset": log.stable_end, "leader_epoch": log.epoch}
            if log:
                later = (each[0] for each in log.batches if each[2] >= asked.timestamp)
                offset = log.start if asked.timestamp == -2 else next(later, -1)
                epoch = max((e for e, first in log.epochs if first <= offset), default=-1)
                return found | {"offset": offset, "leader_epoch": epoch}
            return found

        return {"topics": _by_topic(request.topics, part)}

    def on_OffsetForLeaderEpoch(self, request, node):
        def part(topic, asked):
            log, code = self._log(topic, asked.partition, node, asked.current_leader_epoch)
            epoch, end = log.end_of(asked.leader_epoch) if log else (-1, -1)
            found = {"partition": asked.partition, "error_code": code}
            return found | {"leader_epoch": epoch, "end_offset": end}

        return {"topics": _by_topic(request.topics, part, "topic")}

    def on_FindCoordinator(self, request, node):
        code = GROUP_DENIED * ("describe group" in self.denied)
        return {"error_code": code, "error_message": None, **self._place(self.nodes[0])}

    def on_Heartbeat(self, request, node):
        return {"error_code": GROUP_DENIED if "read group" in self.denied else UNKNOWN_MEMBER}

    def on_OffsetCommit(self, request, node):
        def part(topic, asked):
            if not (code := GROUP_DENIED * ("read group" in self.denied)):
                commit = asked.committed_offset, asked.committed_metadata
                self.commits[request.group_id, topic, asked.partition_index] = commit
            return {"partition_index": asked.partition_index, "error_code": code}

        return {"topics": _by_topic(request.topics, part)}

    def on_OffsetFetch(self, request, node):
        def part(topic, number):
            offset, note = self.commits.get((request.group_id, topic, number), (-1, ""))
            return {"partition_index": number, "committed_offset": offset, "metadata": note}

        return {"topics": _by_topic(request.topics, part, within="partition_indexes")}

    def on_InitProducerId(self, request, node):
        return {"producer_id": 1000 + self.requests["InitProducerId"], "producer_epoch": 0}

    def on_Produce(self, request, node):
        def part(topic, sent):
            log, code = self._log(topic, sent.index, node)
            first = log.end if log else -1
            for batch in MemoryRecords(sent.records) if log else ():
                keys, values = zip(*((each.key, each.value) for each in batch), strict=True)
                log.append(values, keys)
            return {"index": sent.index, "error_code": code, "base_offset": first}

        topics = _by_topic(
            request.topic_data, part, within="partition_data", to="partition_responses"
        )
        return {"responses": topics}


def _by_topic(topics, part, name="name", within="partitions", to="partitions"):
    return [
        {
            name: getattr(topic, name),
            to: [part(getattr(topic, name), each) for each in getattr(topic, within)],
        }
        for topic in topics
    ]
