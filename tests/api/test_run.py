import json
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from support.exports import FRAUDS, RECORDS
from support.labelled import CHARGEBACKS, HEADER, ROWS
from support.product import as_csv, command

import streamdet

CARD = 4539148803436467


def placeless(events):
    """An alert's id is made from its place too."""
    return [
        {key: value for key, value in each.items() if key not in ("source", "id")}
        for each in events
    ]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A file, and what the command makes of it."""
    folder = tmp_path_factory.mktemp("saved")
    (folder / "p.csv").write_text(as_csv(RECORDS))
    result = command("replay", "p.csv", "--scores", "s.parquet", "--summary", "s.json", cwd=folder)
    summary = json.loads((folder / "s.json").read_text())
    return folder / "p.csv", result.events, pa.parquet.read_table(folder / "s.parquet"), summary


@pytest.fixture
def frame(saved):
    return pd.read_csv(saved[0], parse_dates=["time"])


def in_tokyo(frame):
    return frame.assign(time=frame["time"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))


def with_decimals(frame):
    return frame.assign(amount=[Decimal(str(each)) for each in frame["amount"]])


FORMS = {
    "pandas": lambda f: f,
    "categorical": lambda f: f.astype("category"),
    "nullable": lambda f: f.convert_dtypes(),
    "objects": lambda f: f.astype(object),
    "floats": lambda f: f.astype({"id": float}),
    "decimal": with_decimals,
    "zoned": in_tokyo,
    "indexed and shuffled": lambda f: f.sample(frac=1, random_state=0).set_index("time"),
    "an index without a name": lambda f: f.sample(frac=1, random_state=0),
    "indexed by a range": lambda f: f.assign(id=range(3000)).set_index("id"),
    "indexed and mixed": lambda f: f.assign(note=[1, "a"] * 1500).set_index(["time", "card"]),
    "periods and a number for a name": lambda f: f.assign(time=f["time"].dt.to_period("s")).join(
        pd.Series(0, f.index, name=7)
    ),
    "series": lambda f: dict(f.items()),
    "named tuples": lambda f: f.itertuples(index=False),
    "polars' own types": lambda f: pl.from_pandas(f).cast({"id": pl.Int128}),
    "polars": lambda f: pl.from_pandas(in_tokyo(with_decimals(f))),
    "polars categorical": lambda f: pl.from_pandas(f).cast({"card": pl.Categorical}),
    "chunks": lambda f: pa.Table.from_batches(pa.table(f.astype("category")).to_batches(700)),
    "reader": lambda f: pa.table(f).to_reader(),
    "rows": lambda f: in_tokyo(f).to_dict("records"),
    "columns": lambda f: f.to_dict("list"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_frame_gives_the_commands_events_scores_and_summary(saved, frame, form):
    _, events, scores, summary = saved
    run = streamdet.replay(FORMS[form](frame))
    assert placeless(run.events) == placeless(events)
    assert (run.scores.equals(scores), run.summary) == (True, summary)
    rows = run.alerts.select(["record_id", "detector", "score", "summary"]).to_pylist()
    assert sorted(map(str, rows)) == sorted(str({k: each[k] for k in rows[0]}) for each in events)
    assert {str(number) for number in FRAUDS} <= {row["record_id"] for row in rows}


def test_paths_a_config_and_files_to_write(saved, tmp_path):
    path, events, scores, _ = saved
    guessed = streamdet.replay(
        path.parent.glob("*.csv"), out=tmp_path / "a.jsonl", scores=tmp_path / "s.parquet"
    )
    assert guessed.events == [
        json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()
    ]
    assert guessed.scores.equals(scores)
    assert placeless(streamdet.replay(str(path), guessed.config).events) == placeless(events)
    alone = streamdet.replay(path, guessed.config | {"distance": None})
    assert set(alone.alerts["detector"].to_pylist()) == {"lof"}
    assert alone.scores["alert"].to_numpy().sum() == len(alone.alerts)
    with pytest.raises(streamdet.ConfigError, match="already in use"):
        streamdet.replay(path, out=path)


def test_bad_rows_are_rejects(frame):
    frame = frame.astype(object)
    frame.loc[10, "amount"], frame.loc[11, "amount"], frame.loc[12, "amount"] = (
        "oops",
        pd.NA,
        np.inf,
    )
    frame.loc[13, "time"], frame.loc[14, "card"] = pd.NaT, None
    run = streamdet.replay(frame)
    assert run.rejects["source"].to_pylist() == [f"frame row {row}" for row in range(11, 15)]
    assert run.rejects["reason"][0].as_py() == "amount 'oops' is not a finite number"
    assert (run.summary["read"], len(run.scores)) == (3000, 2996)


def test_a_card_that_a_blank_has_made_a_float_is_masked_and_float32_amounts_stay_round(frame):
    frame = frame.assign(card=[float(CARD)] * 2999 + [None]).astype({"amount": "float32"})
    run = streamdet.replay(frame, entity="card")
    assert run.alerts["card"][0].as_py().strip("*") == "6467"
    assert run.scores["amount"][:50].to_pylist() == [amount for *_, amount in RECORDS[:50]]


def test_scores_are_of_the_frame_as_it_was(saved, frame):
    run = streamdet.replay(
        pa.table(
            {
                **pa.table(frame).to_pydict(),
                "amount": (amounts := frame["amount"].to_numpy().copy()),
            }
        )
    )
    amounts[:] = 1
    assert run.scores.equals(saved[2])


def test_labels_as_a_column_ids_or_a_table_give_the_commands_model(tmp_path):
    (tmp_path / "p.csv").write_text(HEADER + "".join(ROWS[:2500]))
    expected = command("replay", "p.csv", "--label", "fraud", "--label-delay", "6h", cwd=tmp_path)
    frame = pd.read_csv(tmp_path / "p.csv")
    listed = pd.DataFrame(CHARGEBACKS, columns=["at", "id", "verdict"]).astype({"at": "M8[s]"})
    for options in (
        {"label": "fraud", "label_delay": "6h"},
        {"labels": frame["id"][frame["fraud"] == 1], "label_delay": np.timedelta64(6, "h")},
        {"labels": listed, "label_time": "at"},
    ):
        run = streamdet.replay(frame, **options)
        assert placeless(run.events) == placeless(expected.events)
        assert "model" in run.alerts["detector"].to_pylist()
        assert run.scores["model_score"].null_count < 2000


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        (
            {"a": [1.5, 2.5], "--b": [3.5, 4.5]},
            {},
            streamdet.ConfigError,
            "with amount=.* '--b' has",
        ),
        ({"amount": [1.5]}, {"time": "when"}, streamdet.ConfigError, "no column 'when'"),
        ({"amount": [1.5]}, {"order": "size"}, streamdet.ConfigError, 'order "time" or'),
        ({"amount": [1.5]}, {"config": {"windw": {}}}, streamdet.ConfigError, "did you mean"),
        ({"amount": ["a"]}, {"amount": "amount"}, streamdet.StreamdetError, "no row could be used"),
        (pd.DataFrame({"amount": []}), {}, streamdet.StreamdetError, "no rows"),
        (np.zeros((3, 2)), {}, TypeError, "not a sequence of ndarray"),
        (pd.Series([1.5]), {}, TypeError, "not a sequence of float"),
        (pl.LazyFrame({"amount": [1.5]}), {}, TypeError, "call its collect"),
        ({"amount": [1.5]}, {"label": [1]}, TypeError, "by its name"),
        ({"amount": [1.5]}, {"labels": [0, 1, 0]}, streamdet.ConfigError, "name it in label="),
        ("no such.csv", {}, FileNotFoundError, "no such.csv"),
    ],
)
def test_errors_are_the_documented_ones(data, options, error, message):
    with pytest.raises(error, match=message):
        streamdet.replay(data, **options)


def test_a_notebook_gets_the_report_in_a_frame(frame):
    shown = streamdet.replay(frame.assign(merchant='"><script>'))._repr_html_()
    assert (shown.count("<"), shown.count('"')) == (2, 6)
    assert "of 3,000 payments raised an alert" in shown


QUIET = """
import logging, signal, sys, threading
class Without:
    def find_spec(self, name, *_):
        if name in ("pandas", "polars", "sklearn"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Without())
def settings():
    handlers = [signal.getsignal(each) for each in signal.valid_signals()]
    return handlers, logging.root.handlers[:], logging.root.level, threading.enumerate()
before = settings()
import streamdet
rows = [{"id": n, "amount": n * 7919 % 100_003} for n in range(12_000)]
run = streamdet.replay(rows, labels=[5, "unknown"])  # which logs a warning
monitor = streamdet.Monitor(run.config)
monitor.process(rows)
assert settings() == before and len(run.scores) == monitor.summary["read"] == 12_000
"""


def test_as_a_library_it_prints_nothing_and_leaves_logging_signals_and_threads_alone(tmp_path):
    result = subprocess.run([sys.executable, "-c", QUIET], capture_output=True, cwd=tmp_path)
    assert (result.returncode, result.stdout + result.stderr) == (0, b"")
    assert list(tmp_path.iterdir()) == []
