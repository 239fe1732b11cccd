"""The daemon goes on, or its probes say why not."""

import os
import socket
import sys
from contextlib import ExitStack

from support.daemons import FILES, SETTINGS, traffic
from support.product import as_csv, command

HEADER, *ROWS = as_csv(traffic(3000)).splitlines(keepends=True)
WORKER_DIES = """
from streamdet.cli.main import main
from streamdet.daemon.delivery import SinkWorker
SinkWorker._run = lambda self: 1 / 0
main()
"""


def test_slow_clients_do_not_keep_the_probes_from_answering(daemon):
    daemon.start().until_ready()
    with ExitStack() as stack:
        for _ in range(200):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", daemon.port)))
            client.sendall(b"GET /healthz HTTP/1.1\r\nHost: local")
        assert daemon.get("/healthz")[0] == 200


def test_a_stdout_that_nobody_reads_fails_readiness(daemon):
    daemon.configure(
        sinks='[[sink]]\ntype = "stdout"\ntimeout = 0.1\n', settings=SETTINGS + "radius = 1e-9\n"
    )
    daemon.append("a.csv", HEADER + "".join(ROWS))
    os.mkfifo(daemon.folder / "stdout")
    with open(os.open(daemon.folder / "stdout", os.O_RDWR), "rb") as pipe:
        daemon.start().until(lambda: "stdout-1 is stuck" in daemon.get("/readyz")[1])
        for _ in range(3000):
            pipe.readline()
        daemon.until_ready()


def test_a_thread_that_has_died_fails_both_probes(daemon):
    daemon.start([sys.executable, "-c", WORKER_DIES])
    daemon.until(lambda: daemon.get("/healthz")[0] == 503)
    assert "has died" in daemon.get("/readyz")[1]
    assert "ZeroDivisionError" in daemon.log()


def test_a_glob_in_a_missing_folder_is_told_until_the_folder_comes(daemon):
    daemon.configure(FILES.replace("in/*.gz", "incoming/**/*.csv"))
    checked = command("run", "--check", "-c", "c.toml", cwd=daemon.folder)
    assert (checked.returncode, "looks in incoming" in checked.stderr) == (1, True)
    daemon.start().until(lambda: "source cannot be read" in daemon.get("/readyz")[1])
    assert "looks in incoming" in daemon.log()
    assert "looks in incoming" in daemon.get("/parts/health")[1]
    (daemon.folder / "incoming").mkdir()
    daemon.until_ready()
