"""Shards of a topic."""

import shutil
import signal

from support.daemons import SETTINGS, messages, traffic
from support.product import command

from streamdet.sinks.file import FileSink
from streamdet.storage.journal import Entry

BY_PARTITION = (
    SETTINGS.replace("[window]", '[window]\nscope = "partition"') + "[lof]\nneighbors = 10\n"
)
PARTITIONS = tuple(range(6))


def alert_ids(*daemons):
    return sorted(e["id"] for daemon in daemons for e in daemon.events() if e["type"] == "alert")


def with_default_formats(daemon, count):
    daemon.until_read(count).until(lambda: not daemon.metrics()["lof_waiting_slides"])
    return daemon.until_read(count)


def test_shards_through_a_kill_and_a_new_split_give_one_daemons_alerts(daemons, broker):
    topic, values = broker.topic(6), messages(traffic(18_000))
    values[7000] = b"garbage"

    def shard(daemon, share):
        source = broker.config(topic) + (f'shard = "{share}"\ngroup = "{topic}"\n' if share else "")
        daemon.configure(source, settings=BY_PARTITION)
        return daemon.start()

    three = [shard(daemons(), f"{number}/3") for number in (1, 2, 3)]
    broker.produce(topic, values[:7800], PARTITIONS)
    three[1].until(three[1].read)
    broker.produce(topic, values[7800:12_000], PARTITIONS)
    three[1].stop(signal.SIGKILL)
    three[1].start()
    assert [with_default_formats(daemon, 4000).stop() for daemon in three] == [0, 0, 0]
    assert sorted(path.name for path in (three[0].folder / "state").iterdir()) == [
        "partition-1",
        "partition-4",
    ]

    assert shard(three[0], "1/2").process.wait(60) == 1
    assert "shard 3/3 has read partition 3 further" in three[0].log()
    assert (
        "shard 3/3 has read"
        in command("run", "-c", "c.toml", "--check", cwd=three[0].folder).stderr
    )
    for folder in [path for daemon in three for path in (daemon.folder / "state").iterdir()]:
        owner = three[0] if int(folder.name[-1]) % 2 else three[1]
        shutil.move(folder, owner.folder / "state" / folder.name)
    two = [shard(three[0], "1/2"), shard(three[1], "2/2")]
    broker.produce(topic, values[12_000:], PARTITIONS)
    for daemon in two:
        with_default_formats(daemon, 9000)

    single = with_default_formats(shard(daemons(), None), 18_000)
    assert alert_ids(*three) == alert_ids(single)
    assert len(set(alert_ids(single))) == len(alert_ids(single)) > 200
    replayed = command("replay", "-c", "c.toml", "--events", "alert", cwd=single.folder).events
    by_distance = {event["id"] for event in replayed if event["detector"] == "distance"}
    assert by_distance == {e["id"] for e in single.events() if e.get("detector") == "distance"}
    explained = command("explain", "17944", "-c", "c.toml", "--json", cwd=single.folder).events
    assert [(each["group"], each["flagged"]) for each in explained] == [("4", True)]

    single.stop()
    single.configure(broker.config(topic))
    assert "another window.scope" in command("run", "-c", "c.toml", cwd=single.folder).stderr


def test_a_crash_repeats_no_line_in_a_file_that_partitions_share(tmp_path):
    entries = [Entry("alert", 0, None, b'{"n":%d}' % number) for number in range(4)]
    outlet, marks = FileSink(str(tmp_path / "out")), [{}]
    for count in (1, 2, 4):  # each send but the last is followed by a crash, and by another's line
        outlet.send(entries[:count], marks[-1], marks.append)
        outlet.send([Entry("alert", 0, None, b"other")], {}, lambda mark: None)
    lines = (tmp_path / "out").read_bytes().splitlines()
    assert [line for line in lines if line != b"other"] == [entry.body for entry in entries]
