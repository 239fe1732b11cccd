import os
import shutil
import signal
from contextlib import closing

import pytest
from brokers import MockCluster, Noida
from daemons import Daemon, WebServer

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
        made.append(Daemon(tmp_path / f"daemon{len(made)}"))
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
def web():
    with WebServer() as server:
        yield server
        server.shutdown()
