"""What a new user gets with no config, and what features, rules and `tune` cost."""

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

TEN_RULES = """
repeats = { count = "1d", by = ["CUSTOMER_ID", "TX_AMOUNT", "TERMINAL_ID"], compare = false }
small = { count = "1h", where = { TX_AMOUNT = { max = 2 } }, compare = false }
""" + "".join(
    f'[[rule]]\nname = "rule {number}"\nwhen = {{ {when} }}\n'
    for number, when in enumerate(
        [
            "repeats = { min = 2 }",
            "small = { min = 3 }",
            "amount = { min = 900 }",
            "versus_card = { min = 8 }, amount = { min = 100 }",
            "TX_AMOUNT = [499.0, 999.0]",
            'TERMINAL_ID = ["17", "4242"]',
            'CUSTOMER_ID = "1234"',
            'TERMINAL_ID = { not_in = ["1", "2"] }, amount = { min = 600 }',
            'CUSTOMER_ID = ["7", "8"], TERMINAL_ID = "9"',
            "amount = { max = 0 }",
        ]
    )
)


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
    flagged = (summary["distance_alerts"]) / summary["read"]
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
        (scratch / name).mkdir()
        ruled = settings.replace("\n[window]", TEN_RULES + "[window]")
        ruled = replay_command(scratch / "nine.csv", ruled, scratch / name)
        compare(f"ten rules and their two features, {name}", ruled, replay, "at most 1.43x")
        tune = [*STREAMDET, "tune", scratch / "nine.csv", "-c", scratch / "config.toml"]
        compare(f"`tune` against `replay`, {name}", tune, replay, "at most 3x", runs=3)
