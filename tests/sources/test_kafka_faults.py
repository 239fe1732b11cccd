"""What Apache Kafka does on a bad day, staged by the scripted cluster."""

import json
from contextlib import closing

import msgspec
import pytest
from support.brokers import wait_for
from support.chaos import survive_chaos
from support.daemons import FILE_SINK, messages, traffic
from support.product import alerted, command

from streamdet.core.batch import InputSchema
from streamdet.sources.kafka import fetcher, group, merge, partition, reader
from streamdet.sources.kafka.history import TopicHistory
from streamdet.sources.kafka.source import KafkaSource
from streamdet.sources.spec import SourceConfig


class Reading:
    """A source whose positions outlive it, as they do in a state folder."""

    def __init__(self, cluster):
        self.cluster, self.positions, self.ids, self.source = cluster, {}, [], None

    def start(self, **settings):
        self.close()
        config = SourceConfig(bootstrap_servers=self.cluster.address, topic="payments", **settings)
        self.source = KafkaSource(config, InputSchema((), ("id",)), self.positions)
        self.health = self.source.health
        return self

    def until(self, condition):
        def poll():
            if polled := self.source.poll(0.05):
                self.positions |= json.loads(msgspec.json.encode(polled.positions))
                self.ids += polled.batch.texts("id").to_pylist() if polled.batch else []
                self.source.committed()
            return condition()

        wait_for(poll, 30)
        return self

    def until_read(self, ids):
        self.until(lambda: ids[-1] in self.ids)
        assert "".join(self.ids) == ids
        return self

    def until_at(self, offset, number=0):
        name = f"kafka:payments:{number}"
        return self.until(lambda: self.positions.get(name, {}).get("next") == offset)

    def until_problem(self, words):
        return self.until(lambda: words in self.health.problems.get("kafka", ""))

    def close(self):
        if self.source:
            self.source.close()
        self.source = None


@pytest.fixture
def reading(cluster, monkeypatch):
    monkeypatch.setattr(fetcher, "_GRACE_SECONDS", 0.2)
    with closing(Reading(cluster)) as made:
        yield made


def write(log, ids, **options):
    for each in ids:
        log.append([b'{"id":"%s"}' % each.encode()], **options)


def test_reading_goes_on_after_a_partition_had_no_leader(cluster, reading):
    logs = cluster.topic(2)
    write(logs[0], "ab")
    reading.start().until_read("ab").until_at(0, 1)
    logs[0].elect(-1)
    reading.until_problem("partition 0 of 'payments': there is no leader")
    write(logs[0], "d")
    write(logs[1], "c")
    reading.until_read("abc")
    logs[0].elect(1)
    reading.until_read("abcd").until(lambda: not reading.health.problems)


@pytest.mark.parametrize("commits", [True, False])
def test_a_marker_that_the_cleaner_emptied_is_passed(cluster, reading, commits):
    (log,) = cluster.topic()
    log.end_transaction(7, commits, is_cleaned=True)
    write(log, "a", producer=8)
    log.end_transaction(8)
    reading.start().until_read("a")


def test_a_slow_reply_is_no_missing_topic(cluster, daemon):
    (log,) = cluster.topic()
    log.append(messages(traffic(100)))
    cluster.delays["ListOffsets"] = 3.5
    daemon.configure(cluster.config() + 'start = "latest"')
    daemon.start().until(lambda: cluster.commits)
    log.append(messages(traffic(5)))
    assert "not exist" not in daemon.until_read(5).log()


def test_a_start_at_the_end_holds_for_a_partition_that_had_no_leader(cluster, reading):
    logs = cluster.topic(2)
    write(logs[1], "old")
    logs[1].elect(-1)
    reading.start(start="latest").until_at(0).close()
    logs[1].elect(0)
    reading.start(start="latest").until_at(3, 1)
    write(logs[1], "a")
    reading.until_read("a")


@pytest.mark.parametrize("is_running", [True, False])
@pytest.mark.parametrize("new", ["X", "VWXYZ"])
def test_after_an_unclean_election_it_goes_on_at_the_divergence(cluster, reading, new, is_running):
    (log,) = cluster.topic()
    write(log, "abcde")
    reading.start().until_read("abcde")
    if not is_running:
        reading.close()
    with cluster.changed:
        log.elect(1, keeping=2)
        write(log, new)
    (reading if is_running else reading.start()).until_read("abcde" + new)
    assert (reading.health.truncated, reading.health.restarts) == (3, 0)


