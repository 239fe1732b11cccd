"""Parquet: reads only the named columns, a batch at a time."""

import logging
import os
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from streamdet.core.batch import InputSchema
from streamdet.sources.columns import column_places, variant_for
from streamdet.sources.layouts import with_fields
from streamdet.sources.raw import RawRows

_BYTES_PER_COLUMN = 8 << 20  # a page and a dictionary, packed and not

log = logging.getLogger(__name__)


def parse_parquet(file: IO[bytes], schema: InputSchema, memory: int | None) -> Iterator[RawRows]:
    """Yield the file's rows, numbered from 1."""
    file.flush()
    # Not the Python file: were Arrow's threads to free it at exit, the process would hang.
    with pa.OSFile(os.dup(file.fileno())) as native:
        parquet = pyarrow.parquet.ParquetFile(native, buffer_size=1 << 16, pre_buffer=False)
        yield from _rows_of(parquet, schema, memory)


def _rows_of(
    parquet: pyarrow.parquet.ParquetFile, schema: InputSchema, memory: int | None
) -> Iterator[RawRows]:
    leaves = [parquet.schema.column(index).path for index in range(len(parquet.schema))]
    known = list(dict.fromkeys([*parquet.schema_arrow.names, *leaves]))
    usual, schema = schema, variant_for(schema, known)
    paths = {
        name: known[place]
        for name, place in column_places(schema, known).items()
        if name in schema.columns or (name in leaves and _is_single(parquet, leaves.index(name)))
    }
    most = max(len(schema.columns), memory // _BYTES_PER_COLUMN) if memory else len(paths)
    if len(paths) > most:
        log.warning("--memory leaves room for only %d of the file's %d columns", most, len(paths))
        paths = dict(list(paths.items())[:most])
    rows, row = max(1024, min(65_536, (memory or 1 << 40) // 512 // max(len(paths), 1))), 1
    for batch in parquet.iter_batches(
        rows, use_threads=not memory, columns=list(dict.fromkeys(paths.values()))
    ):
        columns = {}
        for name, path in paths.items():
            first, *inner = [path] if path in batch.schema.names else path.split(".")
            columns[name] = pc.struct_field(batch[first], inner) if inner else batch[first]
        yield with_fields(RawRows(columns, np.arange(row, row + len(batch))), schema, usual)
        row += len(batch)


def _is_single(parquet: pyarrow.parquet.ParquetFile, leaf: int) -> bool:
    """Whether a row has one value there, and not a list."""
    return not parquet.schema.column(leaf).max_repetition_level
