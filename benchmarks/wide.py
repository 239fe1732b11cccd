"""Settings and inputs that nothing was tuned to, through the command line and the daemon."""

import json
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from end_to_end import replay_command, run

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.daemons import Daemon
from support.product import DEFAULT_CONFIG, MARCH, WITH_LOF

ROWS = 500_000
SINK = '[[sink]]\ntype = "file"\npath = "out.jsonl"\n'
PLAIN = pa.csv.WriteOptions(quoting_style="none", quoting_header="none")


def payments(rows=ROWS, first=0, cards=20_000, **changes):
    """Ten a second, with one fraud in a thousand. A change is a function of the columns."""
    rng = np.random.default_rng(first)
    numbers, card = first + np.arange(rows), rng.integers(cards, size=rows)
    amounts = (10 + card % 80) * rng.uniform(0.3, 1.7, rows)
    columns = {
        "id": numbers,
        "time": (MARCH + numbers // 10).astype("M8[s]"),
        "card": card,
        "merchant": rng.integers(500, size=rows),
        "amount": amounts * np.where(rng.random(rows) < 0.001, rng.uniform(8, 900, rows), 1),
    }
    for name, change in changes.items():
        columns[name] = change(columns, rng)
    return pa.table(columns | {"amount": columns["amount"].round(2)})


def noise(count):
    return {f"x{n}": lambda c, rng: rng.normal(size=len(c["id"])).round(3) for n in range(count)}


def more_features(count):
    features = "".join(f'x{n} = {{ field = "x{n}" }}\n' for n in range(count))
    return DEFAULT_CONFIG.replace("\n[window]", features + "\n[window]")


def grouped(settings):
    return settings.replace("[window]", '[window]\nby = "shop"')


BRIEF_DELAY = DEFAULT_CONFIG.replace('"1d"', '"10m"')  # the file spans less than a day
TIMED = BRIEF_DELAY.replace("length = 10000", 'length = "6h"').replace(
    "slide = 1000", 'slide = "5m"'
)
CASES = {
    "the default, without LOF": (DEFAULT_CONFIG, {}),
    "the default": (WITH_LOF, {}),
    "a time window of 216,000": (TIMED, {}),
    "50 prices": (DEFAULT_CONFIG, {"amount": lambda c, rng: rng.integers(1, 51, ROWS) * 4.99}),
    "amounts that grow tenfold": (
        BRIEF_DELAY,
        {"amount": lambda c, rng: c["amount"] * 10 ** (c["id"] / ROWS)},
    ),
    "many outliers": (BRIEF_DELAY + "radius = 0.07", {}),
    "4 features": (more_features(2), noise(2)),
    "12 features": (more_features(10), noise(10)),
    "105 columns": (DEFAULT_CONFIG, noise(100)),
    "card numbers": (DEFAULT_CONFIG, {"card": lambda c, rng: c["card"] + 4 * 10**15}),
    "repeats dropped, a cooldown": (DEFAULT_CONFIG + '[dedupe]\n[alerts]\ncooldown = "1h"', {}),
    "10 groups": (grouped(DEFAULT_CONFIG), {"shop": lambda c, rng: c["merchant"] % 10}),
    "500 groups": (
        grouped(DEFAULT_CONFIG).replace("length = 10000", "length = 300"),
        {"shop": lambda c, rng: c["merchant"]},
    ),
}


def drained(daemon, settings, path, rows, while_reading=lambda: None):
    """Records a second, from the moment that the file appears."""
    daemon.configure(sinks=SINK, settings=settings)
    daemon.start().until_ready()
    daemon.get("/")  # the page's code loads once, which is no cost of watching
    began = time.perf_counter()
    (daemon.folder / "in" / path.name).hardlink_to(path)
    while_reading()
    while daemon.read() < rows or daemon.metrics()["lof_waiting_slides"]:
        time.sleep(0.1)
    return rows / (time.perf_counter() - began)


def cases(data: Path, scratch: Path, only=""):
    print("| Case | Alerts | `replay`, s | `run`, records/s |\n|---|---|---|---|")
    for number, (name, (settings, changes)) in enumerate(CASES.items()):
        if only in name:
            path, daemon = scratch / f"{number}.csv", Daemon(scratch / str(number))
            pa.csv.write_csv(payments(**changes), path, PLAIN)
            seconds = min(run(replay_command(path, settings, scratch)) for _ in range(2))
            alerts = json.loads((scratch / "summary.json").read_text())["alerts"]
            rate = drained(daemon, settings, path, ROWS)
            daemon.stop()
            print(f"| {name} | {alerts / ROWS:.1%} | {seconds:.1f} | {rate:,.0f} |", flush=True)


def page_cost(data: Path, scratch: Path, rows=6_000_000):
    """A window of a million, drained with and without an analyst who opens a record every 2 s."""
    settings = DEFAULT_CONFIG.replace("length = 10000", "length = 1000000")
    settings = settings.replace("slide = 1000", "slide = 100000").replace('"1d"', "0")
    pa.csv.write_csv(payments(rows), scratch / "a.csv", PLAIN)
    rates, answers = {False: [], True: []}, []
    for attempt in range(10):
        daemon, done, watched = Daemon(scratch / str(attempt)), threading.Event(), attempt % 2 == 1

        def watch(daemon=daemon, done=done, watched=watched):
            while watched and not done.wait(2):
                found = json.loads(daemon.get("/api/alerts?limit=9")[1])["alerts"]
                opened = [f"/record?id={alert['record_key']}" for alert in found[-1:]]
                for path in ["/parts/health", "/parts", *opened]:
                    began = time.perf_counter()
                    assert daemon.get(path)[0] == 200
                    answers.append(time.perf_counter() - began)

        viewer = threading.Thread(target=watch)
        rates[watched].append(drained(daemon, settings, scratch / "a.csv", rows, viewer.start))
        done.set()
        viewer.join()
        daemon.stop()
    alone, watched = np.median(rates[False]), np.median(rates[True])
    print(f"records/s: {alone:,.0f} alone, {watched:,.0f} watched ({watched / alone - 1:+.1%})")
    print(f"the page's answers: median {np.median(answers):.3f} s, longest {max(answers):.3f} s")
