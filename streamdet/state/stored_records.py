"""Records as pages hold them: with their source spelt out, their stamp and their features."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdet.alerts.masking import Masker
from streamdet.config.schema import Config
from streamdet.core.arrays import Floats, Int32s, Ints
from streamdet.core.batch import Batch, Origin, Origins
from streamdet.features.keys import key_column


class Rows(NamedTuple):
    batch: Batch
    stream_times: Ints
    values: Floats  # (n, d); NaN in the warm-up

    def last(self, count: int) -> Rows:
        start = max(0, len(self.batch) - count)
        return Rows(
            self.batch.slice(start, len(self.batch)), self.stream_times[start:], self.values[start:]
        )


def to_stored(
    batch: Batch, stream_times: Ints, values: Floats | None, names: Iterable[str]
) -> pa.RecordBatch:
    coded = batch.columns["origin"].dictionary_encode()
    sources = [msgspec.json.encode(batch.origins[n]).decode() for n in coded.dictionary.to_pylist()]
    columns = dict(zip(batch.columns.schema.names, batch.columns.columns, strict=True))
    columns |= {
        "origin": pa.DictionaryArray.from_arrays(coded.indices, pa.array(sources, pa.string())),
        "stamp": stream_times,
    }
    if values is not None:
        columns |= {f"feature:{name}": values[:, axis] for axis, name in enumerate(names)}
    return pa.record_batch(columns)


def with_features(page: pa.RecordBatch, config: Config, values: Floats) -> pa.RecordBatch:
    """The page with these (n, d) features in place of its own."""
    page = page.drop_columns([name for name in page.schema.names if name.startswith("feature:")])
    for name, column in zip(config.features, values.T, strict=True):
        page = page.append_column(f"feature:{name}", pa.array(column))
    return page


def stored_origins(sources: pa.DictionaryArray, origins: Origins) -> Int32s:
    known = [msgspec.json.decode(text, type=Origin) for text in sources.dictionary.to_pylist()]
    numbers = np.array([origins.number(origin) for origin in known], np.int32)
    return numbers.take(np.asarray(sources.indices))


def from_stored(parts: Iterable[pa.RecordBatch], config: Config, secret: bytes) -> Rows | None:
    """A field that was not stored is null. None without rows, or without a needed field."""
    schema, names = config.input_schema, config.features
    tables = [pa.table(part) for part in parts]
    if not tables:
        return None
    table = pa.concat_tables(tables, promote_options="default")

    def column(name: str, kind: pa.DataType) -> pa.Array:
        present = name in table.schema.names
        return table[name].combine_chunks() if present else pa.nulls(len(table), kind)

    needed = ["time"] * bool(schema.time) + [
        f"number:{f}" for f in schema.numbers if f not in schema.optional
    ]
    if not {*needed, *(f"text:{field}" for field in schema.keys)} <= set(table.schema.names):
        return None
    origins = Origins()
    columns = {"origin": stored_origins(table["origin"].combine_chunks(), origins)}
    columns |= {name: table[name].combine_chunks() for name in ["position", *needed]}
    for name in (f"number:{field}" for field in schema.optional):
        columns[name] = column(name, pa.float64()).fill_null(np.nan)
    columns |= {f"text:{field}": column(f"text:{field}", pa.string()) for field in schema.texts}
    for field in config.keyed_fields:
        keys = column(f"key:{field}", pa.binary(16))
        if keys.null_count:  # the field had no key then, so its masked text must do
            keys = pc.coalesce(keys, key_column(columns[f"text:{field}"], secret))
        columns[f"key:{field}"] = keys
    # Where stream time went back, the stamps before were lowered to it.
    stream_times = np.minimum.accumulate(table["stamp"].to_numpy()[::-1])[::-1].copy()
    values = [
        column(f"feature:{name}", pa.float64()).to_numpy(zero_copy_only=False) for name in names
    ]
    masker = Masker(config)  # they may have been stored by an older rule, or with masking off
    masker.id_lengths[:] = True
    batch = masker.mask(Batch(pa.record_batch(columns), origins))
    return Rows(batch, stream_times, np.column_stack(values))
