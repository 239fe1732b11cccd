"""Labels and the model in the daemon."""

import json
import os
import random
import signal
import time

import pytest
from oracles.cards import leaked
from support.daemons import FILE_SINK, FILES, SETTINGS, alerts_in, traffic
from support.labelled import CHARGEBACKS, HEADER, IS_FRAUD, LABEL_FILES, ROWS, WITH_MODEL, label_csv
from support.product import as_csv, command, iso

SINK = FILE_SINK.replace('"drift"', '"label", "model"')


def prepare(daemon, labels, settings=WITH_MODEL + LABEL_FILES):
    (daemon.folder / "labels").mkdir(exist_ok=True)
    (daemon.folder / "labels" / "a.csv").write_text(labels)
    daemon.configure(FILES, SINK, settings)
    return daemon


def until_scored(daemon, count):
    daemon.until_read(count).until(lambda: not daemon.metrics()["model_waiting_records"])
    return daemon.until_read(count)


def by_model(events):
    return [each for each in alerts_in(events) if each["detector"] == "model"]


def test_a_replay_and_a_daemon_that_is_killed_give_the_same_alerts_and_explanations(daemon):
    def run(*arguments):
        result = command(*arguments, "-c", "c.toml", cwd=daemon.folder)
        assert result.returncode == 0, result.stderr
        return result

    rng, cores = random.Random(0), os.sched_getaffinity(0)
    prepare(daemon, label_csv(CHARGEBACKS)).append("a.csv", HEADER)
    assert b"labels: ok, " in run("run", "--check").stdout
    assert "the model is silent: 0 of the 20" in daemon.start().until_ready().get("/readyz")[1]
    for start in (0, 2000, 4000):  # each part has fits to start
        daemon.append("a.csv", "".join(ROWS[start : start + 2000]))
        daemon.until(lambda start=start: daemon.read() > start)
        time.sleep(rng.uniform(0, 0.05))
        daemon.stop(signal.SIGKILL)
        os.sched_setaffinity(daemon.start().process.pid, [min(cores)] if start else cores)
    metrics, replayed = until_scored(daemon, 6000).metrics(), run("replay", "in/a.csv").events
    alerts = by_model(daemon.events())
    assert alerts == by_model(replayed) != []
    assert metrics["model_fits_total"] == sum(e["type"] == "model" for e in daemon.events()) == 6
    assert metrics["labels_total:matched"] + metrics["waiting_labels:time"] == len(CHARGEBACKS)
    labelled = {e["record_id"] for e in daemon.events() if e["type"] == "label"}
    assert metrics["labelled_alerts:model:fraud"] == sum(e["record_id"] in labelled for e in alerts)
    assert 0 < metrics["model_age_seconds"] < 2 * 86_400

    passed = next(str(n) for n in range(3000, 6000) if not IS_FRAUD[n])
    for record in (alerts[len(alerts) // 2]["record_id"], passed):
        stored, from_file = (
            run("explain", record, *files, "--json").events[0] for files in ([], ["in/a.csv"])
        )
        for key in ("model", "distance", "inputs", "label", "reasons"):
            assert stored[key] == from_file[key]
    assert stored["model"] < 0.5
    assert "Against: " in stored["reasons"][-1]


def test_labels_reach_records_from_before_they_were_turned_on_and_outlive_a_damaged_ledger(stopped):
    settings = SETTINGS + '[labels]\npaths = ["labels/*"]\n[model]\n'
    prepare(stopped, "5\n24000\nnobody\n", settings).start()
    stopped.until(lambda: stopped.metrics().get("known_frauds") == 2)
    assert stopped.stop() == 0
    max(
        (stopped.folder / "state" / "pages").iterdir(), key=lambda path: path.stat().st_size
    ).unlink()
    assert "relearn" in command("run", "--check", "-c", "c.toml", cwd=stopped.folder).stderr
    assert b"the ledger" in command("relearn", "-c", "c.toml", cwd=stopped.folder).stdout
    (stopped.folder / "labels" / "b.csv").write_text("id,outcome\n7,fraud\n5,maybe\n")
    stopped.start().until(lambda: stopped.metrics().get("known_frauds") == 3)
    outcomes = [
        stopped.metrics()[f"labels_total:{name}"] for name in ("matched", "unmatched", "rejected")
    ]
    assert outcomes == [3, 1, 1]
    assert "'maybe' is no verdict" in stopped.log()


def test_explain_knows_that_a_record_came_while_the_model_was_off(daemon):
    prepare(daemon, label_csv(CHARGEBACKS), WITH_MODEL + LABEL_FILES)
    for settings, start in [(WITH_MODEL, 0), (SETTINGS, 2000), (WITH_MODEL, 4000)]:
        daemon.configure(settings=settings + LABEL_FILES)
        daemon.append(f"{start}.csv", HEADER + "".join(ROWS[start : start + 2000]))
        assert daemon.start().until_read(start + 2000).stop() == 0
    said = command("explain", "3000", "-c", "c.toml", cwd=daemon.folder).stdout
    assert b"while the config had no [model]" in said


def test_an_id_with_a_card_in_it_matches_and_stays_masked(daemon):
    card, records = "4539148803436467", traffic(1200)
    records[9] = (records[9][0], card, 20.0)
    prepare(
        daemon, f"9{card}9\nlater-{card}\n", SETTINGS + '[labels]\npaths = ["labels/*"]\n[model]\n'
    )
    daemon.append("a.csv", as_csv(records).replace("\n9,", f"\n9{card}9,"))
    events = daemon.start().until_read(1200).events()
    assert [e["record_id"] for e in events if e["type"] == "label"] == ["9************64679"]
    assert daemon.stop() == 0
    for path in [daemon.folder / "log", *(daemon.folder / "state").rglob("*.*")]:
        assert not leaked([card], path.read_bytes())


def test_a_missing_folder_of_labels_fails_readiness(daemon):
    daemon.configure(settings=SETTINGS + LABEL_FILES)
    assert (
        "labels cannot be read"
        in command("run", "--check", "-c", "c.toml", cwd=daemon.folder).stderr
    )
    daemon.start().until(lambda: "the labels cannot be read" in daemon.get("/readyz")[1])
    assert daemon.metrics()["label_source_up"] == 0


@pytest.mark.parametrize("scope", ["stream", "partition"])
def test_labels_from_a_topic_and_shards_give_the_alerts_of_a_replay(daemons, broker, scope):
    topic, verdicts, count = broker.topic(2), broker.topic(1), 1 + (scope == "partition")
    fields = HEADER.strip().split(",")
    rows = [
        json.dumps(dict(zip(fields, row.strip().split(","), strict=True))).encode() for row in ROWS
    ]
    labels = [json.dumps({"id": name, "at": iso(at)}).encode() for at, name, _ in CHARGEBACKS]
    broker.produce(verdicts, [*labels, b"garbage"])
    broker.produce(topic, rows, (0, 1)[:count])
    settings = WITH_MODEL.replace("[window]", f'[window]\nscope = "{scope}"')
    shards = [daemons() for _ in range(count)]
    for number, shard in enumerate(shards):
        source = broker.config(topic) + (f'shard = "{number}/2"\ngroup = "{topic}"\n' * (count - 1))
        shard.configure(source, SINK, settings + f'[labels]\ntopic = "{verdicts}"\ntime = "at"\n')
        shard.start()
    alerts = [e for shard in shards for e in by_model(until_scored(shard, 6000 // count).events())]
    replayed = by_model(command("replay", "-c", "c.toml", cwd=shards[0].folder).events)
    assert sorted(alerts, key=str) == sorted(replayed, key=str) != []
    metrics = shards[0].metrics()
    assert (metrics["labels_total:rejected"], metrics["labels_total:unmatched"]) == (1, 0)
    assert (metrics["labels_total:elsewhere"] > 0) == (scope == "partition")
