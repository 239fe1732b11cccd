import signal
from contextlib import closing

import pytest
from brokers import MockCluster, Noida
from daemons import Daemon, WebServer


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
