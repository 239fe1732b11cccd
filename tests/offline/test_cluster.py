"""A scan on a Dask cluster."""

import json
import logging
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracles.naive_outliers import brute_force
from support import streams
from support.exports import RULE, table_text
from support.product import command, listed

from streamdet.distance.batch.shared_out import Cluster, shared_out
from streamdet.storage.paged_table import ArrayTable


@pytest.mark.kernels
@pytest.mark.parametrize("shape", streams.SHAPES)
def test_shared_out_blocks_equal_brute_force(shape):
    points, largest = shape(np.random.default_rng(0), 1200, 3), []

    class Watched(ThreadPoolExecutor):
        def submit(self, function, block, *arguments):
            largest.append(len(block))
            return super().submit(function, block, *arguments)

    for memory in (30_000, 1 << 30):
        with Watched(2) as executor:
            found = shared_out(
                ArrayTable(points, 50), 1.0, 12, memory, Cluster(executor, lambda: 2)
            )
        assert listed(found) == brute_force(points, 1.0, 12)
    assert max(largest) <= len(points) / 9


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_a_scan_on_dask_equals_the_plain_scan_though_a_worker_is_killed(tmp_path):
    from distributed import Client, LocalCluster, WorkerPlugin

    class KillsOne(WorkerPlugin):
        tasks = 0

        def transition(self, key, start, finish, **details):
            self.tasks += finish == "executing"
            if self.tasks == 3 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                signal.raise_signal(signal.SIGKILL)

    (tmp_path / "t.csv").write_text(
        table_text(streams.blobs(np.random.default_rng(1), 60_000, 2) * 30)
    )
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": logging.CRITICAL,
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        Client(cluster) as client,
    ):
        client.register_plugin(KillsOne())
        shared = command(
            "scan",
            "t.csv",
            *RULE,
            "--scheduler",
            cluster.scheduler_address,
            "--summary",
            "s",
            cwd=tmp_path,
        )
    assert shared.returncode == 0, shared.stderr
    assert (tmp_path / "killed").exists()
    assert shared.events == command("scan", "t.csv", *RULE, cwd=tmp_path).events != []
    assert json.loads((tmp_path / "s").read_text())["why"] == "on a Dask cluster"
