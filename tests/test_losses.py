"""Nothing that was written or stored is lost, overwritten or sent twice."""

import gzip
import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from daemons import FILE_SINK, SETTINGS, Daemon, traffic
from support import MARCH, STREAMDET, alerted, as_csv, command, payments

from streamdet.core.errors import StreamdetError
from streamdet.sinks.file import FileSink
from streamdet.state.folders import open_folder
from streamdet.storage.journal import Entry, Journal

RESULTS = ["--out", "out", "--report", "report", "--summary", "summary"]
SCAN = ["scan", "--columns", "amount", "--top", "3"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("arguments", "size_limit"),
    [
        (["replay", "bad.csv", "-c", "c.toml", *RESULTS], None),
        (["replay", "p.csv", "--label", "merchant", *RESULTS], None),
        (["replay", "p.jsonl", "--label", "mistyped", *RESULTS], None),
        (["replay", "p.csv", *RESULTS, "--out", "new"], 15_000),
        ([*SCAN, "bad.csv", *RESULTS, "--rejects", "new"], None),
        (["tune", "bad.csv", "-c", "c.toml", "--radii", "1", "--write", *RESULTS[:4]], None),
    ],
    ids=["rejected", "label", "json label", "write error", "scan", "tune"],
)
def test_a_failed_run_changes_no_file(tmp_path, arguments, size_limit):
    (tmp_path / "p.csv").write_text(as_csv(traffic(200)))
    (tmp_path / "p.jsonl").write_text('{"amount": 1.5}\n' * 50)
    (tmp_path / "bad.csv").write_text(as_csv([(MARCH, "c", "free")] * 9))
    (tmp_path / "c.toml").write_text(SETTINGS)
    for name in RESULTS[1::2]:
        (tmp_path / name).write_text("earlier")
    before = contents(tmp_path)
    limit = "" if size_limit is None else f"ulimit -f {size_limit // 2048}; "
    shell = ["/bin/sh", "-c", f'{limit}exec "$@"', "sh"]
    if size_limit:  # the limit would also keep kernels from being cached
        assert command(*arguments[:2], "--report", os.devnull, cwd=tmp_path).returncode == 0
        arguments = [*arguments, "--order", "arrival"]
    result = subprocess.run([*shell, *STREAMDET, *arguments], cwd=tmp_path, capture_output=True)
    assert result.stderr.splitlines()[-1].startswith(b"error: ")
    assert contents(tmp_path) == before


def test_a_result_keeps_its_mode_and_its_link(tmp_path):
    (tmp_path / "p.csv").write_text(as_csv(traffic(200)))
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    assert command("replay", "p.csv", "--out", "link", cwd=tmp_path).returncode == 0
    assert '"record_id":"96"' in (tmp_path / "real").read_text()
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600
    assert sorted(os.listdir(tmp_path)) == ["link", "p.csv", "real"]


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("finished"))
    daemon.append("a.csv", as_csv(traffic(24_128)))
    assert daemon.start().until_read(24_128).stop() == 0
    return daemon.folder


@pytest.fixture
def stopped(daemon, finished_run):
    """A daemon that has read 24,128 records."""
    for name in ("state", "in"):
        shutil.copytree(finished_run / name, daemon.folder / name, dirs_exist_ok=True)
    return daemon


@pytest.mark.parametrize(
    "arguments",
    [
        "scan state --top 3 --out state/key",
        "scan in/a.csv --columns amount --top 3 --rejects state/pages/000000000001.arrow",
        "init in/a.csv --out in/a.csv --force",
        "replay in/a.csv --report state/../state/state.db",
        "replay - -c c.toml --summary in/a.csv",
        "replay in/a.csv -c c.toml --out out.jsonl",
        "replay in/a.csv --out same --summary ./same",
        "tune in/a.csv -c c.toml --out c.toml",
    ],
)
def test_no_command_writes_over_an_input_or_state(finished_run, arguments):
    before = contents(finished_run)
    result = command(*arguments.split(), cwd=finished_run)
    assert (result.returncode, "write to another file" in result.stderr) == (2, True)
    after = contents(finished_run)
    assert {path: after[path] for path in before} == before


