import os
import shutil
import signal
from contextlib import closing

import pytest
from support.brokers import MockCluster, Noida
from support.daemons import Daemon, WebServer, traffic
from support.exports import FRAUDS, RECORDS
from support.product import (
    as_csv,
    command,
)
from support.scripted_broker import ScriptedCluster

from streamdet.state import history_store
from streamdet.storage import record_log

_NEEDS = "needs the program "


def pytest_runtest_setup(item):
    programs = [program for mark in item.iter_markers("needs") for program in mark.args]
    if missing := [program for program in programs if not shutil.which(program)]:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(_NEEDS + " ".join(missing))


def pytest_unconfigure(config):
    """End with one line that names the tests skipped and the programs that they need."""
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    tests, programs = set(), set()
    for report in terminal.stats.get("skipped", []) if terminal else []:
        if missing := report.longrepr[2].partition(_NEEDS)[2]:
            tests.add(report.nodeid.rpartition("::")[2].partition("[")[0])
            programs.update(missing.split())
    if tests:
        terminal.write_line(
            f"Skipped {', '.join(sorted(tests))}; they need {', '.join(sorted(programs))}."
        )


@pytest.fixture
def daemons(tmp_path):
    """Makes daemons, each in a folder of its own, and ends them after the test."""
    made = []

    def make():
        made.append(Daemon(tmp_path / f"daemon{len(made)}", forked=True))
        return made[-1]

    yield make
    for daemon in made:
        daemon.stop(signal.SIGKILL)


@pytest.fixture
def daemon(daemons):
    return daemons()


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with closing(Noida(tmp_path_factory.mktemp("broker"))) as started:
        yield started


@pytest.fixture
def mock_cluster():
    with closing(MockCluster()) as started:
        yield started


@pytest.fixture
def cluster():
    with closing(ScriptedCluster()) as started:
        yield started


@pytest.fixture
def web():
    with WebServer() as server:
        yield server
        server.shutdown()


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(record_log, "PAGE_ROWS", 200)
    monkeypatch.setattr(history_store, "_MIN_SNAPSHOT_GAP", 300)


@pytest.fixture
def export(tmp_path):
    header, *rows = as_csv(RECORDS).splitlines()
    labelled = [f"{row},{int(n in FRAUDS or n == 5)}" for n, row in enumerate(rows)]
    (tmp_path / "p.csv").write_text("\n".join([header + ",fraud", *labelled]) + "\n")
    return lambda *arguments, **options: command(*arguments, cwd=tmp_path, **options)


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
