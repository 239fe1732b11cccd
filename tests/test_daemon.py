import base64
import hashlib
import hmac
import json
import os
import signal
import socket
import subprocess
import time

import pytest
from brokers import free_port, wait_for
from daemons import FILE_SINK, SETTINGS, alerts_in, messages, traffic
from prometheus import scraping
from support import alerted, as_csv, command, iso, payments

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


def test_metrics_are_there_from_the_start_and_follow_the_stream(daemon):
    before = daemon.start().until_ready().metrics()
    counters = {
        name: value for name, value in before.items() if "_total" in name and "process" not in name
    }
    assert {
        "alerts_total:distance",
        "records_total:rejected",
        "sink_errors_total:file-1",
    } <= counters.keys()
    assert set(counters.values()) == {0}
    daemon.append("a.csv", HEADER + "".join(ROWS) + ROWS[-9] + "bad\n")
    after = daemon.until_read(4002).metrics()
    assert after.keys() == before.keys()
    slide = [event for event in daemon.events() if event["type"] == "window"][-1]
    assert {colour: after[f"cells:{colour}"] for colour in slide["cells"]} == slide["cells"]
    assert after["outliers"] == slide["outliers"] > 0
    assert after["alerts_total:distance"] == len(alerted(daemon.events()))
    names = (
        "records_total:rejected",
        "late_records_total",
        "window_records",
        "warmup_progress_ratio",
        "source_lag",
    )
    assert [after[name] for name in names] == [1, 1, 1500, 1, 0]
    assert iso(int(after["stream_time_seconds"])) in ROWS[-1]


def test_many_scrapes_leave_no_threads_or_files_behind(daemon):
    before = daemon.start().until_ready().metrics()
    for _ in range(1500):
        assert daemon.get("/metrics")[0] == 200
    daemon.until(lambda: daemon.metrics()["process_open_fds"] <= before["process_open_fds"])
    assert len(os.listdir(f"/proc/{daemon.process.pid}/task")) < 20


@pytest.mark.needs("prometheus", "promtool")
def test_a_real_prometheus_scrapes_it_under_load(daemon):
    values = messages(traffic(60_000))
    with scraping(daemon.start().until_ready()) as query:
        for sent in range(0, len(values), 2000):
            daemon.append("a.jsonl", b"".join(each + b"\n" for each in values[sent : sent + 2000]))
            time.sleep(0.05)
        wait_for(lambda: query("sum(streamdet_records_total)") == [60_000])
        assert query("min_over_time(up[5m])") == [1]
    lint = subprocess.run(
        ["promtool", "check", "metrics"],
        input=daemon.get("/metrics")[1],
        capture_output=True,
        text=True,
    )
    assert (lint.returncode, lint.stdout + lint.stderr) == (0, "")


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


def test_a_webhook_that_is_down_stalls_nothing_and_gets_every_alert_later(daemon, web):
    web.reply = lambda path, body: (500, {}, b"")
    daemon.configure(sinks=webhook(web, 'secret = "${HOOK_SECRET}"').replace("/hook", "/t0ken"))
    daemon.append("a.csv", HEADER + "".join(ROWS))
    environment = os.environ | {"HOOK_SECRET": "hush"}
    daemon.start(env=environment).until_read(4000)
    daemon.until(lambda: daemon.get("/readyz") == (503, "the sink webhook-1 is failing\n"))
    assert daemon.metrics()["sink_backlog_events:webhook-1"] > 40
    assert daemon.stop() == 0
    web.reply = lambda path, body: (200, {}, b"")
    expected = alerts_in(daemon.events(), without=())
    daemon.start(env=environment).until(lambda: len(web.accepted()) >= len(expected))
    assert web.accepted() == expected
    _, headers, body = web.requests[-1]
    signed = hmac.new(
        b"hush", f"{headers['X-Streamdet-Timestamp']}.".encode() + body, hashlib.sha256
    )
    assert headers["X-Streamdet-Signature"] == f"sha256={signed.hexdigest()}"
    assert "hush" not in daemon.log()
    assert "t0ken" not in daemon.log() + daemon.get("/metrics")[1]


