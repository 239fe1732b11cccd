"""Runs made-up records through a config, so that no live record waits for a kernel to load."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamdet.config.schema import Config
from streamdet.config.tables import AuditSettings, Distance, Lof, Window
from streamdet.core.batch import SECOND, Batch, Origin
from streamdet.core.labels import FRAUD, Labels
from streamdet.pipeline.pipeline import Pipeline

_RECORDS = 6002  # the last slide is a small one, which takes paths of its own


def precompile(config: Config, kinds: Collection[str]) -> None:
    rng, numbers, schema = np.random.default_rng(0), np.arange(_RECORDS), config.input_schema
    columns = {
        "origin": np.zeros(_RECORDS, np.int32),
        "position": numbers,
        "time": numbers * SECOND,
    }
    columns |= {f"number:{field}": rng.pareto(1, _RECORDS) for field in schema.numbers}
    columns |= {f"text:{field}": pa.array(numbers).cast(pa.string()) for field in schema.texts}
    batch = Batch(pa.record_batch(columns), [Origin("", "row")])
    small = replace(
        config,
        window=Window("1h", 500, 200),
        distance=Distance(None, None, 0.99) if config.coordinates else None,
        filter={},
        model=config.model and replace(config.model, refit="1d"),
        audit=config.audit and AuditSettings(),
        lof=config.lof and Lof(5),
    )
    pipeline = Pipeline(small, kinds)
    if config.labels:
        frauds = numbers[: 30 if config.model else 1] * 7
        ids = batch.take(frauds).record_id_column(config.fields.id)
        times = (frauds + 600) * SECOND
        pipeline.label(Labels(ids, np.full(len(frauds), FRAUD), times))
    for start in range(0, _RECORDS, 1000):
        pipeline.run_jobs(pipeline.process(batch.slice(start, min(start + 1000, _RECORDS))))
    pipeline.run_jobs(pipeline.finish())