def test_a_leader_that_never_had_the_last_epoch_diverges_where_that_began(cluster, reading):
    (log,) = cluster.topic()
    write(log, "ab")
    log.elect(1)
    write(log, "cde")
    reading.start().until_read("abcde").close()
    log.elect(0, keeping=2)  # it goes on with records of epoch 0 that the other leader lacked
    log.epoch, log.epochs = 0, [(0, 0)]
    write(log, "XY")
    log.epoch = 1
    log.elect(0)
    write(log, "Z")
    reading.start().until_read("abcdeXYZ")


def test_a_leader_from_the_past_is_not_taken_for_a_truncation(cluster, reading):
    (log,) = cluster.topic()
    write(log, "ab")
    log.elect(1)
    write(log, "c")
    reading.start().until_read("abc").close()
    present = dict(vars(log))
    vars(log).update(epoch=0, leader=0, end=2, batches=log.batches[:2], epochs=[(0, 0)])
    reading.start().until_problem("from the past")
    vars(log).update(present)
    write(log, "d")
    reading.until_read("abcd")


@pytest.mark.parametrize(("new", "read"), [("abc", "c"), ("aXc", "aXc"), ("X", "X")])
def test_a_topic_with_a_new_id_is_read_from_its_start_unless_it_is_a_mirror(
    cluster, reading, new, read
):
    write(cluster.topic()[0], "ab")
    reading.start().until_read("ab").close()
    write(cluster.topic()[0], new)
    assert reading.start().until_read("ab" + read).health.restarts == (new == read)


def test_a_broker_that_is_cut_off_and_names_itself_leader_is_not_believed(cluster, reading):
    (log,) = cluster.topic()
    write(log, "ab")
    reading.start(client={"metadata_max_age_ms": 50}).until_read("ab")
    cluster.cut_off(0)
    log.elect(1)
    write(log, "cd")
    asked = reading.until_read("abcd").cluster.requests["Metadata"]
    reading.until(lambda: cluster.requests["Metadata"] > asked + 4)
    write(log, "e")
    assert not reading.until_read("abcde").health.problems


def test_a_replay_ends_at_a_tail_that_is_compacted_away(cluster, monkeypatch):
    monkeypatch.setattr(partition, "_DRY_SECONDS", 0.3)
    (log,) = cluster.topic()
    write(log, "abc")
    del log.batches[1:]
    source = SourceConfig(bootstrap_servers=cluster.address, topic="payments")
    assert list(map(len, TopicHistory(source, InputSchema((), ("id",)), None, None))) == [1]


@pytest.mark.parametrize("from_the_start", [True, False])
def test_a_broker_that_hangs_holds_up_only_its_own_partitions(
    cluster, reading, monkeypatch, from_the_start
):
    monkeypatch.setattr(fetcher, "_SILENCE_SECONDS", 0.3)
    monkeypatch.setattr(reader, "_TIMEOUT_SECONDS", 0.3)
    logs = cluster.topic(2)
    if not from_the_start:
        reading.start().until(lambda: not reading.source.is_behind)
    cluster.nodes[0].awake.clear()
    (reading.start() if from_the_start else reading).until_problem("partition 0 of")
    write(logs[0], "b")
    write(logs[1], "a")
    reading.until_read("a")
    logs[0].elect(1)
    reading.until_read("ab")
    cluster.nodes[0].awake.set()


def test_a_position_passes_markers_so_that_retention_leaves_no_gap(cluster, reading):
    (log,) = cluster.topic()
    write(log, "a", producer=1)
    log.end_transaction(1)
    write(log, "XY", producer=1)
    log.end_transaction(1, commits=False)
    write(log, "b", producer=2)
    reading.start().until_read("a").until_at(5).close()
    log.delete_before(5)
    log.end_transaction(2)
    assert reading.start(on_gap="stop").until_read("ab").health.lost == 0


def test_idle_offsets_are_committed_again(cluster, reading, monkeypatch):
    monkeypatch.setattr(group, "_RENEW_SECONDS", 0.2)
    write(cluster.topic()[0], "ab")
    committed = {("streamdet", "payments", 0): (2, "shard 1/1")}
    reading.start(shard="1/1").until(lambda: cluster.commits == committed)
    cluster.commits.clear()
    reading.until(lambda: cluster.commits == committed)


def test_a_damaged_batch_is_told_and_stops_only_its_partition(cluster, reading, monkeypatch):
    monkeypatch.setattr(partition, "_DAMAGE_SECONDS", 0.1)
    monkeypatch.setattr(reader, "_TIMEOUT_SECONDS", 0.3)
    logs = cluster.topic(2)
    write(logs[0], "acd")
    sound = logs[0].batches[1]
    logs[0].batches[1] = (*sound[:3], sound[3].replace(b'"c"', b'"X"'))
    alone = {"max_partition_fetch_bytes": 1}  # so that the last sound batch comes again by itself
    reading.start(client=alone).until_problem("offset 1 is damaged, as its checksum is wrong")
    write(logs[1], "b")
    reading.until_read("ab")
    logs[0].batches[1] = sound
    reading.until_read("abcd")


