"""The daemon goes on, or its probes say why not."""

import os
import resource
import signal
import socket
import subprocess
import sys
import tracemalloc
from contextlib import ExitStack, closing

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from daemons import FILE_SINK, FILES, SETTINGS, alerts_in, messages, traffic
from support import STREAMDET, alerted, as_batch_with, as_csv, command, config_with

from streamdet.core.batch import InputSchema
from streamdet.sources.files.reader import Files
from streamdet.state.checkpoint import Checkpoint
from streamdet.state.folders import open_folder

HEADER, *ROWS = as_csv(traffic(3000)).splitlines(keepends=True)


def reload(daemon):
    reloads = daemon.log().count(" config")
    daemon.process.send_signal(signal.SIGHUP)
    daemon.until(lambda: daemon.log().count(" config") > reloads)


def test_a_refused_event_is_set_aside_and_tried_again(daemon, web):
    refusing = {b'"record_id":"96"': 400, b'"record_id":"193"': 422}
    web.reply = lambda path, body: (
        next((code for text, code in refusing.items() if text + b',"time"' in body), 200),
        {},
        b"",
    )
    daemon.configure(sinks=f'{FILE_SINK}[[sink]]\ntype = "webhook"\nurl = "{web.url}"\n')
    daemon.append("a.csv", HEADER + "".join(ROWS))
    expected = alerted(daemon.start().until_read(3000).events())
    daemon.until(lambda: not daemon.metrics()["sink_backlog_events:webhook-1"])
    assert alerted(web.accepted()) == [n for n in expected if n not in (96, 193)]
    assert daemon.metrics()["sink_refused_events_total:webhook-1"] == 2
    assert (daemon.get("/readyz")[0], daemon.log().count("is set aside")) == (200, 2)
    replayed = command("replay", "in/a.csv", "-c", "c.toml", "--sinks", cwd=daemon.folder)
    assert (replayed.returncode, "refused 2 events" in replayed.stderr) == (1, True)

    web.requests.clear()
    del refusing[b'"record_id":"193"']
    reload(daemon)
    daemon.until(lambda: daemon.metrics()["sink_set_aside_events:webhook-1"] == 1)
    daemon.stop()
    refusing.clear()
    daemon.configure(sinks=f'{FILE_SINK}[[sink]]\ntype = "webhook"\nurl = "{web.url}/new"\n')
    daemon.start().until(lambda: len(web.accepted()) == 2)
    assert alerted(web.accepted()) == [193, 96]


def test_a_webhook_that_refuses_everything_fails_readiness_and_stops_nothing(daemon, web):
    web.reply = lambda path, body: (415, {}, b"")
    sink = f'[[sink]]\ntype = "webhook"\nurl = "{web.url}"\n[state]\nmax_backlog = 15\n'
    daemon.configure(sinks=sink)
    daemon.append("a.csv", HEADER + "".join(ROWS[:2000]))
    daemon.start().until(lambda: "refusing every event" in daemon.get("/readyz")[1])
    daemon.until(lambda: not daemon.metrics()["sink_backlog_events:webhook-1"])
    assert daemon.metrics()["sink_set_aside_events:webhook-1"] == 15
    web.reply = lambda path, body: (200, {}, b"")
    daemon.append("a.csv", "".join(ROWS[2000:]))
    daemon.until_read(3000).until_ready()


def test_an_event_too_large_for_kafka_is_set_aside(daemon, broker):
    topic = broker.topic()
    sink = f'[[sink]]\ntype = "kafka"\ntopic = "{topic}"\nevents = ["alert", "window"]\n'
    settings = SETTINGS.replace("length = 1500", "length = 9000").replace("= 1000\n", "= 1500\n")
    daemon.configure(
        sinks=f'{sink}bootstrap_servers = "{broker.address}"\n',
        settings=settings + "radius = 1e-9\n",
    )
    rows = ("x" * 990 + row for row in ROWS[:1510])  # the first slide lists 1.5 MB of ids
    daemon.append("a.csv", HEADER + "".join(rows))
    daemon.start().until(lambda: daemon.metrics().get("sink_refused_events_total:kafka-1") == 1)
    daemon.until(lambda: not daemon.metrics()["sink_backlog_events:kafka-1"])
    assert (daemon.get("/readyz")[0], "too large" in daemon.log()) == (200, True)


@pytest.mark.parametrize("warmup", [10, 1000])
def test_a_trickle_in_many_groups_costs_little_disk_and_memory(tmp_path, warmup):
    groups, config = 10, config_with(window={"by": "shop", "warmup": warmup})
    batch = as_batch_with(traffic(groups * 160), text_shop=[str(n) for n in range(groups)] * 160)

    def used():
        database.run("PRAGMA wal_checkpoint(TRUNCATE)")
        disk = sum(path.stat().st_size for path in tmp_path.rglob("*"))
        return disk, tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes()

    with closing(open_folder(tmp_path)) as database:
        checkpoint = Checkpoint(database, config)
        pipeline, _ = checkpoint.restore(["alert"])
        for commit in range(160):
            if commit == 60:
                tracemalloc.start()
                before = used()
            step = pipeline.process(batch.slice(commit * groups, (commit + 1) * groups))
            with database.transaction():
                checkpoint.save(pipeline, step)
        disk, memory = (
            (now - then) / (100 * groups) for now, then in zip(used(), before, strict=True)
        )
        tracemalloc.stop()
    assert disk <= 600
    assert memory <= 2000