def test_a_sink_cannot_write_to_the_state_folder(daemon):
    daemon.configure(sinks=FILE_SINK.replace("out.jsonl", "state/key"))
    assert (
        "part of a state folder"
        in command("run", "--check", "-c", "c.toml", cwd=daemon.folder).stderr
    )


def stored(daemon, column):
    pages = sorted((daemon.folder / "state" / "pages").iterdir())
    result = command("scan", "state", "--columns", column, "--top", 1, cwd=daemon.folder)
    assert pages
    return result.stderr


def test_relearn_after_a_new_feature_keeps_every_record_and_history(stopped):
    more = SETTINGS.replace("[window]", 'seen = { count = "30d", scale = 1e6 }\n[window]')
    stopped.configure(settings=more)
    assert command("relearn", "-c", "c.toml", cwd=stopped.folder).returncode == 0
    assert "read 24,128," in stored(stopped, "seen")
    stopped.append("a.csv", "huge,2026-03-03T13:00:00,c1,shop,9e6\n")
    alerts = [e for e in stopped.start().until_read(24_129).events() if e["type"] == "alert"]
    earlier = sum(card == "c1" for _, card, _ in traffic(24_128))
    assert [(e["record_id"], e["features"]["seen"]["value"]) for e in alerts] == [
        ("huge", earlier + 1)
    ]
    assert stopped.metrics()["window_records"] == 1500


def test_relearn_after_damage_keeps_the_intact_records(daemon):
    header, *rows = as_csv(traffic(19_000)).splitlines(keepends=True)
    daemon.append("a.csv", header)
    daemon.start()
    for start, end in [(0, 9000), (9000, 18_000), (18_000, 19_000)]:
        daemon.append("a.csv", "".join(rows[start:end]))
        daemon.until_read(end)
    daemon.stop()
    max((daemon.folder / "state" / "pages").iterdir()).unlink()
    assert command("relearn", "-c", "c.toml", cwd=daemon.folder).returncode == 0
    assert "read 10,000," in stored(daemon, "amount")
    before = alerted(daemon.events())
    daemon.append("a.csv", "19000,2026-03-03T00:00:00,c1,shop,9e9\n")
    assert alerted(daemon.start().until_read(19_001).events()) == [*before, 19_000]


@pytest.mark.parametrize("how", [os.unlink, lambda path: os.truncate(path, 0)])
def test_an_empty_database_beside_pages_is_refused(stopped, how):
    how(stopped.folder / "state" / "state.db")
    before = contents(stopped.folder)
    result = command("run", "--check", "-c", "c.toml", cwd=stopped.folder)
    assert (result.returncode, "restore the folder" in result.stderr) == (1, True)
    assert contents(stopped.folder) == before


def test_a_changed_radius_in_the_checkpoint_is_noticed(stopped):
    path = stopped.folder / "state" / "state.db"
    with closing(sqlite3.connect(path)) as database:
        database.execute("VACUUM")
    data = path.read_bytes()
    place = data.index(b'"radius":') + len(b'"radius":')
    path.write_bytes(data[:place] + b"9" + data[place + 1 :])
    result = command("run", "--check", "-c", "c.toml", cwd=stopped.folder)
    assert (result.returncode, "restore the folder from a backup" in result.stderr) == (1, True)


def test_any_changed_byte_of_the_database_is_harmless_or_noticed(tmp_path, caplog):
    def everything():
        with closing(open_folder(tmp_path)) as database:
            values = [database.load(kind) for kind in ("group", "position")]
            return values, Journal(database).read(0, ["alert"], 99)[0]

    with closing(open_folder(tmp_path)) as database:
        database.save("group", {"": {"radius": 1.07}, "EUR": [1, 2]})
        database.save("position", {"file:1": {"offset": 12345}})
        Journal(database).append([Entry("alert", n, "card", b'{"n":%d}' % n) for n in range(3)])
    expected, data = everything(), (tmp_path / "state.db").read_bytes()
    rng, noticed = np.random.default_rng(0), 0
    for place in rng.choice(np.flatnonzero(np.frombuffer(data, np.uint8)), 600).tolist():
        changed = bytes([data[place] ^ 1 << rng.integers(8)])
        (tmp_path / "state.db").write_bytes(data[:place] + changed + data[place + 1 :])
        caplog.clear()
        try:
            assert everything() == expected or "is damaged" in caplog.text, place
        except StreamdetError:
            noticed += 1
    assert noticed > 300


