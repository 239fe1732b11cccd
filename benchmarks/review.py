"""How fast the queue's views answer with ten thousand and with a million retained alerts."""

import json
import statistics
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from live import ALERTS, DEFAULT_CONFIG, MARCH, Daemon

RULES = """
[[rule]]
name = "large"
when = { amount = { min = 85 } }
[labels]
horizon = "100d"
"""
DAYS, GROUPS, PAYMENTS_A_CARD = 60, 5, 100


def filled(folder, alerts):
    """Half of the payments alert. They span the same days at either size."""
    rng, count, daemon = np.random.default_rng(0), 2 * alerts, Daemon(folder)
    settings = DEFAULT_CONFIG.replace("[window]", '[window]\nby = "merchant"\nwarmup = 1000')
    daemon.configure(sinks=ALERTS + RULES, settings=settings)
    table = {
        "id": np.arange(count),
        "time": (MARCH + np.arange(count) * DAYS * 86_400 // count).astype("M8[s]"),
        "card": rng.integers(count // PAYMENTS_A_CARD, size=count),
        "merchant": rng.integers(GROUPS, size=count),
        "amount": (
            rng.uniform(20, 150, count) * rng.choice([1, 30], count, p=[0.999, 0.001])
        ).round(2),
    }
    pa.parquet.write_table(pa.table(table), folder / "in" / "a.parquet")
    daemon.start()
    while daemon.read() < count:
        time.sleep(0.5)
    daemon.until_read(count)
    verdicts = [{"id": n, "verdict": "fraud"} for n in range(0, count, count // 200)]
    assert daemon.ask("/api/labels", verdicts)[0] == 200
    return daemon


def timed(daemon):
    middle = json.loads(daemon.ask("/api/alerts?until=2026-04-01&limit=1")[2])
    (alert,), period = middle["alerts"], "from=2026-03-10T07:30&until=2026-04-20T11:10"
    card = alert["record"]["card"]
    quiet = next(n for n in range(int(alert["record_id"]), 0, -1) if not daemon.alerts(record_id=n))
    paths = {
        "the queue": "/",
        "a page in its middle": f"/?cursor={middle['next']}",
        "by score": "/?sort=score",
        "a verdict that few have": "/?state=fraud",
        "a group and a detector": "/?group=3&detector=distance",
        "a period": f"/?{period}",
        "a period, by score": f"/?{period}&sort=score",
        "a day, by score": "/?from=2026-03-10&until=2026-03-11&sort=score",
        "a card's alerts": f"/?entity={card}",
        "a card's page": f"/entity?id={card}",
        "an alerted record": f"/record?id={alert['record_key']}",
        "a record that passed": f"/record?id={quiet}",
        "what the page polls": "/parts",
        "the API, 1,000 alerts": "/api/alerts?limit=1000",
    }

    def seconds(path):
        began = time.perf_counter()
        assert daemon.ask(path)[0] == 200
        return time.perf_counter() - began

    times = {name: [seconds(path) for _ in range(9)] for name, path in paths.items()}
    daemon.stop()
    print(f"The slowest first answer took {max(each[0] for each in times.values()):.2f} s.")
    return {name: statistics.median(each) * 1e3 for name, each in times.items()}


def views(data: Path, scratch: Path):
    few, many = (timed(filled(scratch / str(alerts), alerts)) for alerts in (10_000, 1_000_000))
    print("| View | 10,000 alerts, ms | 1,000,000 | Ratio |\n|---|---|---|---|")
    for name in few:
        print(f"| {name} | {few[name]:.0f} | {many[name]:.0f} | {many[name] / few[name]:.1f}x |")
