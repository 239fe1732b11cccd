"""What a new user gets with no config, and what features and `tune` cost."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from end_to_end import (
    CONFIG,
    STREAMDET,
    WITH_LOF,
    compare,
    handbook,
    replay_command,
    write_repeated,
)

MORE_FEATURES = """
burst = { count = "10m", scale = 2.5 }
spent = { field = "TX_AMOUNT", sum = "1h" }
terminals = { field = "TERMINAL_ID", distinct = "1h", scale = 2.5 }
gap = { since_last = "1d", scale = 86400.0 }
speed = { speed = ["lat", "lon"], scale = 700.0 }

[window]"""


def inferred(scratch, *arguments):
    outputs = ["--out", scratch / "alerts.jsonl", "--summary", scratch / "summary.json"]
    subprocess.run([*STREAMDET, "replay", *arguments, *outputs], check=True, capture_output=True)
    return json.loads((scratch / "summary.json").read_text())


def with_yen(table, path):
    """Three cards in a hundred pay in a currency that is worth a hundredth."""
    yen = table["CUSTOMER_ID"].to_numpy() % 100 < 3
    amounts = table["TX_AMOUNT"].to_numpy() * np.where(yen, 100, 1)
    table = table.set_column(4, "TX_AMOUNT", [amounts.round(2)])
    pa.csv.write_csv(table.append_column("CURRENCY", [np.where(yen, "JPY", "EUR")]), path)
    return path


def quality(data: Path, scratch: Path):
    print(
        "| Data | Detector | Flagged | Precision | Recall | An amount limit's |\n"
        + "|---" * 6
        + "|"
    )
    fraud = data / "fraud"
    for name, files, label in [
        ("handbook", sorted(fraud.glob("handbook_*")), "TX_FRAUD"),
        ("handbook, 3% in yen", [with_yen(handbook(data), scratch / "yen.csv")], "TX_FRAUD"),
        ("sparkov", [fraud / "sparkov.csv.gz"], "is_fraud"),
        ("ulb_sample", [fraud / "ulb_sample.csv.gz"], "Class"),
    ]:
        summary = inferred(scratch, *files, "--label", label)
        for detector in ("distance", "lof"):
            score = summary["quality"]["detectors"][detector]
            shares = (f"{score[key]:.2f} |" for key in ("precision", "recall", "limit_precision"))
            print(f"| {name} | {detector} | {score['alerts'] / summary['read']:.2%} |", *shares)
    summary = inferred(scratch, fraud / "birmingham.csv.gz")
    flagged = (summary["alerts"] - summary["lof_alerts"]) / summary["read"]
    print(f"| birmingham | distance | {flagged:.2%} | | | |")


def costs(data: Path, scratch: Path, rows=2_000_000):
    print("| Run | Baseline, s | This, s | Ratio | Target |\n|---|---|---|---|---|")
    table = pa.csv.read_csv(write_repeated(handbook(data), rows, scratch / "nine.csv"))
    rng = np.random.default_rng(0)
    cards = rng.permutation(rows) % 1_000_000
    table = table.set_column(2, "CUSTOMER_ID", [cards])
    for name, home in (("lat", 40 + cards % 13), ("lon", cards % 29)):
        table = table.append_column(name, [(home + rng.normal(0, 0.01, rows)).round(4)])
    plain = pa.csv.WriteOptions(quoting_style="none", quoting_header="none")
    pa.csv.write_csv(table, scratch / "cards.csv", plain)
    (scratch / "six").mkdir()
    two = replay_command(scratch / "cards.csv", CONFIG, scratch)
    more = CONFIG.replace("\n[window]", MORE_FEATURES)
    six = replay_command(scratch / "cards.csv", more, scratch / "six")
    compare("six entity features against one, a million cards", six, two, "at most 2x")
    for name, settings in (("distance alone", CONFIG), ("LOF on", WITH_LOF)):
        replay = replay_command(scratch / "nine.csv", settings, scratch)
        tune = [*STREAMDET, "tune", scratch / "nine.csv", "-c", scratch / "config.toml"]
        compare(f"`tune` against `replay`, {name}", tune, replay, "at most 3x", runs=3)
