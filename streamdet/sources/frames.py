"""Tables in a program's memory: whatever speaks Arrow's stream interface, and dicts."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from streamdet.core.batch import Batch, InputSchema, Origin
from streamdet.sources.column_formats import ColumnFormats, infer_formats
from streamdet.sources.columns import column_places
from streamdet.sources.decode import decode
from streamdet.sources.layouts import with_fields
from streamdet.sources.raw import RawRows, as_text

NAME = "frame"  # in place of a file's
_PIECE_ROWS = 1 << 16
_WANTED = "give a pandas, polars or Arrow table, or a list of dicts"
_UNCONVERTED = (pa.ArrowException, OverflowError, TypeError, ValueError)


class Frames:
    """Owns the formats that a run of tables has shown, and numbers their rows from 1."""

    def __init__(self, schema: InputSchema) -> None:
        self._schema, self._rows = schema, 0
        self.formats, self.origins = ColumnFormats.of(schema), [Origin(NAME, "row")]

    def read(self, table: pa.Table) -> Iterator[Batch]:
        for rows in infer_formats(self._pieces(table), self._schema, self.formats):
            yield decode(rows, self._schema, self.formats, self.origins, 0)
        self._rows += len(table)

    def _pieces(self, table: pa.Table) -> Iterator[RawRows]:
        places = column_places(self._schema, table.column_names) if len(table) else {}
        for start in range(0, len(table), _PIECE_ROWS):
            piece = table.slice(start, _PIECE_ROWS)
            columns = {name: _plain(piece.column(place)) for name, place in places.items()}
            rows = RawRows(columns, self._rows + start + 1 + np.arange(len(piece)))
            yield with_fields(rows, self._schema, self._schema)


class Frame:
    """The records of one table."""

    share_read = None

    def __init__(self, table: pa.Table, schema: InputSchema) -> None:
        self._table, self._frames = table, Frames(schema)
        self.formats = self._frames.formats

    def __iter__(self) -> Generator[Batch]:
        yield from self._frames.read(self._table)


def as_table(data: Any, expected: Iterable[str] = ()) -> pa.Table:
    """Nested fields become columns such as `card.id`. Dicts get the `expected` keys, if blank."""
    if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype"):  # which a column has
        table = _from_frame(data)
    elif isinstance(data, Mapping):
        if not (data and all(map(is_column, data.values()))):
            return as_table([data], expected)
        table = _from_columns(data.items())
    elif is_column(data) or isinstance(data, Iterator):
        rows = list(map(_as_row, data))
        columns = dict(_columns_of(rows))
        columns |= {name: [None] * len(rows) for name in expected if name not in columns}
        table = _from_columns(columns.items())
    else:
        remedy = "; call its collect()" if hasattr(data, "collect") else ""
        raise TypeError(f"{_WANTED}, not {type(data).__name__}{remedy}")
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def is_column(value: object) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str | bytes | Mapping)


def _from_frame(frame: Any) -> pa.Table:
    if hasattr(frame, "reset_index"):  # pandas, whose index Arrow would keep or not by its values
        named = [name for name in frame.index.names if name and name not in frame.columns]
        frame = (frame.reset_index(named) if named else frame).reset_index(drop=True)
        periods = (name for name, kind in frame.dtypes.items() if str(kind).startswith("period"))
        frame = frame.astype(dict.fromkeys(periods, "M8[us]")).rename(columns=str)
    try:
        return pa.table(frame)
    except _UNCONVERTED:  # a column may mix numbers and text, or have a type that Arrow lacks
        if not hasattr(frame, "to_dict"):
            raise
        return _from_columns((frame if hasattr(frame, "items") else frame.to_dict()).items())


def _as_row(row: Any) -> Mapping[Any, Any]:
    """None is a blank record, as a tombstone is."""
    if row is None or isinstance(row, Mapping):
        return row or {}
    if hasattr(row, "_asdict"):
        return dict(row._asdict())
    raise TypeError(f"{_WANTED}, not a sequence of {type(row).__name__}")


def _columns_of(rows: Sequence[Mapping[Any, Any]], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key in dict.fromkeys(key for row in rows for key in row):
        values = [row.get(key) for row in rows]
        if any(issubclass(kind, Mapping) for kind in set(map(type, values))):
            inner = [value if isinstance(value, Mapping) else {} for value in values]
            yield from _columns_of(inner, f"{prefix}{key}.")
            values = [None if isinstance(value, Mapping) else value for value in values]
        yield f"{prefix}{key}", values


def _from_columns(columns: Iterable[tuple[object, Any]]) -> pa.Table:
    listed = list(columns)
    return pa.table([_array(values) for _, values in listed], [str(name) for name, _ in listed])


def _array(values: Any) -> pa.Array:
    with suppress(*_UNCONVERTED):
        if str(getattr(values, "dtype", "object")) != "object" or hasattr(values, "type"):
            is_stream = hasattr(values, "__arrow_c_stream__")
            return pa.chunked_array(values) if is_stream else pa.array(values, from_pandas=True)
        # Arrow would turn other mixtures into one of their types, such as True into 1.0.
        kinds = set(map(type, values)) - {NoneType}
        if len(kinds) < 2 or kinds == {int, float}:
            return pa.array(values, from_pandas=True)
    return pa.array(map(_text, values), pa.string())


def _text(value: object) -> str | None:
    """What the value gives in a column of its own type, so that its company does not matter."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    try:
        text: str | None = as_text(pa.array([value], from_pandas=True))[0].as_py()
    except _UNCONVERTED:
        return str(value)
    return text


def _plain(column: pa.ChunkedArray) -> pa.Array:
    """One array, with a categorical's own values."""
    if pa.types.is_duration(column.type):  # as a time since the start
        column = column.cast(pa.int64()).cast(pa.timestamp(column.type.unit))
    chunks = column.chunks
    if pa.types.is_dictionary(column.type):
        # Arrow cannot take from views, which polars gives.
        is_view = pa.types.is_string_view(column.type.value_type)
        chunks = [
            (as_text(each.dictionary) if is_view else each.dictionary).take(each.indices)
            for each in chunks
        ]
    return pa.concat_arrays(chunks)  # a copy, which the program's later changes do not reach
