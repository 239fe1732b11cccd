"""Starting, reloading and stopping."""

import base64
import json
import resource
import signal
import socket
import subprocess

import pytest
from support.brokers import free_port
from support.daemons import FILE_SINK, SETTINGS, alerts_in, messages, traffic
from support.product import (
    STREAMDET,
    alerted,
    as_csv,
    command,
    payments,
)

HEADER, *ROWS = as_csv(traffic(4000)).splitlines(keepends=True)


def webhook(web, more=""):
    return f'{FILE_SINK}[[sink]]\ntype = "webhook"\nurl = "{web.url}/hook"\n{more}\n'


def test_run_gives_the_alerts_of_replay_and_drains_on_sigterm(daemon):
    daemon.configure(sinks=FILE_SINK + '[[sink]]\ntype = "stdout"\n')
    daemon.start().until_ready()
    daemon.append("a.csv", HEADER + "".join(ROWS[:500]))
    assert daemon.until_read(500).get("/readyz") == (200, "warming up (500 of 1,000 records)\n")
    daemon.append("a.csv", "".join(ROWS[500:3977]))
    daemon.until(lambda: daemon.read() == 3977)
    assert daemon.stop() == 0
    expected = command("replay", "in/a.csv", "-c", "c.toml", cwd=daemon.folder).events
    assert alerted(expected)[-1] == 3976
    assert alerts_in(daemon.events(), without=()) == daemon.events("stdout") == expected
    assert all(
        {"time", "level", "message"} <= json.loads(line).keys()
        for line in daemon.log().splitlines()
    )


def test_a_renamed_field_fails_readiness_and_goes_to_the_dead_letters(daemon):
    daemon.configure(
        sinks=FILE_SINK + '[[sink]]\ntype = "file"\npath = "dead"\nevents = ["dead_letter"]'
    )
    good = [value[:-1] + b', "cvv": "s3cret"}\n' for value in messages(payments(60))]
    renamed = [value.replace(b"amount", b"sum") for value in good[20:40]]
    daemon.append("a.jsonl", b"".join(good[:20]))
    daemon.start().until_read(20).until_ready()
    assert not any(b"s3cret" in path.read_bytes() for path in (daemon.folder / "state").glob("*.*"))
    daemon.append("a.jsonl", b"".join(renamed))
    assert daemon.until_read(40).get("/readyz") == (503, "recent records were all rejected\n")
    assert daemon.get("/healthz")[0] == 200
    daemon.append("a.jsonl", b"".join(good[40:]))
    daemon.until_ready().stop()
    assert [
        base64.b64decode(event["message"]) + b"\n" for event in daemon.events("dead")
    ] == renamed
    assert "s3cret" not in str(daemon.events()) + daemon.log()


def test_sighup_reloads_thresholds_and_sinks_and_survives_a_bad_config(daemon):
    daemon.append("a.csv", HEADER + "".join(ROWS[:2000]))
    daemon.start().until_read(2000)
    daemon.configure(settings=SETTINGS + "radios = 3")
    daemon.process.send_signal(signal.SIGHUP)
    daemon.until(lambda: "kept the old config" in daemon.log())
    daemon.append("a.csv", "".join(ROWS[2000:3000]))
    assert 2909 in alerted(daemon.until_read(3000).events())
    daemon.configure(settings=SETTINGS + "radius = 1e6", sinks=FILE_SINK.replace("out.", "new."))
    daemon.process.send_signal(signal.SIGHUP)
    daemon.until(lambda: "reloaded the config" in daemon.log())
    daemon.append("a.csv", "".join(ROWS[3000:]) + "4000,2026-03-01T10:00:00,c1,s,1e9\n")
    assert alerted(daemon.until_read(4001).events("new.jsonl")) == [4000]


def test_a_second_daemon_and_a_taken_port_are_named(daemons):
    first, other = daemons().start().until_ready(), daemons()
    result = command("run", "-c", "c.toml", cwd=first.folder)
    assert (result.returncode, "state folder state is in use" in result.stderr) == (1, True)
    with socket.create_server(("127.0.0.1", other.port)):
        result = command("run", "-c", "c.toml", cwd=other.folder)
    assert (result.returncode, f"127.0.0.1:{other.port}" in result.stderr) == (1, True)


def test_check_tries_everything_and_sends_nothing(daemon, web):
    def check():
        result = command("run", "--check", "-c", "c.toml", cwd=daemon.folder)
        return result.returncode, result.stdout.decode() + result.stderr

    daemon.configure(sinks=webhook(web))
    daemon.append("a.csv", HEADER + "".join(ROWS))
    status, said = check()
    assert (status, said.count(": ok"), web.requests, daemon.events()) == (0, 6, [], [])
    daemon.configure(sinks=webhook(web).replace(web.url, f"http://127.0.0.1:{free_port()}"))
    assert check()[0] == 1
    daemon.configure(sinks=webhook(web, 'secret = "${NOT_SET}"'))
    assert check() == (2, "error: c.toml: the environment variable NOT_SET is not set\n")
    daemon.configure(settings=SETTINGS.replace('"amount"', '"merchant"'))
    assert "none of the first records can be read" in check()[1]
    daemon.configure()
    (daemon.folder / "in" / "a.csv").unlink()
    daemon.append("a.jsonl", messages(payments(1))[0].replace(b"card", b"pan") + b"\n")
    assert "none of the first records has the field 'card'" in check()[1]


def test_a_reload_with_an_unreadable_key_file_is_refused(daemon):
    daemon.start().until_ready()
    daemon.configure(sinks=FILE_SINK + '[state]\nkey_file = "in"\n')
    daemon.reload()
    daemon.append("a.csv", HEADER + "".join(ROWS[:3000]))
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
    daemon.append("a.csv", HEADER + "bad\n" + "".join(ROWS[:3000]))
    assert daemon.until_read(3001).stop() == 0
    assert (daemon.folder / "stdout").read_bytes() == b""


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
