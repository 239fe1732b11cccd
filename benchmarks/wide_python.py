"""`DistanceWindow` on settings and streams that nothing was tuned to."""

import time
from pathlib import Path

import numpy as np

from streamdet import DistanceWindow

SIZE, ROWS = 20_000, 120_000


def streams():
    rng = np.random.default_rng(7)

    def normal(dimensions):
        return rng.normal(size=(ROWS, dimensions))

    usual = {"radius": 1.0, "min_neighbors": 50, "size": SIZE}
    return {
        "2 dimensions": (normal(2), usual | {"radius": 0.5}, 1000),
        "6 dimensions": (normal(6), usual | {"radius": 2.0}, 1000),
        "20 dimensions": (normal(20), usual | {"radius": 5.0}, 1000),
        "64 dimensions": (normal(64), usual | {"radius": 10.0}, 1000),
        "M = 2": (normal(3), usual | {"radius": 0.4, "min_neighbors": 2}, 1000),
        "M = 1,000": (normal(3), usual | {"radius": 2.0, "min_neighbors": 1000}, 1000),
        "a fraction, a time window": (
            normal(3),
            {"radius": 1.0, "fraction": 0.998, "duration": SIZE},
            1000,
        ),
        "heavy repeats": (normal(3).round(), usual, 1000),
        "a steady trend": (normal(3) + np.arange(ROWS)[:, None] / 2000, usual, 1000),
        "a small radius": (normal(3), usual | {"radius": 0.6}, 1000),
        "one record a call": (normal(3)[: SIZE + 5000], usual, 1),
    }


def slides(data: Path, scratch: Path):
    print("| Case | Outliers | `extend` and `outliers`, µs a record | `judge` |\n|---|---|---|---|")
    for name, (points, settings, step) in streams().items():
        times, costs = np.arange(len(points), dtype=float), []
        for judging in (False, True, False, True):
            window = DistanceWindow(**settings)
            window.extend(points[:SIZE], times[:SIZE])
            window.outliers()
            began = time.perf_counter()
            for start in range(SIZE, len(points), step):
                arrivals = points[start : start + step], times[start : start + step]
                window.judge(*arrivals) if judging else (
                    window.extend(*arrivals),
                    window.outliers(),
                )
            costs.append((time.perf_counter() - began) / (len(points) - SIZE) * 1e6)
        share = len(window.outliers()) / len(window)
        print(f"| {name} | {share:.1%} | {costs[2]:.2f} | {costs[3]:.2f} |", flush=True)
