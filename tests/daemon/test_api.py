"""The JSON API, and the guards that it shares with the page."""

import json

import pytest
from support.daemons import FILE_SINK, SETTINGS, alerts_in, messages, traffic
from support.product import as_csv, command, iso

RECORDS = traffic(4000)
HEADER, *ROWS = as_csv(RECORDS).splitlines(keepends=True)
LABELS = FILE_SINK.replace('"drift"', '"label"') + "[labels]\n"
FRAUD = [{"id": "96", "verdict": "fraud"}]
CARD = "4539148803011260"


def started(daemon, count, sinks=LABELS, settings=SETTINGS):
    daemon.configure(sinks=sinks, settings=settings)
    daemon.append("a.csv", HEADER + "".join(ROWS[:count]))
    return daemon.start().until_read(count)


def label(daemon, labels):
    status, _, text = daemon.ask("/api/labels", labels)
    return status, json.loads(text)


def test_filters_are_exact_and_span_partitions(daemon, broker):
    topic = broker.topic(3)
    broker.produce(topic, messages([(t // 600 * 600, c, a) for t, c, a in RECORDS]), range(3))
    settings = SETTINGS.replace("[window]", '[window]\nscope = "partition"')
    daemon.configure(broker.config(topic), LABELS, settings)
    sent = sorted(
        alerts_in(daemon.start().until_read(4000).events(), without=()), key=lambda a: a["id"]
    )
    found = daemon.alerts(limit=1)
    assert [a["time"] for a in found] == sorted((a["time"] for a in sent), reverse=True)
    own = ("state", "sequence", "record_key", "entity_key")
    assert (
        sorted(({k: a[k] for k in a if k not in own} for a in found), key=lambda a: a["id"]) == sent
    )
    assert [a["score"] for a in daemon.alerts(sort="score", limit=7)] == sorted(
        (a["score"] for a in sent), reverse=True
    )
    one, start, end = found[3], iso(RECORDS[1000][0]), found[5]["time"]
    assert label(daemon, [{"id": int(one["record_id"]), "verdict": "Chargeback"}]) == (
        200,
        {"labels": 1, "matched": 1},
    )
    for filters, is_wanted in [
        ({"entity": one["record"]["card"]}, lambda a: a["record"] == one["record"]),
        (
            {"entity": one["entity_key"]},
            lambda a: (a["record"], a["group"]) == (one["record"], one["group"]),
        ),
        ({"record_id": one["record_id"]}, lambda a: a is one),
        ({"state": "fraud"}, lambda a: a is one),
        ({"state": "open", "group": "1"}, lambda a: a is not one and a["group"] == "1"),
        ({"from": start, "until": end}, lambda a: start <= a["time"] < end),
        ({"detector": "lof"}, lambda a: False),
    ]:
        assert [a["id"] for a in daemon.alerts(**filters)] == [
            a["id"] for a in filter(is_wanted, found)
        ]


def test_a_verdict_changes_later_scores_as_the_same_label_from_a_file_does(daemons):
    def later_events(give, table=""):
        daemon = daemons()
        (daemon.folder / "labels.csv").write_text("id,verdict\n")
        settings = SETTINGS.replace('delay = "1d"', "") + "[model]\n"
        started(daemon, 3000, LABELS + table, settings)
        give(daemon, [str(number) for number in range(96, 3000, 97)])
        daemon.append("a.csv", "".join(ROWS[3000:]))
        daemon.until_read(4000).until(lambda: not daemon.metrics()["model_waiting_records"])
        alerts = alerts_in(daemon.until_read(4000).events())
        return sorted((a["record_id"], a["detector"], a["score"]) for a in alerts)

    def by_api(daemon, ids):
        assert label(daemon, [{"id": each, "verdict": "fraud"} for each in ids])[1]["matched"] == 30

    def by_file(daemon, ids):
        with (daemon.folder / "labels.csv").open("a") as file:
            file.write("".join(f"{each},fraud\n" for each in ids))

    events = later_events(by_api)
    assert events == later_events(by_file, 'paths = ["labels.csv"]\n')
    assert {detector for _, detector, _ in events} == {"distance", "model"}


def test_a_masked_id_is_labelled_as_it_is_shown_or_by_its_key(daemon):
    daemon.configure(sinks=LABELS)
    rows = [f"ref {CARD}" + row[2:] if n == 96 else row for n, row in enumerate(ROWS[:1200])]
    daemon.append("a.csv", HEADER + "".join(rows))
    (alert,) = daemon.start().until_read(1200).alerts(record_id=f"ref {CARD}")
    for given, verdict in [("record_id", "fraud"), ("record_key", "honest")]:
        assert label(daemon, [{"id": alert[given], "verdict": verdict}])[1]["matched"] == 1
        assert [each["state"] for each in daemon.alerts(record_id=alert[given])] == [verdict]
    status, headers, _ = daemon.ask(f"/record?id=ref+{CARD}")
    assert (status, headers["Location"]) == (303, f"record?id={alert['record_key']}")


@pytest.mark.parametrize(
    ("table", "first"), [("", 3600), ("retain_records = 2000\n[labels]\n", 2000)]
)
def test_alerts_are_kept_while_they_can_be_labelled(daemon, table, first):
    started(daemon, 3000, f"{FILE_SINK}[state]\nretain_events = 0\n{table}")
    for end in (3600, 4000):
        daemon.append("a.csv", "".join(ROWS[int(daemon.read()) : end]))
        daemon.until_read(end)
    sent = [int(alert["record_id"]) for alert in alerts_in(daemon.events())]
    assert [int(a["record_id"]) for a in daemon.alerts()][::-1] == [n for n in sent if n >= first]


def test_bad_requests_are_refused_by_name_and_change_nothing(daemon):
    started(daemon, 1200)
    for query, complaint in [
        ("limit=1001", "from 1 to 1,000"),
        ("detector=lfo", "did you mean 'lof'"),
        ("entitty=1", "did you mean 'entity'"),
        ("from=yesterday", "write a time such as"),
        ("cursor=1_2", "cursor"),
        (f"cursor={2**63}_1_1_0", "cursor"),
        ("sort=score&cursor=nan_1_1_1_0", "cursor"),
    ]:
        status, _, text = daemon.ask(f"/api/alerts?{query}")
        assert (status, complaint in json.loads(text)["error"]) == (400, True)
    for body, complaint in [
        ([*FRAUD, {"id": "193", "verdict": "maybe"}], "'maybe' is no verdict"),
        ([{"id": " ", "verdict": "fraud"}], "blank"),
        (FRAUD[0], "such as"),
        (FRAUD * 10_001, "up to 10,000"),
        ("[" * 100_000, "such as"),
    ]:
        status, answer = label(daemon, body)
        assert (status, complaint in answer["error"]) == (400, True)
    assert daemon.ask("/api/labels", "", Content_Length=str(2**20 + 1))[0] == 413
    assert label(daemon, [{"id": "none", "verdict": "fraud"}]) == (200, {"labels": 1, "matched": 0})
    assert daemon.alerts(state="fraud") == []


def test_who_may_read_and_write(daemon):
    paths, own = ("/", "/parts", "/parts/health", "/api/alerts"), f"127.0.0.1:{daemon.port}"
    started(daemon, 1200)
    for host, status in [
        ("localhost:1", 200),
        ("[::1]", 200),
        ("127.0.0.1.example.com", 403),
        ("", 403),
    ]:
        assert {daemon.ask(path, Host=host)[0] for path in paths} == {status}
        assert daemon.ask("/api/labels", [], Host=host)[0] == status
    for headers, status in [
        ({"Origin": f"http://{own}"}, 200),
        ({"Origin": "https://proxy.example", "Sec_Fetch_Site": "same-origin"}, 200),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec_Fetch_Site": "same-site"}, 403),
    ]:
        assert daemon.ask("/api/labels", FRAUD * (status == 403), **headers)[0] == status
    assert daemon.ask("/search", "text=1", Origin="null")[0] == 403
    assert daemon.alerts(state="fraud") == []
    daemon.stop()

    daemon.configure()
    config = daemon.folder / "c.toml"
    open_to_all = config.read_text().replace("127.0.0.1", "0.0.0.0")
    config.write_text(config.read_text() + 'token = "sésame"\n')
    daemon.start().until_ready()
    assert {daemon.ask(path, Authorization="Bearer wrong")[0] for path in paths} == {401}
    assert {daemon.ask(path)[0] for path in ("/record?id=96", "/entity?id=c1")} == {401}
    assert {daemon.ask(path)[0] for path in ("/metrics", "/healthz")} == {200}
    token = "Bearer sésame".encode()
    assert {daemon.ask(path, Authorization=token)[0] for path in paths} == {200}
    assert [daemon.ask("/api/labels", FRAUD, Authorization=each)[0] for each in ("", token)] == [
        401,
        404,
    ]
    config.write_text(open_to_all)
    refused = command("run", "-c", config)
    assert (refused.returncode, "set http.token" in refused.stderr) == (2, True)


def test_a_verdict_meant_for_one_record_reaches_no_other(daemon):
    started(daemon, 2500, LABELS + 'horizon = "5h"\n')
    old, repeated = (daemon.alerts(record_id=each)[0] for each in (96, 2036))
    daemon.append("a.csv", ROWS[2500].replace("2500", "2036", 1))
    daemon.until_read(2501)
    for alert in (old, repeated):
        verdict = {"id": alert["record_key"], "verdict": "fraud", "sequence": alert["sequence"]}
        assert label(daemon, [verdict])[0] == 409
        page = daemon.ask(f"/record?id={alert['record_key']}&at={alert['sequence']}")[2]
        assert ("It raised an alert" in page, "<button data-give" in page) == (True, False)
    to_review = daemon.ask("/?state=open")[2]
    assert ('data-id="2036"' in to_review, 'data-id="96"' in to_review) == (True, False)
    assert label(daemon, [{"id": 2133, "verdict": "fraud", "sequence": 2133}])[1]["matched"] == 1
    assert [alert["record_id"] for alert in daemon.alerts(state="fraud")] == ["2133"]
    daemon.stop()
    assert command("relearn", "--fresh", "-c", "c.toml", cwd=daemon.folder).returncode == 0
    assert daemon.start().until_ready().alerts(state="fraud") == []
