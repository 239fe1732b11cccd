"""No command spoils a file that it did not finish, or that is needed."""

import os
import subprocess

import pytest
from support.daemons import FILE_SINK, SETTINGS, traffic
from support.product import MARCH, STREAMDET, as_csv, command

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


@pytest.mark.parametrize(
    "arguments",
    [
        "scan state --top 3 --out state/key",
        "scan in/a.csv --columns amount --top 3 --rejects state/pages/000000000001.arrow",
        "init in/a.csv --out in/a.csv --force",
        "replay in/a.csv --report state/../state/state.db",
        "replay - -c c.toml --summary in/a.csv",
        "replay in/a.csv -c c.toml --out out.jsonl",
        "scan state --top 3 --out out.jsonl",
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