@pytest.mark.parametrize(
    ("reply", "logged"),
    [
        ((429, {"Retry-After": "77"}), "answered 429; trying again in 77.0 s"),
        ((302, {"Location": "/elsewhere"}), "answered 302; trying again in 0.4 s"),
        (None, "timed out"),
    ],
)
def test_a_webhook_backs_off(daemon, web, reply, logged):
    web.reply = lambda path, body: (*reply, b"") if reply else (time.sleep(1) or 500, {}, b"")
    web.handle_error = lambda *arguments: None
    daemon.configure(sinks=webhook(web, "timeout = 0.3"))
    daemon.append("a.csv", HEADER + "".join(ROWS[:1000]))
    daemon.start().until(lambda: logged in daemon.log())
    assert all(body for _, _, body in web.requests)


def test_a_full_backlog_pauses_the_source(daemon, web):
    web.reply = lambda path, body: (503, {"Retry-After": "1"}, b"")
    daemon.configure(sinks=webhook(web) + "[state]\nmax_backlog = 10\n")
    daemon.append("a.csv", HEADER + "".join(ROWS[:2000]))
    daemon.start().until(lambda: "reading has paused" in daemon.get("/readyz")[1])
    daemon.append("a.csv", "".join(ROWS[2000:]))
    time.sleep(0.5)
    assert daemon.read() == 2000
    web.reply = lambda path, body: (200, {}, b"")
    daemon.until_read(4000)


@pytest.mark.parametrize("factor", [100, 0.01])
def test_a_change_of_unit_is_told_floods_no_webhook_and_is_mended_by_relearn(daemon, web, factor):
    honest = payments(9000, seconds_apart=0.1)
    records = [
        (int(t), card, amount * (factor if n >= 3000 else 1))
        for n, (t, card, amount) in enumerate(honest)
    ]
    records[8500] = (*records[8500][:2], 5000 * factor)
    header, *rows = as_csv(records).splitlines(keepends=True)
    daemon.configure(sinks=webhook(web))
    daemon.append("a.csv", header + "".join(rows[:6000]))
    assert daemon.start().until_read(6000).metrics()["drift_ratio:amount"] > 50
    assert "amount" in [event["feature"] for event in daemon.events() if event["type"] == "drift"]
    assert daemon.stop() == 0
    sent = web.accepted()
    assert len(sent) < 400
    assert sum(event.get("count", 1) for event in sent) == len(alerted(daemon.events()))
    assert command("relearn", "-c", "c.toml", cwd=daemon.folder).returncode == 0
    daemon.append("a.csv", "".join(rows[6000:]))
    later = [
        number for number in alerted(daemon.start().until_read(9000).events()) if number >= 6000
    ]
    assert 8500 in later
    assert len(later) < 15


def test_relearn_without_drift_keeps_the_window(daemon):
    daemon.append("a.csv", HEADER + "".join(ROWS))
    daemon.start().until_read(4000)
    assert "in use" in command("relearn", "-c", "c.toml", cwd=daemon.folder).stderr
    daemon.stop()
    assert b"history are kept" in command("relearn", "-c", "c.toml", cwd=daemon.folder).stdout
    assert daemon.start().until_ready().metrics()["window_records"] == 1500


def test_a_storm_is_told_even_if_the_stream_falls_silent(daemon):
    daemon.configure(sinks='[[sink]]\ntype = "file"\npath = "out.jsonl"\nmax_rate = "2/s"\n')
    daemon.append("a.csv", as_csv(payments(1000) + [(payments(1001)[-1][0], "x", 9000.0)] * 10))
    daemon.start().until(lambda: daemon.events() and daemon.events()[-1]["type"] == "storm")
    assert (alerted(daemon.events())[-2:], daemon.events()[-1]["count"]) == ([1000, 1001], 8)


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


def test_a_rotated_sink_file_gets_each_event_once(daemon):
    daemon.append("a.csv", HEADER + "".join(ROWS[:2000]))
    daemon.start().until_read(2000)
    os.rename(daemon.folder / "out.jsonl", daemon.folder / "old")
    daemon.append("a.csv", "".join(ROWS[2000:]))
    events = daemon.events("old") + daemon.until_read(4000).events()
    assert alerted(events) == alerted(
        command("replay", "in/a.csv", "-c", "c.toml", cwd=daemon.folder).events
    )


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
