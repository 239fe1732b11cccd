"""`DistanceWindow` against a bounded k-d tree query of the whole window."""

import time
import tracemalloc
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from streamdet import DistanceWindow

NEIGHBOURS = 50


class Row(NamedTuple):
    stream: str
    size: int
    slide: int
    radius: float
    target: int


ROWS = [
    Row("tao", 10_000, 500, 1.9, 600),
    Row("stock", 100_000, 5000, 0.45, 550),
    Row("gauss", 100_000, 5000, 0.028, 600),
    Row("cover10", 10_000, 500, 525, 220),
    Row("power", 10_000, 500, 6.5, 280),
    Row("gauss", 100_000, 100, 0.028, 1800),
    Row("blobs", 1_000_000, 50_000, 1.5, 175),
]


def blobs(count=2_000_000, seed=0):
    rng = np.random.default_rng(seed)
    centres, widths = rng.uniform(10, 90, (8, 3)), rng.uniform(1, 3, 8)
    blob = rng.integers(8, size=count)
    points = centres[blob] + rng.normal(size=(count, 3)) * widths[blob, None]
    noise = rng.random(count) < 0.002
    points[noise] = rng.uniform(0, 100, (noise.sum(), 3))
    return points


def load(data: Path, stream):
    if stream == "blobs":
        return blobs()
    return np.loadtxt(data / "streams" / f"{stream}.csv.gz", delimiter=",", ndmin=2)


def slide_ends(points, row):
    return range(row.size + row.slide, len(points) + 1, row.slide)


def time_slides(points, row, *, judge=False):
    """Mean seconds per slide after the first window, and each slide's answer."""
    window = DistanceWindow(radius=row.radius, min_neighbors=NEIGHBOURS, size=row.size)
    window.extend(points[: row.size])
    window.outliers()
    answers = {}
    began = time.perf_counter()
    for end in slide_ends(points, row):
        if judge:
            answers[end] = window.judge(points[end - row.slide : end])
        else:
            window.extend(points[end - row.slide : end])
            answers[end] = window.outliers()
    return (time.perf_counter() - began) / len(answers), answers


def time_baseline(points, row):
    """Mean seconds over five evenly spaced windows, and their outliers."""
    ends = slide_ends(points, row)
    answers, seconds = {}, 0.0
    for index in np.linspace(0, len(ends) - 1, 5).astype(int):
        end = ends[index]
        window = points[end - row.size : end]
        began = time.perf_counter()
        # The tree's bound is exclusive, and it rounds differently, so near-ties are settled below.
        distances, _ = cKDTree(window).query(
            window, k=[NEIGHBOURS + 1], distance_upper_bound=row.radius * (1 + 1e-9)
        )
        seconds += time.perf_counter() - began
        flags = np.isinf(distances[:, 0])
        for tie in np.flatnonzero(~flags & (distances[:, 0] > row.radius * (1 - 1e-9))):
            squares = sum((window - window[tie]).T ** 2)
            flags[tie] = (squares <= row.radius * row.radius).sum() <= NEIGHBOURS
        answers[end] = end - row.size + np.flatnonzero(flags)
    return seconds / 5, answers


def speed(data: Path):
    print(
        "| Stream | d | Window / slide | Baseline, ms | Slide, ms | Speed-up | Target | `judge` |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for row in ROWS:
        points = load(data, row.stream)
        baseline, expected = time_baseline(points, row)
        runs = [time_slides(points, row) for _ in range(3)]
        judged = [time_slides(points, row, judge=True) for _ in range(3)]
        for end, outliers in expected.items():
            assert np.array_equal(runs[0][1][end], outliers), (row, end)
            assert judged[0][1][end][-1] == (end - 1 in outliers), (row, end)
        ours, judge = (np.median([seconds for seconds, _ in kind]) for kind in (runs, judged))
        print(
            f"| {row.stream} | {points.shape[1]} | {row.size:,} / {row.slide:,} "
            f"| {baseline * 1e3:,.0f} | {ours * 1e3:.3f} | {baseline / ours:,.0f}x "
            f"| {row.target:,}x | {baseline / judge:,.0f}x |",
            flush=True,
        )


def memory(size=500_000, slide=10_000):
    """Peak bytes per record while a drifting stream passes through the window."""
    print("| d | Spread | Limit | Windows 1-2 | Windows 7-8 |\n|---|---|---|---|---|")
    rng = np.random.default_rng(0)
    for dimensions, spread in [(1, 30), (3, 3), (3, 300), (10, 0.1)]:
        compiling = DistanceWindow(radius=1.0, min_neighbors=NEIGHBOURS, size=5000)
        for _ in range(3):
            compiling.extend(rng.normal(size=(5000, dimensions)))
            compiling.outliers()
        window = DistanceWindow(radius=1.0, min_neighbors=NEIGHBOURS, size=size)
        peaks = []
        tracemalloc.start()
        for period in range(4):
            tracemalloc.reset_peak()
            for step in range(2 * size // slide):
                drift = (period * 2 + step * slide / size) * spread * 10
                window.extend(rng.normal(drift, spread, (slide, dimensions)))
                window.outliers()
            peaks.append(tracemalloc.get_traced_memory()[1] / size)
        tracemalloc.stop()
        limit = 3 * 8 * dimensions + 64
        print(f"| {dimensions} | {spread} | {limit} | {peaks[0]:.0f} | {peaks[-1]:.0f} |")
