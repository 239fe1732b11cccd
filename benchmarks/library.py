"""`streamdet.replay`, `Monitor` and the LOF estimator, each against what it stands in for."""

import statistics
import time
from pathlib import Path

import pyarrow.parquet
from end_to_end import STREAMDET, handbook, run
from lof import mixture
from sklearn import neighbors

import streamdet
from streamdet.estimators import LocalOutlierFactor


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def compare(label, ours, theirs):
    """Medians of three alternating runs, after one that fills the caches."""
    pairs = [(seconds(ours), seconds(theirs)) for _ in range(4)][1:]
    own, other = map(statistics.median, zip(*pairs, strict=True))
    print(f"| {label} | {other:.2f} | {own:.2f} | {other / own:.1f}x |", flush=True)


def all_rows(data: Path, scratch: Path):
    print("| Call | Baseline, s | This, s | Speed-up |\n|---|---|---|---|")
    table, path = handbook(data), scratch / "a.parquet"
    frame = table.to_pandas()
    pyarrow.parquet.write_table(table, path)
    command = [*STREAMDET, "replay", path, "--out", scratch / "a.jsonl"]
    compare("`replay(frame).alerts`", lambda: streamdet.replay(frame).alerts, lambda: run(command))
    scored = [*command, "--scores", scratch / "s.parquet"]
    compare("`replay(frame).scores`", lambda: streamdet.replay(frame).scores, lambda: run(scored))
    fitted, new = (points := mixture(300_000, 4))[:200_000], points[200_000:]
    compare(
        "`LocalOutlierFactor`",
        lambda: LocalOutlierFactor(novelty=True).fit(fitted).score_samples(new),
        lambda: neighbors.LocalOutlierFactor(novelty=True).fit(fitted).score_samples(new),
    )
    print("\n| Dicts in a call to `Monitor.process` | µs a record |\n|---|---|")
    monitor = streamdet.Monitor(streamdet.replay(frame[:20_000]).config)
    monitor.process(frame[: (done := 50_000)])
    for size, count in [(1, 5000), (100, 50_000), (10_000, 200_000)]:
        rows, done = table[done : done + count].to_pylist(), done + count
        calls = [rows[start : start + size] for start in range(0, count, size)]
        taken = seconds(lambda calls=calls: list(map(monitor.process, calls)))
        print(f"| {size:,} | {taken / count * 1e6:,.0f} |", flush=True)
