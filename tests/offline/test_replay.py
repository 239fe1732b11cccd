import json
import os
import pty
import re
import shlex
import subprocess

import pytest
from support.product import (
    DEFAULT_CONFIG,
    MARCH,
    STREAMDET,
    WITH_LOF,
    YEAR_2099,
    alerted,
    as_batch,
    as_csv,
    command,
    payments,
)

from streamdet.offline.pacing import paced

RECORDS = [
    (time, card, amount * 30 if number % 400 == 399 else amount)
    for number, (time, card, amount) in enumerate(payments(3000))
]
FRAUDS = list(range(399, 3000, 400))
CONFIG = DEFAULT_CONFIG.replace("[window]", "[window]\nwarmup = 1000")
HEADER, *ROWS = as_csv(RECORDS).splitlines(keepends=True)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "c.toml").write_text(CONFIG)
    (tmp_path / "in.csv").write_text(as_csv(RECORDS))
    return tmp_path


def replay(folder, *arguments, **options):
    return command("replay", "-c", "c.toml", *arguments, cwd=folder, **options)


def verdicts(events):
    return [(e["record_id"], e["score"], e["nearest"]) for e in events if e["type"] == "alert"]


def test_files_in_any_order_and_stdin_give_the_same_alerts(folder):
    clean = replay(folder, "in.csv")
    assert clean.returncode == 0
    assert set(FRAUDS) <= set(alerted(clean.events))
    (folder / "odd.csv").write_text(HEADER + "".join(ROWS[1::2]))
    (folder / "even.csv").write_text(HEADER + "".join(reversed(ROWS[::2])))
    assert verdicts(replay(folder, "odd.csv", "even.csv").events) == verdicts(clean.events)
    piped = replay(folder, "-", stdin=as_csv(RECORDS).encode())
    assert verdicts(piped.events) == verdicts(clean.events)
    unsorted = replay(folder, "even.csv", "--order", "arrival")
    assert "late 1,499" in unsorted.stderr


@pytest.mark.parametrize("order", ["time", "arrival"])
def test_bad_rows_are_accounted_for_and_change_no_verdict(folder, order):
    rows = [*ROWS[:10], "x,2026-03-01,c1,shop,n/a\n", *ROWS[10:2000], "garbage\n", *ROWS[2000:]]
    (folder / "bad.csv").write_text(HEADER + "".join(rows))
    result = replay(folder, "bad.csv", "--order", order, "--summary", "s.json")
    assert verdicts(result.events) == verdicts(replay(folder, "in.csv").events)
    assert [(e["source"], e["reason"]) for e in result.events if e["type"] == "reject"] == [
        ({"file": "bad.csv", "line": 12}, "amount 'n/a' is not a finite number"),
        ({"file": "bad.csv", "line": 2003}, "the row has 1 field and the header has 5"),
    ]
    summary = json.loads((folder / "s.json").read_text())
    counts = [summary[key] for key in ("read", "accepted", "rejected", "duplicate", "filtered")]
    assert counts == [3002, 3000, 2, 0, 0]
    assert summary["alerts"] == len(alerted(result.events))
    assert "read 3,002, accepted 3,000, rejected 2" in result.stderr


def test_the_configs_sinks_are_written_only_when_asked(folder):
    (folder / "etc").mkdir()
    sink = '[[sink]]\ntype = "file"\npath = "paged.jsonl"\nevents = ["window"]\n'
    (folder / "etc" / "c.toml").write_text(CONFIG + sink)
    arguments = ["replay", "in.csv", "-c", "etc/c.toml", "--out", "out.jsonl"]
    assert command(*arguments, cwd=folder).stdout == b""
    assert not (folder / "etc" / "paged.jsonl").exists()
    command(*arguments, "--sinks", cwd=folder)
    slides = map(json.loads, (folder / "etc" / "paged.jsonl").read_text().splitlines())
    assert [slide["records"] for slide in slides] == [1000, 2000, 3000]
    assert 399 in alerted(map(json.loads, (folder / "out.jsonl").read_text().splitlines()))


def test_without_ids_or_times_a_record_is_known_by_its_line(folder):
    (folder / "c.toml").write_text('[features]\nx = { field = "x" }\n[distance]\nmin_neighbors = 3')
    (folder / "in.csv").write_text("x\n" + "1\n2\n3\n" * 20 + "500\n")
    (alert,) = replay(folder, "in.csv").events
    assert (alert["record_id"], alert["time"]) == ("in.csv:62", None)


@pytest.mark.parametrize(
    ("arguments", "content", "status", "cause"),
    [
        (["nowhere.csv"], "", 2, "nowhere.csv"),
        (["in.csv", "-c", "nowhere.toml"], "", 2, "cannot read the config"),
        (["in.csv", "-c", "in.csv"], HEADER, 2, "not a TOML file"),
        (["in.csv"], HEADER.replace("card", "cards") + ROWS[0], 2, "did you mean 'cards'"),
        (["in.csv"], HEADER + "1,2026-03-01,c,s,free\n", 1, "no row could be used"),
        (["in.csv"], '{"time": "2026-03-01", "amount": 1}', 2, "no record has the field 'card'"),
        (["in.csv", "--out", "in.csv"], HEADER, 2, "already in use"),
        (["in.csv", "--out", "no/such/folder"], HEADER, 1, "No such file"),
        (["in.csv", "--out", "/dev/full"], as_csv(RECORDS), 1, "No space"),
        (["in.csv", "--events", "alerts"], HEADER, 2, "did you mean 'alert'"),
        (["in.csv", "--speed", "0"], HEADER, 2, "--speed"),
    ],
    ids=range(11),
)
def test_an_error_is_one_line_and_a_status(folder, arguments, content, status, cause):
    (folder / "in.csv").write_text(content)
    result = replay(folder, *arguments)
    (line,) = [line for line in result.stderr.splitlines() if not re.match("warm-up|compil", line)]
    assert (result.returncode, line.startswith("error: ")) == (status, True)
    assert cause in line
    assert (folder / "in.csv").read_text() == content


