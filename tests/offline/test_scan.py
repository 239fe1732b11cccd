import gzip
import json
import os
import resource
import signal
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from oracles import naive_outliers
from support.daemons import traffic
from support.exports import POINTS, RULE, table_text
from support.product import STREAMDET, as_csv, command


def expected(points=POINTS, radius=4, needed=5):
    return naive_outliers.outliers(points, list(range(len(points))), radius, needed)


def rows_of(result):
    assert result.returncode == 0, result.stderr
    return [event["row"] for event in result.events]


@pytest.fixture
def table(tmp_path):
    (tmp_path / "t.csv").write_text(table_text())
    return tmp_path / "t.csv"


@pytest.mark.parametrize("algorithm", ["auto", "cell", "cell-disk", "nested-loop"])
def test_each_outlier_comes_with_its_row_and_count(table, tmp_path, algorithm):
    result = command("scan", table, *RULE, "--algorithm", algorithm, "--summary", tmp_path / "s")
    assert rows_of(result) == expected()
    for event in result.events:
        row = event["row"]
        assert event["values"] == dict(zip("ab", POINTS[row].tolist(), strict=True))
        assert (
            event["neighbors"]
            == (naive_outliers.squared_distances(POINTS, POINTS[row]) <= 16).sum() - 1
        )
        assert (event["record"], event["source"]["line"]) == ({"name": f"n{row}"}, row + 2)
    summary = json.loads((tmp_path / "s").read_text())
    assert (summary["read"], summary["accepted"], summary["alerts"]) == (
        3000,
        3000,
        len(expected()),
    )
    assert summary["algorithm"] in {algorithm, "cell", "nested-loop"} - {"auto"}
    assert 1 <= summary["passes"] <= 3


@pytest.mark.parametrize("scale", ["robust", "minmax"])
def test_scales(table, scale):
    low, high = np.quantile(POINTS, [0.25, 0.75] if scale == "robust" else [0, 1], axis=0)
    rule = ["--columns", "a,b", "--radius", "0.05", "--fraction", "0.999", "--scale", scale]
    assert rows_of(command("scan", table, *rule)) == expected(POINTS / (high - low), 0.05, 3)


def test_top_lists_the_highest_lof(tmp_path):
    (tmp_path / "t.csv").write_text(table_text(POINTS[:400]))
    result = command("scan", tmp_path / "t.csv", "--columns", "a,b", "--top", 5, "--neighbors", 7)
    scores = naive_outliers.lof(POINTS[:400], 7)
    assert rows_of(result) == np.argsort(-scores)[:5].tolist()
    assert [event["score"] for event in result.events] == pytest.approx(np.sort(scores)[:-6:-1])


def test_a_rejected_row_keeps_its_number_and_other_columns_reject_nothing(tmp_path):
    data = b"Title\n\nname;a\nx;1,5\ny;n/a\n\nz;1,6\n\xa3;900\n"
    rule = ["--columns", "A", "--radius", 1, "--min-neighbors", 1, "--rejects", tmp_path / "r"]
    result = command("scan", "-", *rule, stdin=data)
    assert rows_of(result) == [3]
    assert "read 4, accepted 3, rejected 1" in result.stderr
    assert json.loads((tmp_path / "r").read_text())["source"]["line"] == 5


def test_other_formats_and_no_header(tmp_path):
    columns = {"name": [f"n{n}" for n in range(3000)], "a": POINTS[:, 0], "b": POINTS[:, 1]}
    pa.parquet.write_table(pa.table(columns), tmp_path / "t.parquet")
    lines = "".join(json.dumps(row) + "\n" for row in pa.table(columns).to_pylist())
    (tmp_path / "t.gz").write_bytes(gzip.compress(lines.encode()))
    for name in ("t.parquet", "t.gz"):
        result = command("scan", tmp_path / name, *RULE)
        assert [e["record"] for e in result.events] == [{"name": f"n{n}"} for n in expected()]
    bare = table_text().split("\n", 1)[1].encode()
    assert rows_of(command("scan", "-", *RULE, "--columns", "2,3", stdin=bare)) == expected()


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ([*RULE, "--columns", "a,name"], 1, "name 'n0' is not a finite number"),
        ([*RULE, "--columns", "a,nam"], 2, "did you mean 'name'"),
        ([*RULE, "--columns", "a,a"], 2, "each once"),
        ([*RULE, "--memory", "64"], 2, "too small"),
        ([*RULE, "--memory", "lots"], 2, "such as 64MB"),
        ([*RULE, "--top", "3"], 2, "--top goes with"),
        ([*RULE, "--radius", "nan"], 2, "finite"),
        (RULE[2:], 2, "--columns a,b,c"),
        (RULE[:4], 2, "--fraction or --min-neighbors"),
        ([*RULE[:4], "--fraction", "0.9999"], 2, "0 neighbours"),
        ([*RULE, "--radius", "0.01", "--algorithm", "cell", "--memory", "1MB"], 1, "needs up to"),
        (["--columns", "a,b", "--top", "3", "--memory", "1MB"], 1, "needs up to"),
    ],
)
def test_refusals_are_one_line(table, options, status, cause):
    result = command("scan", table, *options)
    assert (result.returncode, result.stdout) == (status, b"")
    assert cause in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


def scan_process(tmp_path, path, **options):
    (tmp_path / "scratch").mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path / "scratch")}
    arguments = [*STREAMDET, "scan", path, *RULE]
    return subprocess.Popen(arguments, stderr=subprocess.PIPE, env=environment, **options)


def test_a_full_disk_is_named_and_leaves_nothing(table, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    with scan_process(tmp_path, table, preexec_fn=limit) as process:
        assert b"set TMPDIR to another folder" in process.communicate()[1]
    assert (process.returncode, os.listdir(tmp_path / "scratch")) == (1, [])


def test_ctrl_c_leaves_nothing(tmp_path):
    with scan_process(tmp_path, "-", stdin=subprocess.PIPE) as process:
        process.stdin.write(table_text(np.tile(POINTS, (10, 1))).encode())
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().strip() == b"error: interrupted"
    assert (process.returncode, os.listdir(tmp_path / "scratch")) == (1, [])


def test_a_running_daemons_pages_beyond_its_window(daemon):
    records = traffic(9000)
    daemon.append("a.csv", as_csv(records[:8500]))
    daemon.start().until_read(8500)
    daemon.append("b.csv", as_csv(records[8500:]))
    state = daemon.until_read(9000).folder / "state"
    result = command("scan", state, "--columns", "amount", *RULE[2:])
    assert rows_of(result) == expected(np.array([[amount] for _, _, amount in records]))
    assert result.events[0]["record"]["card"] == records[result.events[0]["row"]][1]
    assert list(command("scan", state, "--top", 1).events[0]["values"]) == ["amount", "versus_card"]
    assert "did you mean 'amount'" in command("scan", state, "--top", 1, "--columns", "amt").stderr
    assert "not a state folder" in command("scan", daemon.folder, "--top", 1).stderr

    page = min((state / "pages").iterdir())
    page.write_bytes(page.read_bytes()[:-1] + b"?")
    assert f"{page} is damaged" in command("scan", state, "--top", 1).stderr
