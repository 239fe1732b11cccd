"""Mixes a cluster's faults with kills of the daemon. As a script: `chaos.py [FAULTS [SEED]]`."""

import json
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing
from itertools import count
from pathlib import Path

from support.daemons import SETTINGS, Daemon, alerts_in
from support.product import MARCH, iso
from support.scripted_broker import ScriptedCluster

# A rule's alerts depend on no other record, so no truncation changes them.
RULE = '[[rule]]\nname = "large"\nwhen = { amount = { min = 1000 } }\n'
CLIENT = "[source.client]\nrequest_timeout_ms = 1000\nmax_partition_fetch_bytes = 4000\n"


class Chaos:
    def __init__(self, cluster, daemon, seed):
        self.cluster, self.daemon, self.rng = cluster, daemon, random.Random(seed)
        self.logs, self.numbers = cluster.topic(4), count()
        self.written = {log: [] for log in self.logs}  # each record's offset and number
        self.aborted = set()

    def write(self, pause=0.0):
        """A few batches, some in transactions, while `pause` passes."""
        rng = self.rng
        for _ in range(8):
            log, numbers = (
                rng.choice(self.logs),
                [next(self.numbers) for _ in range(rng.randint(1, 9))],
            )
            values = [
                {"id": n, "time": iso(MARCH + n), "card": n % 50, "amount": 20 if n % 3 else 5000}
                for n in numbers
            ]
            producer, commits = rng.choice([(-1, True), (-1, True), (1, True), (1, False)])
            with self.cluster.changed:
                self.written[log] += enumerate(numbers, log.end) if commits else []
                self.aborted.update([] if commits else numbers)
                log.append(
                    [json.dumps(each).encode() for each in values], None, producer, rng.randrange(5)
                )
                if producer > 0:
                    log.end_transaction(producer, commits)
            time.sleep(pause / 8)

    def change_leader(self):
        self.rng.choice(self.logs).elect(self.rng.randrange(2))

    def lose_leader(self):
        (log := self.rng.choice(self.logs)).elect(-1)
        self.write(self.rng.uniform(0, 0.6))
        log.elect(self.rng.randrange(2))

    def truncate(self):
        log = self.rng.choice(self.logs)
        with self.cluster.changed:
            # Not inside a transaction, which would then be left open.
            cuts = [first for first, _, _, data in log.batches[-8:] if not data[22] & 32]
            log.elect(self.rng.randrange(2), keeping=self.rng.choice(cuts or [log.end]))
            log.aborted = [each for each in log.aborted if each[2] < log.end]
            self.written[log] = [each for each in self.written[log] if each[0] < log.end]

    def hang(self):
        (node := self.rng.choice(self.cluster.nodes)).awake.clear()
        threading.Timer(self.rng.uniform(0.1, 1.5), node.awake.set).start()

    def slow_reply(self):
        name = self.rng.choice(["Fetch", "Metadata", "ListOffsets", "OffsetForLeaderEpoch"])
        self.cluster.delays[name] = self.rng.uniform(0.1, 1.5)

    def disconnect(self):
        self.rng.choice(self.cluster.nodes).drop_connections()

    def kill(self):
        self.daemon.stop(signal.SIGKILL)
        self.daemon.start()
        if self.rng.random() < 0.7:  # or else the next faults meet its start
            self.daemon.until(
                lambda: "starting" not in (self.daemon.get("/readyz")[1] or "starting")
            )


def survive_chaos(folder, cluster, faults, seed=0):
    """Check the alerts of a run through so many faults, and return how many there were."""
    daemon = Daemon(folder, forked=True)
    chaos = Chaos(cluster, daemon, seed)
    kinds = [
        *(chaos.change_leader, chaos.lose_leader, chaos.truncate, chaos.hang),
        *(chaos.slow_reply, chaos.disconnect, chaos.kill),
    ]
    daemon.configure(cluster.config() + CLIENT, settings=SETTINGS + RULE)
    try:
        daemon.start().until_ready()
        for number in range(faults):
            if number % len(kinds) == 0:
                chaos.rng.shuffle(kinds)
            chaos.write(chaos.rng.uniform(0, 0.4))
            kinds[number % len(kinds)]()
        for log in chaos.logs:  # so that each end is one that no earlier log had
            log.add([], span=10**6)
        ends = [log.end for log in chaos.logs]
        daemon.until(lambda: [cluster.commits[key][0] for key in sorted(cluster.commits)] == ends)
        assert daemon.stop() == 0
    finally:
        daemon.stop(signal.SIGKILL)
    alerts = Counter(int(a["record_id"]) for a in alerts_in(daemon.events()) if a.get("rule"))
    held = {number for each in chaos.written.values() for _, number in each if number % 3 == 0}
    assert held <= alerts.keys(), f"lost: {sorted(held - alerts.keys())}\n{daemon.log()}"
    assert max(alerts.values()) == 1, f"repeated: {alerts.most_common(5)}\n{daemon.log()}"
    assert not alerts.keys() & chaos.aborted
    return len(alerts)


if __name__ == "__main__":
    faults, seed = (*map(int, sys.argv[1:]), *(1000, 0)[len(sys.argv) - 1 :])
    with tempfile.TemporaryDirectory() as scratch, closing(ScriptedCluster()) as started:
        total = survive_chaos(Path(scratch), started, faults, seed)
        gone_back = Path(scratch, "log").read_text().count("a new leader")
    print(
        f"{faults:,} faults, {gone_back} truncations met: {total:,} alerts, none lost or repeated"
    )
