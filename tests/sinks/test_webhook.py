"""What Slack and Alertmanager are sent, headers, and the way that `--check` goes."""

import json
import os
import re
import subprocess
import tomllib
from contextlib import contextmanager

import msgspec
import pytest
from support.brokers import free_port, is_listening, wait_for
from support.daemons import FILE_SINK, SETTINGS
from support.product import as_csv, command, payments

from streamdet.config.load import parse_config
from streamdet.core import events
from streamdet.core.errors import ConfigError
from streamdet.core.http import request
from streamdet.sinks.formats import formatted

NASTY = "<!channel> *now* & <https://example.com|here> :fire:"
AT, TIME = {"file": "a.csv", "line": 7}, "2026-03-01T00:00:00Z"
RECORD = {"card": "c1", "Händler name": NASTY, "blank": None} | {
    f"x{n}": "<" * 3000 for n in range(60)
}
ALERT = events.Alert("i1", "rule", "t1", TIME, 1.0, NASTY * 99, RECORD, {}, AT, "c", rule="&" * 99)
EVENTS = [
    ALERT,
    events.Suppressed("budget", ALERT),
    events.Storm("s1", 5, None, None, "i1", "i5", [ALERT] * 3),
    events.Window(None, 9, 9, 0, 3, None, 1, [], [], [], "c"),
    events.Reject(AT, NASTY),
    events.DeadLetter(AT, NASTY, b"\xff"),
    events.Drift(TIME, "amount", 1, 1, 1, 1, NASTY),
    events.Audit(TIME, 9, 9, "cell", 1, 1, 1, 0, [], [], "agreed"),
    events.Label(NASTY, "fraud", TIME, "fraud", "EUR"),
    events.ModelFitted(TIME, 20, 99, 1, {}, "learnt"),
]


def webhook(url, more):
    return f'[[sink]]\ntype = "webhook"\nurl = "{url}"\n{more}\n'


def with_attack(daemon):
    records = payments(1200)
    for number, card in enumerate(["a", "a", "b"], 1100):
        records[number] = (records[number][0], card, 9000.0 * 3 ** (number - 1100))
    daemon.append("a.csv", as_csv(records))
    return daemon


def test_every_type_of_event_has_an_example():
    assert set(map(type, EVENTS)) == set(events.Event.__args__)


@pytest.mark.parametrize("event", EVENTS, ids=events.event_type)
def test_slacks_body_keeps_to_block_kits_limits_and_is_only_text(event):
    body = json.loads(formatted(msgspec.json.encode(event), "slack"))
    header, *sections = body.pop("blocks")
    texts, notification = [(header["text"], 150)], body.pop("text")
    assert body == {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
    assert (header["type"], {each["type"] for each in sections}) == ("header", {"section"})
    assert len(sections) < 50
    for section in sections:
        assert 1 <= len(section.get("fields", [1])) <= 10
        texts += [(each, 2000) for each in section.get("fields", [])] or [(section["text"], 3000)]
    for text, limit in texts:
        assert (text["type"], text["emoji"]) == ("plain_text", False)
        assert 1 <= len(text["text"]) <= limit
    for text in [notification, *(each["text"] for each, _ in texts)]:
        assert not re.search("[<>]|&(?!amp;|lt;|gt;)", text)


def test_the_daemon_posts_to_slack_with_its_headers(daemon, web):
    more = 'format = "slack"\nheaders = { Authorization = "Bearer ${HOOK_TOKEN}" }'
    with_attack(daemon).configure(sinks=FILE_SINK + webhook(web.url, more))
    daemon.start(env=os.environ | {"HOOK_TOKEN": "hush"}).until_read(1200)
    alerts = [event for event in daemon.events() if event["type"] == "alert"]
    daemon.until(lambda: len(web.accepted()) == len(alerts) >= 3)
    for alert, body in zip(alerts, web.accepted(), strict=True):
        assert body["text"] == f"distance alert: {alert['summary']}"
        assert f"record: {alert['record_id']}" in str(body["blocks"])
    assert {headers["Authorization"] for _, headers, _ in web.requests} == {"Bearer hush"}
    assert "hush" not in daemon.log() + daemon.get("/")[1]


@contextmanager
def alertmanager(folder, receiver):
    route = {
        "receiver": "r",
        "group_by": ["record_card"],
        "group_wait": "0s",
        "group_interval": "1s",
    }
    receivers = [{"name": "r", "webhook_configs": [{"url": receiver}]}]
    (folder / "alertmanager.yml").write_text(json.dumps({"route": route, "receivers": receivers}))
    port = free_port()
    options = ["--config.file=alertmanager.yml", "--storage.path=data", "--cluster.listen-address="]
    arguments = ["prometheus-alertmanager", *options, f"--web.listen-address=127.0.0.1:{port}"]
    with subprocess.Popen(arguments, cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: is_listening(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.mark.needs("prometheus-alertmanager")
def test_a_real_alertmanager_groups_the_alerts_by_card_and_takes_every_type(daemon, web):
    def notified(label):
        return {
            body["groupLabels"].get("record_card"): sorted(
                a["labels"][label] for a in body["alerts"] if label in a["labels"]
            )
            for body in web.accepted()
        }

    with alertmanager(daemon.folder, web.url) as url:
        with_attack(daemon).configure(sinks=webhook(url, 'format = "alertmanager"'))
        expected = {"a": ["1100", "1101"], "b": ["1102"]}
        daemon.start().until(lambda: expected.items() <= notified("record_id").items())
        for event in EVENTS * 2:
            body = formatted(msgspec.json.encode(event), "alertmanager")
            request(f"{url}/api/v2/alerts", 9, {"Content-Type": "application/json"}, body)
        names = wait_for(lambda: len(own := notified("alertname").get(None, [])) >= 8 and own)
        assert len(names) == len(set(names)) == 8
        wait_for(
            lambda: notified("alertname").get("c1") == ["StreamdetAlert", "StreamdetSuppressed"]
        )


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ('headers = { "X: y" = "z" }', "cannot have a header named"),
        ('headers = { Content-Length = "1" }', "cannot have a header named"),
        ('headers = { X-Key = "hush\\r\\nHost: other" }', "on one line"),
        ('format = "slak"', "slack"),
        ('[[sink]]\ntype = "stdout"\nformat = "slack"', "only a webhook"),
    ],
)
def test_bad_formats_and_headers(more, cause):
    with pytest.raises(ConfigError, match=cause) as refusal:
        parse_config(tomllib.loads(SETTINGS + webhook("http://127.0.0.1:9", more)))
    assert "hush" not in str(refusal.value)


def test_check_goes_through_the_proxy_and_tries_tls(daemon, web):
    def check(url, **proxies):
        daemon.configure(sinks=webhook(url, ""))
        own = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
        result = command("run", "--check", "-c", "c.toml", cwd=daemon.folder, env=own | proxies)
        return result.returncode, result.stderr

    closed = f"127.0.0.1:{free_port()}"
    assert check(f"http://{closed}", http_proxy=web.url) == (0, "")
    assert check(web.url, http_proxy=f"http://{closed}")[0] == 1
    assert "Tunnel connection failed" in check(f"https://{closed}", https_proxy=web.url)[1]
    assert "SSL" in check(web.url.replace("http:", "https:"))[1]
    assert web.requests == []
