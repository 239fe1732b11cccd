"""Numbers as people write them: 1234.5, 1.234,50, -£58.00, (58.00)."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdet.core.arrays import Floats
from streamdet.core.formats import Decimal
from streamdet.sources.raw import as_text, read_apart

_USUAL = r"^-?[0-9]+(?:\.[0-9]+)?$"
_SPACE = r"[\s\x{a0}\x{202f}]"
_CURRENCY = rf"(?:[A-Z]{{0,2}}\p{{Sc}}|[A-Z]{{3}}{_SPACE}|{_SPACE}[A-Z]{{3}})"


def _pattern(decimal: str) -> str:
    mark, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    grouped = rf"[1-9]\d{{0,2}}(?:{group}\d\d)*(?:(?:{group}|{_SPACE}|['\x{{2019}}])\d{{3}})+"
    digits = rf"(?:(?:{grouped}|\d+)(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?"
    amount = rf"(?:{_CURRENCY}{_SPACE}*{digits}|{digits}(?:{_SPACE}*{_CURRENCY})?)"
    sign = r"[-+\x{2212}]"
    after = rf"{amount}(?:-|{_SPACE}*(?:CR|DR|Cr|Dr))"  # a credit is negative
    signed = rf"{sign}?{_SPACE}*{amount}|{_CURRENCY}{_SPACE}*{sign}{digits}|{after}|\({amount}\)"
    return rf"^{_SPACE}*(?:{signed}){_SPACE}*$"


def is_numeric(column: pa.Array) -> bool:
    kind = column.type
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def read_numbers(column: pa.Array, decimal: Decimal) -> Floats:
    """The column's values, with NaN for each that is not a number."""
    if pa.types.is_decimal(column.type) or column.type == pa.float32():
        # By way of text, so that 12.34 is the same number as in a CSV file.
        return _floats(column.cast(pa.string()).cast(pa.float64()))
    if is_numeric(column):
        return _floats(column.cast(pa.float64(), safe=False))
    text = as_text(column)
    if decimal == ",":
        return _read_written(text, decimal)
    return read_apart(text, _USUAL, _plain, partial(_read_written, decimal=decimal))


def _read_written(text: pa.StringArray, decimal: Decimal) -> Floats:
    if decimal == "plain":
        marked = pc.match_substring_regex(text, r"[^-+.\deE\s]")
        text, decimal = pc.if_else(marked, None, text), "."
    text = pc.if_else(pc.match_substring_regex(text, _pattern(decimal)), text, None)
    negative = pc.match_substring_regex(text, r"^\D*[-(\x{2212}]|(?:-|[\d\s]C[Rr])\s*$").fill_null(
        False
    )
    text = pc.replace_substring_regex(text, r"^[^\d.,]+|\D+$", "")
    text = pc.replace_substring_regex(text, rf"[^-\deE{decimal}]", "")
    sizes = _floats(pc.replace_substring(text, ",", ".").cast(pa.float64()))
    return np.where(negative.to_numpy(zero_copy_only=False), -sizes, sizes)


def decimal_marks(column: pa.Array, comma_likely: bool) -> list[Decimal]:
    """The decimal marks that fit most of a column: none if it has no need of one."""
    if is_numeric(column) or pa.types.is_decimal(column.type):
        return ["."]
    text = as_text(column)
    if not comma_likely and _plain(text) is not None:
        return ["."] if pc.any(pc.match_substring(text, ".")).as_py() else []
    with_point, with_comma = read_numbers(text, "."), read_numbers(text, ",")
    points, commas = np.isfinite(with_point).sum(), np.isfinite(with_comma).sum()
    if points != commas:
        return ["." if points > commas else ","]
    if np.array_equal(with_point, with_comma, equal_nan=True):
        return []
    has_comma = pc.any(pc.match_substring(text.filter(np.isfinite(with_point)), ",")).as_py()
    return [".", ","] if comma_likely or has_comma else ["."]


def _plain(text: pa.StringArray) -> Floats | None:
    try:
        text[:16].cast(pa.float64())  # Arrow is slow to give up on a whole column
        return _floats(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _floats(column: pa.Array) -> Floats:
    values: Floats = column.to_numpy(zero_copy_only=False)
    return values