def test_files_of_one_name_give_distinct_ids_and_one_folder_keeps_its_ids(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "tx.csv").write_text("amount\n" + "1.5\n2.5\n" * 50 + "900\n")
    both = command("replay", "a/tx.csv", tmp_path / "b/tx.csv", cwd=tmp_path).events
    assert [event["record_id"] for event in both] == ["a/tx.csv:102", "b/tx.csv:102"]
    assert both[0]["id"] != both[1]["id"]
    assert command("replay", "a/tx.csv", cwd=tmp_path).events[0]["record_id"] == "tx.csv:102"
    explained = command("explain", "b/tx.csv:102", "a/tx.csv", "b/tx.csv", "--json", cwd=tmp_path)
    assert [each["source"]["file"] for each in explained.events] == ["b/tx.csv"]


def compress(path):
    Path(f"{path}.1.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


def copy_and_truncate(path):
    (path.parent / "old").mkdir()
    shutil.copy(path, path.parent / "old" / "out.jsonl-20260301")
    os.truncate(path, 0)


@pytest.mark.parametrize("earlier", [0, 20])
@pytest.mark.parametrize(
    "rotate", [lambda path: path.rename(path.with_name("other")), compress, copy_and_truncate]
)
def test_a_sink_file_rotated_after_a_crash_gets_no_event_again(tmp_path, rotate, earlier):
    entries = [Entry("alert", 0, None, b'{"n":%d}' % number) for number in range(200)]
    outlet, marks = FileSink(str(tmp_path / "out.jsonl")), [{}]
    if earlier:
        marks.append(outlet.send(entries[:earlier], {}, marks.append).mark)
    outlet.send(entries[earlier:153], marks[-1], marks.append)  # a crash loses this one's mark
    rotate(tmp_path / "out.jsonl")
    FileSink(str(tmp_path / "out.jsonl")).send(entries[earlier:], marks[-1], marks.append)
    assert (tmp_path / "out.jsonl").read_bytes().split() == [each.body for each in entries[153:]]


@pytest.mark.parametrize(("seconds_apart", "sent"), [(86_400, 200), (1, 60)])
def test_a_rate_is_no_coarser_than_the_times_and_a_storm_has_its_worst(
    daemon, web, seconds_apart, sent
):
    honest = [
        (MARCH + n // 500 * seconds_apart, c, a) for n, (_, c, a) in enumerate(payments(1000))
    ]
    amounts = [9000.0 + number for number in range(199)]
    amounts.insert(150, 5e6)
    flood = [(MARCH + 86_400, f"new{n}", amount) for n, amount in enumerate(amounts)]
    daemon.configure(
        sinks=f'[[sink]]\ntype = "webhook"\nurl = "{web.url}"\n',
        settings=SETTINGS + "radius = 9.0\n",
    )
    daemon.append("a.csv", as_csv(honest + flood))
    daemon.start().until(lambda: daemon.read() == 1200)
    daemon.stop()
    events = web.accepted()
    assert len(alerted(events)) == sent
    assert sum(event.get("count", 1) for event in events) == 200
    if sent < 200:
        assert [each["record_id"] for each in events[-1]["alerts"]] == [
            str(number) for number in [1150, *range(1199, 1190, -1)]
        ]


def test_a_line_that_grows_after_it_was_judged_is_no_duplicate(daemon):
    daemon.configure(settings=SETTINGS + "[dedupe]\n")
    daemon.append("a.csv", as_csv(payments(1000)) + "late,2026-03-01T03:00:00,c1,shop,50")
    os.utime(daemon.folder / "in" / "a.csv", (0, 0))
    daemon.start().until_read(1001)
    daemon.append("a.csv", "000\n")
    assert daemon.until_read(1002).events()[-1]["record_id"] == "late"
    assert "error" in [json.loads(line)["level"] for line in daemon.log().splitlines()]
