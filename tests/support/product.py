"""Ways to drive the product, shared by the tests."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from tempfile import NamedTemporaryFile

import msgspec
import numpy as np
import pyarrow as pa

from streamdet.config.load import parse_config
from streamdet.core.batch import Batch, Origin
from streamdet.pipeline.pipeline import Pipeline
from streamdet.pipeline.step import log_notices
from support.processes import Forked

WITH_LOF = Path(__file__).with_name("default.toml").read_text()
DEFAULT_CONFIG = re.sub(
    r"(?s)\[lof\].*?\n\n", "", WITH_LOF
)  # the default, with distance alerts only
STREAMDET = [sys.executable, "-m", "streamdet"]
MARCH = int(np.datetime64("2026-03-01", "s").astype(int))


YEAR_2099 = int(np.datetime64("2099-01-01", "s").astype(int))


def config_with(**tables):
    """The default settings, with these keys changed; None removes one."""
    settings = tomllib.loads(DEFAULT_CONFIG)
    settings["fields"].pop("keep")
    for name, keys in tables.items():
        if isinstance(keys, list):
            settings[name] = keys
            continue
        merged = settings.get(name, {}) | keys
        settings[name] = {key: value for key, value in merged.items() if value is not None}
    return parse_config(settings)


def payments(count, seed=0, cards=300, seconds_apart=9):
    """Honest (seconds, card, amount) records."""
    rng = np.random.default_rng(seed)
    card = rng.integers(cards, size=count)
    amounts = (rng.uniform(10, 90, cards)[card] * rng.uniform(0.5, 1.5, count)).round(2)
    return [
        (MARCH + number * seconds_apart, f"c{card[number]}", float(amounts[number]))
        for number in range(count)
    ]


def honest_payments(count, seconds_apart=10):
    """Log-normal amounts around 33, on 500 cards."""
    rng = np.random.default_rng(0)
    pairs = zip(rng.integers(500, size=count), rng.lognormal(3.5, 0.6, count).round(2), strict=True)
    return [
        (MARCH + number * seconds_apart, f"c{card}", float(amount))
        for number, (card, amount) in enumerate(pairs)
    ]


def as_batch(records):
    if isinstance(records, Batch):
        return records
    times, cards, amounts = zip(*records, strict=True)
    columns = {
        "origin": np.zeros(len(records), np.int32),
        "position": np.arange(len(records)),
        "time": np.array(times) * 1_000_000,
        "number:amount": np.array(amounts, float),
        "text:id": pa.array(map(str, range(len(records)))),
        "text:card": pa.array(cards, pa.string()),
    }
    return Batch(pa.record_batch(columns), [Origin("test", "row")])


def as_batch_with(records, **columns):
    """With more columns, such as text_shop=[...] or number_lat=[...]."""
    batch = as_batch(records)
    more = {name.replace("_", ":", 1): pa.array(values) for name, values in columns.items()}
    named = dict(zip(batch.columns.schema.names, batch.columns.columns, strict=True))
    in_order = sorted((named | more).items(), key=lambda item: item[0].startswith("text:"))
    return Batch(pa.record_batch(dict(in_order)), batch.origins)


def settled(pipeline, step):
    """A step's events, with those of its jobs."""
    log_notices(pipeline.run_jobs(step).notices)
    return step.events


def run_pipeline(config, records, cuts=None, kinds=("alert",), finish=True):
    """The events, through strict JSON, and the pipeline. A record's id is its number."""
    pipeline, batch = Pipeline(config, kinds), as_batch(records)
    events = []
    for start, end in cuts or [(0, len(records))]:
        events += settled(pipeline, pipeline.process(batch.slice(start, end)))
    if finish:
        events += settled(pipeline, pipeline.finish())
    return [strict_json(msgspec.json.encode(event)) for _, _, event, *_ in events], pipeline


def strict_json(text):
    def refuse(constant):
        raise ValueError(constant)

    return json.loads(text, parse_constant=refuse)


def alerted(events):
    return [int(event["record_id"]) for event in events if event["type"] == "alert"]


def iso(seconds):
    return str(np.datetime64(seconds, "s"))


def as_csv(records):
    rows = (f"{n},{iso(t)},{card},shop,{amount}\n" for n, (t, card, amount) in enumerate(records))
    return "id,time,card,merchant,amount\n" + "".join(rows)


def command(*arguments, cwd=None, stdin=b"", env=None):
    """Run `streamdet`; the result also has `events`, and its stderr as text."""
    arguments = list(map(str, arguments))
    if stdin or env or "-" in arguments:
        result = subprocess.run(
            STREAMDET + arguments, input=stdin, capture_output=True, cwd=cwd, env=env, timeout=120
        )
    else:
        with NamedTemporaryFile() as stdout, NamedTemporaryFile() as stderr:
            status = Forked(arguments, cwd, stdout.name, stderr.name).wait(120)
            result = subprocess.CompletedProcess(arguments, status, stdout.read(), stderr.read())
    lines = result.stdout.splitlines()
    result.events = [strict_json(line) for line in lines if line.startswith(b"{")]
    result.stderr = result.stderr.decode()
    return result


def listed(outliers):
    return [column.tolist() for column in outliers]
