"""A hundred million records through the daemon, and what it takes at various rates."""

import os
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from wide import DEFAULT_CONFIG, PLAIN, SINK, WITH_LOF, Daemon, payments

FILE_ROWS = 500_000
AUDITS = "[audit]\n"


def ever_changing(first):
    """A tenth of the records bring a new card, and amounts swell and ebb by half."""
    return payments(
        FILE_ROWS,
        first,
        card=lambda c, rng: c["id"] // 10 + c["card"] + 4 * 10**15,
        amount=lambda c, rng: c["amount"] * (1.25 + 0.25 * np.sin(c["id"] / 3e6)),
    )


def footprint(daemon):
    process = Path(f"/proc/{daemon.process.pid}")
    files = list((daemon.folder / "state").rglob("*"))
    return {
        "memory": daemon.metrics()["process_resident_memory_bytes"] / 2**20,
        "disk": sum(path.stat().st_size for path in files if path.exists()) / 2**20,
        "threads": len(os.listdir(process / "task")),
        "files": len(os.listdir(process / "fd")),
    }


def soak(data: Path, scratch: Path, rows=100_000_000, reports=10):
    print("| Records | Memory, MB | Disk, MB | Threads | Files | Commit, ms | Audits | Disagreed |")
    print("|---" * 8 + "|")
    daemon, before = Daemon(scratch), (0, 0)
    daemon.configure(sinks=SINK, settings=WITH_LOF + AUDITS)
    daemon.start().until_ready()
    began = time.perf_counter()
    for first in range(0, rows + FILE_ROWS, FILE_ROWS):
        if first < rows:
            pa.csv.write_csv(ever_changing(first), scratch / "next", PLAIN)
            (scratch / "next").rename(scratch / "in" / f"{first}.csv")
        while daemon.read() < first:
            time.sleep(0.1)
        (scratch / "in" / f"{first - FILE_ROWS}.csv").unlink(missing_ok=True)
        (scratch / "out.jsonl").unlink(missing_ok=True)
        if first and first % (rows // reports) == 0:
            daemon.get("/parts")
            metrics = daemon.metrics()
            now = metrics["batch_duration_seconds_sum"], metrics["batch_duration_seconds_count"]
            commit, before = 1e3 * (now[0] - before[0]) / (now[1] - before[1]), now
            figures = [first, *footprint(daemon).values(), commit]
            figures += [metrics["audits_total"], metrics["audit_mismatches_total"]]
            print("|", *(f"{figure:,.0f} |" for figure in figures), flush=True)
    print(f"{rows / (time.perf_counter() - began):,.0f} records a second")
    daemon.stop()


def trickle(data: Path, scratch: Path, files=20_000, reports=10, groups=500):
    """Short files come and go, and each gives ten records to each of twenty groups."""
    print("| Files | Records | Memory, MB | Disk, MB | Threads | Open files |\n" + "|---" * 6 + "|")
    daemon, rows, at_once = Daemon(scratch), 200, 50
    settings = WITH_LOF.replace("length = 10000", 'length = 100\nby = "merchant"')
    settings = settings.replace("slide = 1000", "slide = 50").replace(
        "neighbors = 50", "neighbors = 5"
    )
    daemon.configure(
        sinks=SINK + "[state]\nretain_records = 100\nretain_events = 1000\n", settings=settings
    )
    daemon.start().until_ready()
    for first in range(0, files * rows, at_once * rows):
        table = payments(
            at_once * rows,
            first,
            card=lambda c, rng: c["card"] % 20,
            merchant=lambda c, rng: c["id"] // 10 % groups,
        )
        for start in range(0, len(table), rows):
            pa.csv.write_csv(table.slice(start, rows), scratch / "next", PLAIN)
            (scratch / "next").rename(scratch / "in" / f"{first + start}.csv")
        read = first + len(table)
        daemon.until(lambda read=read: daemon.read() == read)
        for path in [*(scratch / "in").iterdir(), scratch / "out.jsonl"]:
            path.unlink(missing_ok=True)
        if read % (files * rows // reports) == 0:
            figures = [read // rows, read, *footprint(daemon).values()]
            print("|", *(f"{figure:,.0f} |" for figure in figures), flush=True)
    daemon.stop()


def sizing(data: Path, scratch: Path, seconds=8):
    """Lines are appended to a followed file fifty times a second, after a warm-up."""
    print("| Records/s | LOF | Cores | Memory, MB | Written, MB/s | Kept up |\n" + "|---" * 6 + "|")
    for rate, settings in [
        (rate, each) for rate in (10**3, 10**4, 10**5, 10**6) for each in (DEFAULT_CONFIG, WITH_LOF)
    ]:
        text, total = pa.BufferOutputStream(), 30_000 + rate * seconds
        pa.csv.write_csv(payments(total), text, PLAIN)
        text = text.getvalue().to_pybytes()
        ends = np.flatnonzero(np.frombuffer(text, np.uint8) == 10)[30_000 :: rate // 50] + 1
        daemon = Daemon(scratch / f"{rate}-{settings is WITH_LOF}")
        daemon.configure(sinks=SINK, settings=settings + AUDITS)
        daemon.append("a.csv", text[: ends[0]])
        daemon.start().until_read(30_000)

        def used(daemon=daemon):
            counters = Path(f"/proc/{daemon.process.pid}/io").read_text().split()
            written = int(counters[counters.index("wchar:") + 1]) / 2**20
            return np.array([daemon.metrics()["process_cpu_seconds_total"], written])

        before, began = used(), time.perf_counter()
        for tick, (start, end) in enumerate(pairwise(ends)):
            time.sleep(max(0, began + tick / 50 - time.perf_counter()))
            daemon.append("a.csv", text[start:end])
        cores, written = (used() - before) / (time.perf_counter() - began)
        share = (daemon.read() - 30_000) / (rate * seconds)
        figures = f"{cores:.2f} | {footprint(daemon)['memory']:.0f} | {written:.1f} | {share:.0%}"
        print(f"| {rate:,} | {'on' if settings is WITH_LOF else 'off'} | {figures} |", flush=True)
        daemon.stop()