def test_a_hang_shows_without_a_break_when_requests_time_out(cluster, reading):
    cluster.topic()
    reading.start(client={"request_timeout_ms": 300}).until(lambda: not reading.source.is_behind)
    cluster.nodes[0].awake.clear()
    told = [reading.until_problem("does not answer").health.problems["kafka"]]
    reading.until(lambda: told.append(reading.health.problems.get("kafka")) or len(told) > 20)
    assert len(set(told)) == 1
    cluster.nodes[0].awake.set()


def test_an_unforeseen_exception_shows_and_connects_again(cluster, reading, monkeypatch):
    write(cluster.topic()[0], "ab")
    with monkeypatch.context() as patched:
        patched.setattr(merge.Merge, "add", lambda *arguments: 1 / 0)
        reading.start().until_problem("ZeroDivisionError")
    reading.until_read("ab").until(lambda: not reading.health.problems)


def test_batches_above_the_fetch_size_come_in_turn_and_merge_by_time(cluster, reading):
    logs = cluster.topic(6)
    for time_, each in enumerate("abcdefghijklmnopqr"):
        write(logs[5 - time_ % 6], each, time=time_)
    sizes = {"fetch_max_bytes": 10, "max_partition_fetch_bytes": 10}
    reading.start(client=sizes).until_read("abcdefghijklmnopqr")


@pytest.mark.parametrize("denied", ["describe group", "read group", "topic"])
def test_check_names_the_acl_that_is_missing(cluster, daemon, denied):
    cluster.topic()[0].append(messages(traffic(10)))
    daemon.configure(cluster.config())
    cluster.denied.add(denied)
    checked = command("run", "--check", "-c", "c.toml", cwd=daemon.folder)
    assert (checked.returncode, "needs the ACL READ" in checked.stderr) == (1, True)
    assert ("the group 'streamdet'" in checked.stderr) == (denied != "topic")
    assert not cluster.commits


def test_a_group_that_is_refused_is_told_once(cluster, reading, monkeypatch, caplog):
    monkeypatch.setattr(group, "_PAUSE_SECONDS", 0.01)
    write(cluster.topic()[0], "a")
    cluster.denied.add("read group")
    reading.start().until_read("a").until(lambda: cluster.requests["OffsetCommit"] > 3)
    assert caplog.text.count("needs the ACL") == 1


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("request_timeout = 1", "did you mean 'request_timeout_ms'"),
        ('request_timeout_ms = "1m"', "must be a whole number"),
        ("request_timeout_ms = 50", "above fetch_max_wait_ms"),
        ('isolation_level = "read_uncommitted"', "cannot be set"),
    ],
)
def test_a_wrong_client_setting_is_refused(daemon, cluster, setting, complaint):
    daemon.configure(f"{cluster.config()}[source.client]\n{setting}")
    result = command("run", "--check", "-c", "c.toml", cwd=daemon.folder)
    assert (result.returncode, complaint in result.stderr) == (2, True)


def test_a_sink_takes_the_client_settings_and_outlasts_a_leader_change(cluster, daemon):
    (log,), (alerts,) = cluster.topic(), cluster.topic(name="alerts")
    values = messages(traffic(2000))
    client = "[source.client]\nsession_timeout_ms = 30000\nmax_request_size = 300\n"
    sink = FILE_SINK + '[[sink]]\ntype = "kafka"\ntopic = "alerts"\ntimeout = 0.5\n'
    daemon.configure(cluster.config() + client, sink)
    log.append(values[:1500])
    count = len(alerted(daemon.start().until_read(1500).events()))
    daemon.until(lambda: daemon.metrics()["sink_set_aside_events:kafka-1"] == count)
    daemon.stop()
    alerts.elect(-1)
    daemon.configure(cluster.config(), sink)
    log.append(values[1500:])
    daemon.start().until(lambda: daemon.metrics().get("sink_errors_total:kafka-1"))
    alerts.elect(1)
    count = len(alerted(daemon.until_read(2000).events()))
    daemon.until(lambda: not daemon.metrics()["sink_set_aside_events:kafka-1"])
    assert alerts.end == count > 10


def test_chaos_loses_and_repeats_no_alert(cluster, tmp_path):
    assert survive_chaos(tmp_path, cluster, faults=14) > 20
