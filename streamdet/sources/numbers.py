"""Numbers as people write them: 1234.5, 1.234,50 kr, -£58.00, (58.00)."""

import math
import re
import unicodedata
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from price_parser import Price

from streamdet.core.arrays import Floats
from streamdet.core.formats import Decimal
from streamdet.sources.raw import as_text, read_apart

_USUAL = r"^-?[0-9]+(?:\.[0-9]+)?$"
_DASHES = "-\u2010\u2011\u2012\u2013\u2014\u2212"
# A credit is negative, as a refund is. S and H are Soll and Haben.
_SIDES = {"dr": 1, "db": 1, "d": 1, "s": 1, "cr": -1, "c": -1, "h": -1}
_NOT_THOUSANDS = r"\.(?:\d{0,2}|\d{4,})(?:\D|$)|(?:^\D*0|\d{4})\."


def _pattern(decimal: str) -> str:
    """The digits, and whatever stands around them."""
    mark, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    spacer = rf"(?:{group}|[\s\x{{a0}}\x{{2009}}\x{{202f}}'\x{{2019}}])"
    grouped = rf"[1-9]\d{{0,2}}(?:{group}\d\d)*(?:{spacer}\d{{3}})+"
    digits = rf"(?:(?:{grouped}|\d+)(?:{mark}\d+)?|{mark}\d+)(?:[eE][-+]?\d+)?"
    before = r"(?:[^\d.,]*\pL\.)?[^\d.,]*?"  # a point after a letter ends a word, as in Rs.50
    return rf"^(?P<before>{before})(?P<digits>{digits})(?P<after>\D*)$"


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
    usual, quickly = (
        (_USUAL.replace(r"\.", ","), _with_comma) if decimal == "," else (_USUAL, _plain)
    )
    return read_apart(text, usual, quickly, partial(_read_written, decimal=decimal))


def _read_written(text: pa.StringArray, decimal: Decimal) -> Floats:
    if decimal == "plain":
        marked = pc.match_substring_regex(text, r"[^-+.\deE\s]")
        text, decimal = pc.if_else(marked, None, text), "."
    distinct = text.fill_null("").dictionary_encode()
    before, digits, after = pc.extract_regex(distinct.dictionary, _pattern(decimal)).flatten()
    bare = pc.replace_substring_regex(digits, rf"[^-\deE{decimal}]", "")
    sizes = _floats(pc.replace_substring(bare, ",", ".").cast(pa.float64()))
    coded = pc.binary_join_element_wise(before, after, "0").fill_null("0").dictionary_encode()
    signs = np.array([_sign(each, decimal) for each in coded.dictionary.to_pylist()], np.float64)
    return (sizes * signs.take(np.asarray(coded.indices))).take(np.asarray(distinct.indices))


@lru_cache(1 << 12)
def _sign(frame: str, decimal: str) -> float:
    """1 or -1, from what stands around a number's digits, which are "0" here; else NaN."""
    if len(frame) > 40:
        return math.nan
    frame = re.sub(r"""^=?"(.*)"$|^'(.*?)'?$""", r"\1\2", frame.strip())  # kept as text in a sheet
    frame = re.sub(rf"0[{decimal}][{_DASHES}]*(?!\S*[.,])", "0", frame)  # 12,- has no cents
    frame, brackets = re.subn(r"\((.*0.*)\)", r"\1", frame)
    dashes, pluses = sum(map(frame.count, _DASHES)), frame.count("+")
    before, after = (re.findall(rf"[^{_DASHES}+\s]+", each) for each in frame.split("0"))
    sides = [_SIDES[after.pop().casefold()]] if after and after[-1].casefold() in _SIDES else []
    words = [*before, *after]
    if brackets + dashes + pluses + len(sides) > 1 or len(words) > 2:
        return math.nan
    if not all(map(_is_currency, words)):
        return math.nan
    return -1 if brackets or dashes else sides[0] if sides else 1


def _is_currency(word: str) -> bool:
    if re.fullmatch(r"[A-Z]{0,3}\W|\W[A-Z]{2,3}", word):
        return any(unicodedata.category(each) == "Sc" for each in word)
    if word in ("R", "元") or not 1 < len(word.encode()) < 12:
        return word in ("R", "元")
    spellings = (word, word.lower(), word.title(), word.upper())
    found = {(Price.fromstring(f"1 {each}").currency or "").casefold() for each in spellings}
    return not found.isdisjoint(
        {plain := word.casefold(), plain.rstrip("."), plain.rstrip("s")} - {""}
    )


def decimal_marks(column: pa.Array, comma_likely: bool, *, is_money: bool = False) -> list[Decimal]:
    """The decimal marks that fit most of a column: none if it has no need of one."""
    if is_numeric(column) or pa.types.is_decimal(column.type):
        return ["."]
    text = as_text(column)
    # Money seldom has three decimals, so if every point has three digits, it may mark thousands.
    comma_likely |= (
        is_money and not pc.match_substring_regex(text[:1000], _NOT_THOUSANDS).true_count
    )
    if not comma_likely and _plain(text) is not None:
        return ["."] if pc.any(pc.match_substring(text, ".")).as_py() else []
    if not pc.match_substring_regex(text, "[.,]").true_count:
        return []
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


def _with_comma(text: pa.StringArray) -> Floats | None:
    if pc.match_substring(text, ".").true_count:
        return None
    return _plain(pc.replace_substring(text, ",", "."))


def _floats(column: pa.Array) -> Floats:
    values: Floats = column.to_numpy(zero_copy_only=False)
    return values
