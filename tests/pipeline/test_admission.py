"""The filter, and repeated ids."""

import numpy as np
import pytest
from support.daemons import traffic
from support.exports import with_currencies
from support.product import (
    alerted,
    as_batch_with,
    config_with,
    run_pipeline,
)

WINDOW = {"length": 400, "slide": 100}


@pytest.mark.parametrize(
    ("rules", "keeps"),
    [
        ({"currency": "eur "}, lambda code, amount: code == "EUR"),
        ({"currency": ["EUR", ""]}, lambda code, amount: code in ("EUR", "")),
        ({"currency": {"not_in": ["JPY"]}}, lambda code, amount: code != "JPY"),
        ({"amount": {"min": 20, "max": 3000}}, lambda code, amount: 20 <= amount <= 3000),
    ],
)
def test_filtered_records_might_as_well_not_have_come(rules, keeps):
    batch, currency = with_currencies()
    kept = np.flatnonzero(list(map(keeps, currency, batch.numbers("amount"), strict=False)))
    events, pipeline = run_pipeline(config_with(window=WINDOW, filter=rules), batch)
    assert alerted(events) == alerted(run_pipeline(config_with(window=WINDOW), batch.take(kept))[0])
    assert (pipeline.counts.accepted, pipeline.counts.filtered) == (len(kept), 3000 - len(kept))


@pytest.mark.kernels
def test_an_id_is_a_repeat_while_it_is_among_the_last():
    ids = [str(n) if n else "" for n in np.random.default_rng(0).integers(300, size=2000)]
    batch, kept = as_batch_with(traffic(2000), text_id=ids), []
    for row, each in enumerate(ids):
        if not each or each not in [ids[old] for old in kept if ids[old]][-100:]:
            kept.append(row)
    events, pipeline = run_pipeline(config_with(window=WINDOW, dedupe={"last": 100}), batch)
    assert alerted(events) == alerted(run_pipeline(config_with(window=WINDOW), batch.take(kept))[0])
    assert pipeline.counts.duplicate == 2000 - len(kept)
    assert run_pipeline(config_with(window=WINDOW), batch)[1].counts.duplicate == 0