@pytest.mark.parametrize("content", ["", HEADER])
def test_an_input_without_rows_is_no_error(folder, content):
    result = replay(folder, "-", stdin=content.encode())
    assert (result.returncode, result.stdout) == (0, b"")
    assert "read 0," in result.stderr


def test_a_failed_run_leaves_earlier_results_alone(folder):
    (folder / "in.csv").write_text("other,columns\n1,2\n")
    for name in ("out", "summary"):
        (folder / name).write_text("earlier")
    assert replay(folder, "in.csv", "--out", "out", "--summary", "summary").returncode == 2
    assert (folder / "out").read_text() == (folder / "summary").read_text() == "earlier"
    with (folder / "in.csv").open() as stdin:
        arguments = [*STREAMDET, "replay", "-", "-c", "c.toml", "--out", "in.csv"]
        assert subprocess.run(arguments, cwd=folder, stdin=stdin).returncode == 2
    assert (folder / "in.csv").read_text().startswith("other")


def test_an_alert_on_a_pipe_does_not_wait_for_more_input(folder):
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen(
        [*STREAMDET, "replay", "-", "-c", "c.toml"], cwd=folder, **pipes
    ) as process:
        process.stdin.write((HEADER + "".join(ROWS[:1200])).encode())
        process.stdin.flush()
        while json.loads(process.stdout.readline())["record_id"] != "1199":
            pass
        assert process.poll() is None


def test_a_terminal_gets_a_table_in_which_users_text_stays_text(folder):
    hostile = "\x1b]0;x\x07[bold]<script>"
    (folder / "in.csv").write_text(as_csv([*RECORDS, (RECORDS[-1][0], hostile, 9999.0)]))
    (folder / "c.toml").write_text(WITH_LOF)
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "200"}
    arguments = [*STREAMDET, "replay", "in.csv", "-c", "c.toml"]
    with subprocess.Popen(arguments, cwd=folder, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        while b"accepted" not in shown:
            shown += os.read(ours, 65536)
    os.close(ours)
    assert rb"\x1b]0;x\x07[bold]<script>" in shown
    assert b"\x07" not in shown
    assert b"time (UTC)" in shown
    assert b"3,001 records" in shown
    (row,) = (line for line in shown.decode().splitlines() if " 3000 " in line)
    assert re.search(r" 9,999.00 +distance\+lof ", row)
    assert "more isolated" in shown.decode().partition(row)[2].splitlines()[1]


def test_speed_follows_stream_time_but_does_not_wait_for_2099():
    times = [MARCH, MARCH + 60, MARCH + 30, MARCH + 180, *[YEAR_2099] * 3, YEAR_2099 + 60]
    batch, now = as_batch([(time, "a", 1.0) for time in times]), [100.0]

    def sleep(seconds):
        now[0] += seconds

    parts = paced([batch.slice(0, 2), batch.slice(2, 8)], 60, 86_400e6, lambda: now[0], sleep)
    assert [now[0] - 100 for part in parts for _ in range(len(part))] == [0, 1, 1, 3, 3, 3, 3, 4]


def test_the_demo_catches_its_fraud_and_its_next_steps_work(tmp_path):
    shown = command("demo", cwd=tmp_path).stdout.decode()
    caught = re.findall(r"^[ai].*? +(\d+) +(\d+)$", shown, re.MULTILINE)
    assert caught == [("4", "0"), ("5", "0"), ("4", "0"), ("4", "0"), ("0", "4")]
    assert re.search(r"at a compromised shop +6 +0", shown)
    assert int(re.search(r"False alarms: (\d+) among 69,", shown)[1]) <= 12
    assert list(tmp_path.iterdir()) == []
    saved = command(*shlex.split(shown.splitlines()[-1])[1:], cwd=tmp_path).stdout.decode()
    replayed = command(*shlex.split(saved.splitlines()[-1])[1:], cwd=tmp_path)
    by_model = {event["record_id"] for event in replayed.events if event["detector"] == "model"}
    others = {event["record_id"] for event in replayed.events if event["detector"] != "model"}
    assert others < set(re.findall(r"t\d{5}", shown)) < others | by_model


def test_the_command_loads_no_library_that_it_does_without(export):
    timed = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    result = export("replay", "p.csv", "--label", "fraud", "--label-delay", "1m", env=timed)
    assert (result.returncode, "lightgbm.basic" in result.stderr) == (0, True)
    assert not re.search(r"pandas\.core|sklearn\.utils|scipy\.linalg\._", result.stderr)


def test_help_loads_neither_numba_nor_arrow():
    result = command("replay", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert b"--speed" in result.stdout
    assert "click" in result.stderr
    assert not re.search("numba|numpy|pyarrow", result.stderr)
