"""`distance_outliers` and `scan`: against a k-d tree, against each other, and at large sizes."""

import json
import time
from functools import partial
from pathlib import Path
from subprocess import CalledProcessError

import numpy as np
import pyarrow as pa
import pyarrow.csv
from end_to_end import STREAMDET, peak_megabytes, run
from lof import mixture
from scipy.spatial import cKDTree

from streamdet import distance_outliers

RADIUS, FRACTION = 0.1, 0.9999
SIZES = [(rows, dimensions) for rows in (500_000, 2_000_000) for dimensions in (3, 4, 5)]


def fastest(work, runs=3):
    timings = []
    for _ in range(runs):
        began, result = time.perf_counter(), work()
        timings.append(time.perf_counter() - began)
    return min(timings), result


def tree_outliers(points):
    ranks = [len(points) // 10_000 + 1]
    reach, _ = cKDTree(points).query(points, ranks, distance_upper_bound=RADIUS, workers=2)
    return np.flatnonzero(np.isinf(reach[:, 0]))


def against_tree(data: Path, scratch: Path):
    print("| Rows x d | cKDTree, s | streamdet, s | Speed-up |\n|---|---|---|---|")
    for rows, dimensions in SIZES:
        points = mixture(rows, dimensions)
        ours, found = fastest(partial(distance_outliers, points, RADIUS, fraction=FRACTION))
        theirs, expected = fastest(partial(tree_outliers, points), runs=1)
        assert found.tolist() == expected.tolist()
        print(f"| {rows:,} x {dimensions} | {theirs:.1f} | {ours:.3f} | {theirs / ours:.0f}x |")


def algorithms(data: Path, scratch: Path):
    names = ["cell", "cell-disk", "nested-loop", "auto"]
    print(
        "| Rows x d |", *(f"`{name}` |" for name in names), "`auto` / best |\n" + "|---" * 6 + "|"
    )
    for rows in (100_000, 500_000, 2_000_000):
        for dimensions in (2, 3, 4, 5):
            find = partial(distance_outliers, mixture(rows, dimensions), RADIUS, fraction=FRACTION)
            times, results = zip(
                *(fastest(partial(find, algorithm=n), 5) for n in names), strict=True
            )
            assert all(found.tolist() == results[0].tolist() for found in results)
            cells = (f"{seconds * 1e3:.0f} |" for seconds in times)
            print(f"| {rows:,} x {dimensions} |", *cells, f"{times[-1] / min(times[:-1]):.2f} |")


def write_mixture(rows, dimensions, path):
    points = mixture(rows, dimensions).round(6)
    pa.csv.write_csv(pa.table(list(points.T), list("abcde")[:dimensions]), path)
    columns = ["--columns", ",".join("abcde"[:dimensions])]
    rule = ["--radius", str(RADIUS), "--min-neighbors", str(max(rows // 10_000, 1))]
    outputs = ["--out", path.with_suffix(".jsonl"), "--summary", path.with_suffix(".json")]
    return [*STREAMDET, "scan", path, *columns, *rule, *outputs]


def on_disk(data: Path, scratch: Path):
    print("| Rows x d | Memory | `cell`, s | `cell-disk`, s | Ratio |\n|---|---|---|---|---|")
    for rows, dimensions in SIZES:
        scan = [*write_mixture(rows, dimensions, scratch / "t.csv"), "--algorithm"]
        in_memory = min(run([*scan, "cell"]) for _ in range(3))
        tenth = max(16, rows * dimensions * 8 // 10 >> 20)
        for megabytes in (tenth << doublings for doublings in range(8)):
            try:
                paged = min(
                    run([*scan, "cell-disk", "--memory", f"{megabytes}MB"]) for _ in range(3)
                )
                break
            except CalledProcessError as refusal:
                if b"needs up to" not in refusal.stderr:
                    raise
        times = f"{in_memory:.2f} | {paged:.2f} | {paged / in_memory:.1f}x"
        print(f"| {rows:,} x {dimensions} | {megabytes} MB | {times} |", flush=True)


def large(data: Path, scratch: Path):
    print("| Rows x 3 | Algorithm | Passes | Seconds | Peak MB |\n|---|---|---|---|---|")
    for rows in (100, 100, 5_000_000, 50_000_000):
        scan = [*write_mixture(rows, 3, scratch / "t.csv"), "--memory", "128MB"]
        seconds, peak = fastest(partial(peak_megabytes, scan), runs=1)
        summary = json.loads((scratch / "t.json").read_text())
        how = f"`{summary['algorithm']}` | {summary['passes']:.1f}"
        print(f"| {rows:,} | {how} | {seconds:.1f} | {peak:.0f} |", flush=True)
