"""Records as pages hold them: with their origin spelt out, their stream time and their features."""

from collections.abc import Iterable, Sequence

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdet.alerts.masking import Masker
from streamdet.config.schema import Config
from streamdet.core.arrays import Floats, Int32s, Ints
from streamdet.core.batch import Batch, Origin, Origins
from streamdet.core.records import Records
from streamdet.features.keys import key_column
from streamdet.storage.record_log import join_pages


def to_page(records: Records, config: Config) -> pa.RecordBatch:
    batch, coded = records.batch, records.batch.columns["origin"].dictionary_encode()
    sources = [msgspec.json.encode(batch.origins[n]).decode() for n in coded.dictionary.to_pylist()]
    origins = pa.DictionaryArray.from_arrays(coded.indices, pa.array(sources, pa.string()))
    columns = dict(zip(batch.columns.schema.names, batch.columns.columns, strict=True))
    columns |= {"origin": origins, "stamp": records.stream_times}
    return pa.record_batch(columns | _feature_columns(config, records.values))


def with_features(page: pa.RecordBatch, config: Config, values: Floats) -> pa.RecordBatch:
    """Return the page with these (n, d) features in place of its own."""
    columns = {name: page[name] for name in page.schema.names if not name.startswith("feature:")}
    return pa.record_batch(columns | _feature_columns(config, values))


def stored_origins(sources: pa.DictionaryArray, origins: Origins) -> Int32s:
    known = [msgspec.json.decode(text, type=Origin) for text in sources.dictionary.to_pylist()]
    numbers = np.array([origins.number(origin) for origin in known], np.int32)
    return numbers.take(np.asarray(sources.indices))


def from_pages(
    pages: Iterable[tuple[int, pa.RecordBatch]],
    config: Config,
    secret: bytes,
    id_shapes: Sequence[int] = (),
) -> Records | None:
    """Join numbered pages. None if there are none, or if they lack a field that is needed."""
    if not (listed := list(pages)):
        return None
    schema, page, origins = config.input_schema, join_pages(page for _, page in listed), Origins()

    def column(name: str, kind: pa.DataType) -> pa.Array:
        return page[name] if name in page.schema.names else pa.nulls(len(page), kind)

    needed = ["time"] if schema.time else []
    needed += [f"number:{field}" for field in schema.numbers if field not in schema.optional]
    selecting = {name for each in config.features.values() for name in each.where}
    if not {
        *needed,
        *(f"text:{field}" for field in schema.texts if field in {*schema.keys, *selecting}),
        *(f"number:{field}" for field in schema.numbers if field in selecting),
    } <= set(page.schema.names):
        return None
    columns = {"origin": stored_origins(page["origin"], origins)}
    columns |= {name: page[name] for name in ["position", *needed]}
    for name in (f"number:{field}" for field in schema.optional):
        columns[name] = column(name, pa.float64()).fill_null(np.nan)
    columns |= {f"text:{field}": column(f"text:{field}", pa.string()) for field in schema.texts}
    for field in config.keyed_fields:
        keys = column(f"key:{field}", pa.binary(16))
        if keys.null_count:  # the field had no key then, so its masked text must do
            keys = pc.coalesce(keys, key_column(columns[f"text:{field}"], secret))
        columns[f"key:{field}"] = keys
    columns["sequence"] = with_sequences(page, listed[0][0])["sequence"]
    columns["clock"] = pc.coalesce(column("clock", pa.int64()), page["stamp"])
    values = np.empty((len(page), len(config.features)))
    for place, name in enumerate(config.features):
        values[:, place] = column(f"feature:{name}", pa.float64()).to_numpy(zero_copy_only=False)
    # They may have been stored by an older rule, or with masking off.
    batch = Masker(config, id_shapes).mask_stored(Batch(pa.record_batch(columns), origins))
    return Records(listed[0][0], batch, _stream_times(page), values)


def with_sequences(page: pa.RecordBatch, first: int) -> pa.RecordBatch:
    """Format 1 stored none, so its records go by their times, and come before all later ones."""
    place = page.schema.get_field_index("sequence")
    if place >= 0 and not page[place].null_count:
        return page
    made = pa.array(_stream_times(page) - 2**62 + first + np.arange(len(page)))
    if place < 0:
        return page.append_column("sequence", made)
    return page.set_column(place, "sequence", pc.coalesce(page[place], made))


def _stream_times(page: pa.RecordBatch) -> Ints:
    """Where stream time went back, the times before were lowered to it."""
    return np.minimum.accumulate(page["stamp"].to_numpy()[::-1])[::-1].copy()


def _feature_columns(config: Config, values: Floats) -> dict[str, Floats]:
    return {f"feature:{name}": each for name, each in zip(config.features, values.T, strict=False)}
