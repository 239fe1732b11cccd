"""What the model finds with late labels, what it costs, and whether the daemon stays level."""

import subprocess
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from end_to_end import STREAMDET, compare, handbook
from sklearn.metrics import average_precision_score
from soak import FILE_ROWS, ever_changing, footprint
from wide import DEFAULT_CONFIG, PLAIN, SINK, Daemon

HOUR, DAY = 3600, 86_400


def late_scores(table, time_column, label, delay, scratch, ragged=False):
    """Each row's score. The replay is given no column of labels, but only a file of them."""
    ids, rng = np.arange(len(table)), np.random.default_rng(0)
    seconds, frauds = table[time_column].cast(pa.int64()).to_numpy(), np.flatnonzero(table[label])
    if ragged:
        frauds = frauds[rng.random(len(frauds)) < 0.8]
    delays = delay * rng.lognormal(0, 0.8 * ragged, len(frauds))
    known = (seconds[frauds] + delays.astype(int)).astype("M8[s]")
    pa.csv.write_csv(pa.table({"row": frauds, "at": known}), scratch / "labels.csv")
    spare = [
        name for name in table.column_names if "FRAUD" in name or name in (label, "TRANSACTION_ID")
    ]
    pa.csv.write_csv(table.drop_columns(spare).append_column("row", [ids]), scratch / "in.csv")
    options = [
        "--id",
        "row",
        "--labels",
        "labels.csv",
        "--label-time",
        "at",
        "--scores",
        "s.parquet",
    ]
    subprocess.run(
        [*STREAMDET, "replay", "in.csv", *options], cwd=scratch, check=True, capture_output=True
    )
    scores = pa.parquet.read_table(scratch / "s.parquet")
    order = np.argsort(scores["record_id"].cast(pa.int64()))
    return scores["model_score"].fill_null(0).to_numpy()[order]


def figures(table, time_column, label, scores, skipped):
    seconds, is_fraud = table[time_column].cast(pa.int64()).to_numpy(), table[label].to_numpy() > 0
    counted, weeks = seconds >= seconds.min() + skipped, (seconds - seconds.min()) // (7 * DAY)
    alerts = scores >= 0.5
    caught = (alerts & is_fraud & counted).sum()
    worst = np.max(np.bincount(weeks, alerts) / np.maximum(np.bincount(weeks, is_fraud), 1))
    ranked = average_precision_score(is_fraud[counted], scores[counted])
    shares = caught / (alerts & counted).sum(), caught / (is_fraud & counted).sum()
    return f"{ranked:.3f} | {shares[0]:.2f} | {shares[1]:.2f} | {worst:.1f} |"


def quality(data: Path, scratch: Path):
    print(
        "| Data | Labels | Average precision | Precision | Recall | Worst week |\n"
        + "|---" * 6
        + "|"
    )
    book, fraud = handbook(data), data / "fraud"
    for name, table, *columns, delay, skipped in [
        ("handbook", book, "TX_DATETIME", "TX_FRAUD", 7 * DAY, 30 * DAY),
        (
            "sparkov",
            pa.csv.read_csv(fraud / "sparkov.csv.gz"),
            "time",
            "is_fraud",
            7 * DAY,
            30 * DAY,
        ),
        (
            "ulb_sample",
            pa.csv.read_csv(fraud / "ulb_sample.csv.gz"),
            "Time",
            "Class",
            HOUR,
            12 * HOUR,
        ),
    ]:
        for labels in ("late", "ragged"):
            scores = late_scores(table, *columns, delay, scratch, labels == "ragged")
            print(f"| {name} | {labels} |", figures(table, *columns, scores, skipped), flush=True)
    scores, columns = np.zeros(len(book)), ("TX_DATETIME", "TX_FRAUD")
    for partition in range(4):
        own = book["CUSTOMER_ID"].to_numpy() % 4 == partition
        scores[own] = late_scores(book.filter(own), *columns, 7 * DAY, scratch)
    print("| handbook, four partitions | late |", figures(book, *columns, scores, 30 * DAY))


def speed(data: Path, scratch: Path):
    print("| Run | Baseline, s | This, s | Ratio | Target |\n|---|---|---|---|---|")
    months = sorted((data / "fraud").glob("handbook_*"))
    plain = [*STREAMDET, "replay", *months, "--out", scratch / "alerts.jsonl"]
    scored = [*plain, "--label", "TX_FRAUD"]
    learning = [*scored, "--label-delay", "7d", "--scores", scratch / "s.parquet"]
    compare("`--label`, which scores every record", scored, plain, "", runs=3)
    compare("the model and `--scores`", learning, plain, "at most 20x", runs=1)


def soak(data: Path, scratch: Path, rows=15_000_000, reports=6):
    """One record in 500 is labelled an hour later, and as many labels name no record."""
    print("| Records | Memory, MB | Disk, MB | Threads | Files | Fits |\n" + "|---" * 6 + "|")
    daemon = Daemon(scratch)
    (scratch / "labels").mkdir()
    settings = '[model]\nkeys = ["merchant"]\nrefit = "12h"\n[history]\nmax_entities = 200000\n'
    settings += '[labels]\npaths = ["labels/*"]\ntime = "at"\nhorizon = "2d"\n'
    settings += "[state]\nretain_records = 2000000\nretain_events = 10000\n"
    daemon.configure(sinks=SINK, settings=DEFAULT_CONFIG + settings)
    daemon.start().until_ready()
    began = time.perf_counter()
    for first in range(0, rows, FILE_ROWS):
        table = ever_changing(first)
        frauds = table.sort_by([("amount", "descending")])[: FILE_ROWS // 500]
        ids, known = frauds["id"].to_numpy(), frauds["time"].to_numpy() + np.timedelta64(1, "h")
        labels = pa.table({"id": np.concatenate([ids, -ids]), "at": np.tile(known, 2)})
        for folder, contents in (("labels", labels), ("in", table)):
            pa.csv.write_csv(contents, scratch / "next", PLAIN)
            (scratch / "next").rename(scratch / folder / f"{first}.csv")
        while daemon.read() < first + FILE_ROWS:
            time.sleep(0.1)
        for path in (*scratch.glob("in/*"), *scratch.glob("labels/*"), scratch / "out.jsonl"):
            path.unlink(missing_ok=True)
        if (read := first + FILE_ROWS) % (rows // reports) == 0:
            measured = [read, *footprint(daemon).values(), daemon.metrics()["model_fits_total"]]
            print("|", *(f"{figure:,.0f} |" for figure in measured), flush=True)
    print(f"{rows / (time.perf_counter() - began):,.0f} records a second")
    daemon.stop()
