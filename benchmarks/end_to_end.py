"""Whole `streamdet` processes against processes that only read the file, or only import."""

import json
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

WITH_LOF = (Path(__file__).parents[1] / "configs" / "handbook.toml").read_text()
CONFIG = re.sub(r"(?s)\[lof\].*?\n\n", "", WITH_LOF)
STREAMDET = [sys.executable, "-m", "streamdet"]
FOUR_COLUMNS = ["TRANSACTION_ID", "TX_DATETIME", "CUSTOMER_ID", "TX_AMOUNT"]


def handbook(data: Path):
    months = sorted((data / "fraud").glob("handbook_*.csv.gz"))
    return pa.concat_tables(map(pa.csv.read_csv, months))


def write_repeated(table, rows, path, columns=None):
    """The table over and over, each copy later than the one before."""
    times = table["TX_DATETIME"].to_numpy()
    span = times.max().astype("M8[D]") - times.min().astype("M8[D]") + 1
    columns = columns or table.column_names
    with path.open("wb") as file:
        file.write(",".join(columns).encode() + b"\n")
        for copy, first in enumerate(range(0, rows, len(table))):
            later = table.set_column(0, "TRANSACTION_ID", [first + np.arange(len(table))])
            later = later.set_column(1, "TX_DATETIME", [times + copy * span])
            options = pa.csv.WriteOptions(include_header=False)
            pa.csv.write_csv(later.select(columns)[: rows - first], file, options)
    return path


def run(command, **environment):
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
    return time.perf_counter() - began


def peak_megabytes(command):
    """Measured from a small process, since a child starts with its parent's peak."""
    probe = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peak = int(subprocess.check_output([sys.executable, "-c", probe, *command]))
    return peak / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def compare(label, command, baseline, target, runs=5):
    """Medians of alternating runs, after one of each that fills the caches."""
    pairs = [(run(command), run(baseline)) for _ in range(runs + 1)][1:]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    label = label() if callable(label) else label
    print(f"| {label} | {theirs:.2f} | {ours:.2f} | {ours / theirs:.1f}x | {target} |", flush=True)


def replay_command(path, settings, scratch):
    config = scratch / "config.toml"
    config.write_text(settings)
    outputs = ["--out", scratch / "alerts.jsonl", "--summary", scratch / "summary.json"]
    return [*STREAMDET, "replay", path, "-c", config, *outputs]


def speed(data: Path, scratch: Path, rows=2_000_000):
    print("| Run | Baseline, s | streamdet, s | Ratio | Target |\n|---|---|---|---|---|")
    table = handbook(data)
    nine = write_repeated(table, rows, scratch / "nine.csv")
    four = write_repeated(table, rows, scratch / "four.csv", FOUR_COLUMNS)
    for name, path, text, target in [
        ("nine columns", nine, CONFIG, 5),
        ("nine columns", nine, CONFIG + "radius = 0.2", 8),
        ("four columns", four, CONFIG, 8),
        ("four columns", four, CONFIG + "radius = 0.2", 8),
        ("nine columns, LOF on", nine, WITH_LOF, 25),
    ]:
        config = text if path == nine else text.replace('keep = ["TERMINAL_ID"]', "")

        def label(name=name):
            summary = json.loads((scratch / "summary.json").read_text())
            assert summary["accepted"] == rows
            return f"`replay`, {name}, {summary['alerts'] / rows:.1%} alerts"

        read = [sys.executable, "-c", "import sys, pyarrow.csv as c; c.read_csv(sys.argv[1])", path]
        compare(label, replay_command(path, config, scratch), read, f"at most {target}x")

    small = replay_command(write_repeated(table, 20_000, scratch / "small.csv"), WITH_LOF, scratch)
    imports = [sys.executable, "-c", "import numba, pyarrow"]
    compare("`--help`", [*STREAMDET, "--help"], imports, "below 1x")
    compare("`replay` of 20,000 rows", small, imports, "at most 4x")
    first = run([*small, "--events", "alert,window"], STREAMDET_CACHE_DIR=str(scratch / "cache"))
    print(f"| the first run, compiling | | {first:.1f} | | under 30 s |")


def memory(data: Path, scratch: Path):
    print("| Rows | Order | Seconds | Peak MB |\n|---|---|---|---|")
    table = handbook(data)
    run(
        replay_command(write_repeated(table, 200_000, scratch / "long.csv"), CONFIG, scratch)
    )  # compiles
    shuffled = table.take(np.random.default_rng(0).permutation(len(table)))
    for order, source in [("in time order", table), ("unsorted", shuffled)]:
        for rows in (2_000_000, 20_000_000):
            command = replay_command(
                write_repeated(source, rows, scratch / "long.csv"), CONFIG, scratch
            )
            began = time.perf_counter()
            peak = peak_megabytes(command)
            print(
                f"| {rows:,} | {order} | {time.perf_counter() - began:.1f} | {peak:.0f} |",
                flush=True,
            )