def test_arrows_threads_are_given_no_python_object(tmp_path, monkeypatch):
    """One that frees such an object while the interpreter shuts down hangs the process."""
    given = []

    def spy(module, name):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, **k: given.append(a[0]) or real(*a, **k))

    spy(pa.csv, "read_csv")
    spy(pa.parquet, "ParquetFile")
    monkeypatch.setattr(pa, "py_buffer", None)
    (tmp_path / "plain").write_text("x\n1\n")
    (tmp_path / "quoted").write_text('x\n"1"\n')
    pa.parquet.write_table(pa.table({"x": [1]}), tmp_path / "parquet")
    paths = [str(tmp_path / name) for name in ("plain", "quoted", "parquet")]
    assert sum(map(len, Files(paths, InputSchema(("x",))))) == 3
    assert set(map(type, given)) == {pa.Buffer, pa.OSFile}


def test_a_reload_with_an_unreadable_key_file_is_refused(daemon):
    daemon.start().until_ready()
    daemon.configure(sinks=FILE_SINK + '[state]\nkey_file = "in"\n')
    reload(daemon)
    daemon.append("a.csv", HEADER + "".join(ROWS))
    assert daemon.until_read(3000).metrics()["config_reload_failures_total"] == 1


@pytest.mark.parametrize("closed", ["its reader", "itself"])
def test_a_closed_stderr_ends_nothing(daemon, closed):
    (daemon.folder / "log").touch()
    shell = ["/bin/sh", "-c", 'exec "$@"' + " 2>&-" * (closed == "itself"), "sh"]
    with (daemon.folder / "stdout").open("wb") as stdout:
        daemon.process = subprocess.Popen(
            [*shell, *STREAMDET, "run", "-c", "c.toml"],
            cwd=daemon.folder,
            stdout=stdout,
            stderr=subprocess.PIPE,
        )
    daemon.process.stderr.close()
    daemon.append("a.csv", HEADER + "bad\n" + "".join(ROWS))
    assert daemon.until_read(3001).stop() == 0
    assert (daemon.folder / "stdout").read_bytes() == b""


def test_slow_clients_do_not_keep_the_probes_from_answering(daemon):
    daemon.start().until_ready()
    with ExitStack() as stack:
        for _ in range(200):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", daemon.port)))
            client.sendall(b"GET /healthz HTTP/1.1\r\nHost: local")
        assert daemon.get("/healthz")[0] == 200


def test_a_stdout_that_nobody_reads_fails_readiness(daemon):
    daemon.configure(
        sinks='[[sink]]\ntype = "stdout"\ntimeout = 0.1\n', settings=SETTINGS + "radius = 1e-9\n"
    )
    daemon.append("a.csv", HEADER + "".join(ROWS))
    os.mkfifo(daemon.folder / "stdout")
    with open(os.open(daemon.folder / "stdout", os.O_RDWR), "rb") as pipe:
        daemon.start().until(lambda: "stdout-1 is stuck" in daemon.get("/readyz")[1])
        for _ in range(3000):
            pipe.readline()
        daemon.until_ready()


WATCHER_DIES = """
from streamdet.cli.main import main
from streamdet.sources.kafka.watch import TopicWatch
TopicWatch.commit = lambda self: 1 / 0
main()
"""


def test_a_thread_that_has_died_fails_both_probes(daemon, broker):
    daemon.configure(broker.config(broker.topic()))
    daemon.start([sys.executable, "-c", WATCHER_DIES])
    daemon.until(lambda: daemon.get("/healthz")[0] == 503)
    assert "has died" in daemon.get("/readyz")[1]
    assert "ZeroDivisionError" in daemon.log()


def test_a_glob_in_a_missing_folder_is_told_until_the_folder_comes(daemon):
    daemon.configure(FILES.replace("in/*.gz", "incoming/**/*.csv"))
    checked = command("run", "--check", "-c", "c.toml", cwd=daemon.folder)
    assert (checked.returncode, "looks in incoming" in checked.stderr) == (1, True)
    daemon.start().until(lambda: "source cannot be read" in daemon.get("/readyz")[1])
    assert "looks in incoming" in daemon.log()
    assert "looks in incoming" in daemon.get("/parts")[1]
    (daemon.folder / "incoming").mkdir()
    daemon.until_ready()


def test_many_partitions_run_or_check_names_the_limit(daemon, broker):
    topic = broker.topic(60)
    broker.produce(topic, messages(traffic(120)), range(60))
    by_partition = SETTINGS.replace("[window]", '[window]\nscope = "partition"')
    daemon.configure(broker.config(topic), settings=by_partition)

    def limited(*limits):
        return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limits)}

    check = [*STREAMDET, "run", "--check", "-c", "c.toml"]
    result = subprocess.run(check, cwd=daemon.folder, capture_output=True, **limited(200, 200))
    assert (result.returncode, b"ulimit -n" in result.stderr) == (1, True)
    assert alerts_in(daemon.start(**limited(200, 600)).until_read(120).events()) == []
