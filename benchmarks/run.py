"""Runs the benchmarks and prints their tables. docs/benchmarks.md describes the data folder."""

import argparse
import tempfile
from pathlib import Path

import analyst
import batch
import end_to_end
import library
import live
import lof
import model
import review
import sliding
import soak
import wide
import wide_python

BENCHMARKS = {
    "sliding": lambda data, scratch: sliding.speed(data),
    "window-memory": lambda data, scratch: sliding.memory(),
    "replay": end_to_end.speed,
    "replay-memory": end_to_end.memory,
    "quality": analyst.quality,
    "features-and-tune": analyst.costs,
    "model": model.quality,
    "model-speed": model.speed,
    "model-soak": model.soak,
    "kafka": live.rates,
    "latency": live.latencies,
    "lof": lof.all_rows,
    "batch": batch.against_tree,
    "algorithms": batch.algorithms,
    "cell-disk": batch.on_disk,
    "large-scan": batch.large,
    "wide-python": wide_python.slides,
    "python": library.all_rows,
    "partitions": live.partitions,
    "wide": wide.cases,
    "page": wide.page_cost,
    "queue": review.views,
    "sizing": soak.sizing,
    "soak": soak.soak,
    "trickle": soak.trickle,
    "daemon": live.all_rows,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with streams/ and fraud/")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    arguments = parser.parse_args()
    for name in arguments.only:
        print(f"\n## {name}\n", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            BENCHMARKS[name](arguments.data, Path(scratch))
