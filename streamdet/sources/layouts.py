"""Makes fields from a file's columns, where they are not simply the columns of their names."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdet.core.arrays import Bools, Floats
from streamdet.core.batch import InputSchema
from streamdet.core.formats import Decimal
from streamdet.sources.numbers import read_numbers
from streamdet.sources.raw import RawRows, as_text

_BLANK = r"^\s*(null|none|nan|n/?a|-)?\s*$"  # in any letter case


def with_fields(rows: RawRows, schema: InputSchema, usual: InputSchema) -> RawRows:
    """From rows that have the `columns` of `schema`, which is `usual` or one of its variants."""
    if not schema.made_of and schema is usual:
        return rows
    given, sides = rows.columns, None
    used = {*schema.columns} - {*schema.names}
    fields = {name: column for name, column in given.items() if name not in used}
    for name, parts in schema.made_of.items():
        columns = [given[part] for part in parts]
        if len(parts) < 2:
            fields[name] = columns[0] if parts else pa.nulls(len(rows.positions))
        elif name == schema.time:
            fields[name] = joined(columns)
        else:
            sides = columns[0], columns[1]
            debits, credits = map(as_text, sides)
            is_debit = pc.match_substring_regex(debits, "[1-9]").fill_null(False)
            fields[name] = pc.if_else(is_debit, debits, pc.coalesce(credits, debits))
    return rows._replace(columns=fields, sides=sides, schema=None if schema is usual else schema)


def joined(parts: Sequence[pa.Array]) -> pa.StringArray:
    """A time's parts, with a space between each two. If the first is blank, all is."""
    first, *others = (pc.utf8_trim_whitespace(as_text(part)) for part in parts)
    # A workbook's and a frame's dates come with midnight.
    date = pc.replace_substring_regex(first, r"[T ]0?0:00(?::00(?:\.0+)?)?$", "")
    text = pc.binary_join_element_wise(date, *(each.fill_null("") for each in others), " ")
    return pc.utf8_rtrim_whitespace(text)


def net_amounts(sides: Sequence[pa.Array], decimal: Decimal) -> Floats:
    """Each debit less its credit. A blank side is 0, unless both are blank."""
    sizes = np.array([abs(read_numbers(side, decimal)) for side in sides])
    is_blank = np.array([blanks(side) for side in sides])
    sizes[is_blank & ~is_blank.all(axis=0)] = 0
    amounts: Floats = sizes[0] - sizes[1]
    return amounts


def blanks(column: pa.Array) -> Bools:
    is_blank = pc.match_substring_regex(as_text(column), _BLANK, ignore_case=True)
    return np.asarray(is_blank.fill_null(True))
