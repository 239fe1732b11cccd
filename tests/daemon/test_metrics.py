"""What Prometheus scrapes."""

import os
import subprocess
import time

import pytest
from support.brokers import wait_for
from support.daemons import messages, traffic
from support.product import alerted, as_csv, iso
from support.prometheus import scraping

HEADER, *ROWS = as_csv(traffic(4000)).splitlines(keepends=True)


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
    assert [after[name] for name in names] == [1, 1, 1000, 1, 0]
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
