"""Small tables as users would export them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from support import streams
from support.daemons import traffic
from support.product import MARCH, YEAR_2099, as_batch_with, payments

RECORDS = traffic(3000)
FRAUDS = [number for number, (_, _, amount) in enumerate(RECORDS) if amount > 1000]
POINTS = streams.blobs(np.random.default_rng(0), 3000, 2) * [1, 20]
RULE = ["--columns", "a,b", "--radius", "4", "--min-neighbors", "5"]


def table_text(points=POINTS):
    return "name,a,b\n" + "".join(f"n{n},{a},{b}\n" for n, (a, b) in enumerate(points.tolist()))


def parquet(table):
    sink = pa.BufferOutputStream()
    pa.parquet.write_table(table, sink)
    return sink.getvalue().to_pybytes()


def unruly_payments(rng, count):
    """With bursts, gaps, late records, wrong clocks, refunds, blank cards and some fraud."""
    times = MARCH + streams.bursty_times(rng, count).astype(int)
    times -= (rng.random(count) < 0.05) * rng.integers(3000, size=count)
    for start in rng.integers(count, size=2):
        times[start : start + rng.choice([1, 2, 3, 5])] = YEAR_2099
    factors = rng.choice([1, -1, 8, 40], count, p=[0.95, 0.02, 0.02, 0.01])
    return [
        (int(time), card if rng.random() < 0.98 else None, amount * factor)
        for time, factor, (_, card, amount) in zip(
            times, factors, payments(count, rng.integers(99), cards=60), strict=True
        )
    ]


def with_currencies(count=3000):
    currency = np.random.default_rng(0).choice(
        ["EUR", "JPY", "", "CHF"], count, p=[0.6, 0.3, 0.09, 0.01]
    )
    records = [
        (time, card, amount * (100 if code == "JPY" else 1))
        for (time, card, amount), code in zip(traffic(count), currency, strict=True)
    ]
    return as_batch_with(records, text_currency=currency), currency
