"""What a parser hands to the decoder."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdet.core.arrays import Floats, Ints
from streamdet.core.batch import InputSchema

ABSENT = "\0"  # in a list of labels, a field that a message does not have at all


class RawRows(NamedTuple):
    """The named fields as the format holds them, and the rows that it could not parse."""

    columns: dict[str, pa.Array]
    positions: Ints  # ascending
    unparsed: Sequence[tuple[int, str]] = ()  # position and reason
    separator: str | None = None  # of a CSV file
    is_headless: bool = False
    schema: InputSchema | None = None  # of the layout that they had, if not the usual one
    sides: tuple[pa.Array, pa.Array] | None = None  # debits and credits, if the amount has both


def no_rows(names: Sequence[str], unparsed: Sequence[tuple[int, str]] = ()) -> RawRows:
    return RawRows(dict.fromkeys(names, pa.nulls(0)), np.empty(0, np.int64), unparsed)


class LineParser(Protocol):
    """Parses a text format, one run of whole lines after another."""

    line: int  # the number of the next line

    def parse(self, data: bytes, final: bool) -> tuple[RawRows, int]:
        """The rows, and how many bytes they took. The rest is offered again with what follows."""
        ...


def as_text(column: pa.Array) -> pa.StringArray:
    """Any column as text. Bytes that are not UTF-8 become null."""
    if column.type == pa.string():
        return column
    if pa.types.is_floating(column.type):
        return _float_texts(column)
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return pa.array(map(_text, column.to_pylist()), pa.string())


def _float_texts(column: pa.Array) -> pa.StringArray:
    """One blank makes a frame's ids and cards floats; they must not be spelt as 4.1e+15."""
    floats = column.cast(pa.float64())
    is_whole = pc.and_(pc.equal(pc.floor(floats), floats), pc.less(pc.abs(floats), 2.0**63))
    whole = pc.if_else(is_whole, floats, None).cast(pa.int64(), safe=False).cast(pa.string())
    return pc.coalesce(whole, pc.if_else(pc.is_nan(floats), None, column.cast(pa.string())))


def _text(value: object) -> str | None:
    if not isinstance(value, bytes):
        return None if value is None else str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return None


def read_apart[Values: (Floats, Ints)](
    text: pa.StringArray,
    usual: str,
    quickly: Callable[[pa.StringArray], Values | None],
    slowly: Callable[[pa.StringArray], Values],
) -> Values:
    """Read a column `quickly`; if that fails, all but the few values that do not match `usual`."""
    if (values := quickly(text)) is not None:
        return values
    if not pc.match_substring_regex(text[:16], usual).true_count:
        return slowly(text)
    is_usual = pc.match_substring_regex(text, usual).fill_null(False)
    if (values := quickly(pc.if_else(is_usual, text, None))) is None:
        return slowly(text)
    others, values = np.flatnonzero(~np.asarray(is_usual)), values.copy()
    values[others] = slowly(text.take(others))
    return values
