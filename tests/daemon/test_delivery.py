"""A sink that is down, slow or refusing loses nothing and stalls nothing."""

import hashlib
import hmac
import os
import threading

import pytest
from support.daemons import FILE_SINK, SETTINGS, alerts_in, traffic
from support.product import alerted, as_csv, command

HEADER, *ROWS = as_csv(traffic(4000)).splitlines(keepends=True)


def webhook(web, more=""):
    return f'{FILE_SINK}[[sink]]\ntype = "webhook"\nurl = "{web.url}/hook"\n{more}\n'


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
        ((302, {"Location": "/elsewhere"}), "answered 302; trying again in 0.4 s"),
        (None, "timed out"),
    ],
)
def test_a_redirect_or_a_timeout_is_a_failure(daemon, web, reply, logged):
    done = threading.Event()
    web.reply = lambda path, body: (*reply, b"") if reply else (done.wait() and 500, {}, b"")
    web.handle_error = lambda *arguments: None
    daemon.configure(sinks=webhook(web, "timeout = 0.3"))
    daemon.append("a.csv", HEADER + "".join(ROWS[:1000]))
    daemon.start().until(lambda: logged in daemon.log())
    done.set()
    assert all(body for _, _, body in web.requests)


def test_a_full_backlog_pauses_the_source(daemon, web):
    web.reply = lambda path, body: (503, {"Retry-After": "1"}, b"")
    daemon.configure(sinks=webhook(web) + "[state]\nmax_backlog = 10\n")
    daemon.append("a.csv", HEADER + "".join(ROWS[:2000]))
    daemon.start().until(lambda: "reading has paused" in daemon.get("/readyz")[1])
    daemon.append("a.csv", "".join(ROWS[2000:]))
    tries = len(web.requests)
    daemon.until(lambda: len(web.requests) > tries + 1)  # a second, so several polls
    assert daemon.read() == 2000
    web.reply = lambda path, body: (200, {}, b"")
    daemon.until_read(4000)


def test_a_rotated_sink_file_gets_each_event_once(daemon):
    daemon.append("a.csv", HEADER + "".join(ROWS[:2000]))
    daemon.start().until_read(2000)
    os.rename(daemon.folder / "out.jsonl", daemon.folder / "old")
    daemon.append("a.csv", "".join(ROWS[2000:]))
    events = daemon.events("old") + daemon.until_read(4000).events()
    assert alerted(events) == alerted(
        command("replay", "in/a.csv", "-c", "c.toml", cwd=daemon.folder).events
    )


def test_a_refused_event_is_set_aside_and_tried_again(daemon, web):
    refusing = {b'"record_id":"96"': 400, b'"record_id":"193"': 422}
    web.reply = lambda path, body: (
        next((code for text, code in refusing.items() if text + b',"time"' in body), 200),
        {},
        b"",
    )
    daemon.configure(sinks=f'{FILE_SINK}[[sink]]\ntype = "webhook"\nurl = "{web.url}"\n')
    daemon.append("a.csv", HEADER + "".join(ROWS[:3000]))
    expected = alerted(daemon.start().until_read(3000).events())
    daemon.until(lambda: not daemon.metrics()["sink_backlog_events:webhook-1"])
    assert alerted(web.accepted()) == [n for n in expected if n not in (96, 193)]
    assert daemon.metrics()["sink_refused_events_total:webhook-1"] == 2
    assert (daemon.get("/readyz")[0], daemon.log().count("is set aside")) == (200, 2)
    replayed = command("replay", "in/a.csv", "-c", "c.toml", "--sinks", cwd=daemon.folder)
    assert (replayed.returncode, "refused 2 events" in replayed.stderr) == (1, True)

    web.requests.clear()
    del refusing[b'"record_id":"193"']
    daemon.reload()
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
    daemon.append("a.csv", "".join(ROWS[2000:3000]))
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
