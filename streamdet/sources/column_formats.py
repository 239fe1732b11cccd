"""Settles how one file writes its numbers and times: one reading per column, and never a guess."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from streamdet.core.batch import InputSchema
from streamdet.core.errors import ConfigError, quote
from streamdet.core.formats import Decimal, TimeFormat
from streamdet.sources.numbers import decimal_marks
from streamdet.sources.raw import RawRows, as_text
from streamdet.sources.times import time_readings

MAX_HELD_ROWS = 2_000_000
_MIN_SAMPLE = 1000


@dataclass
class ColumnFormats:
    """What is settled so far. An open column holds nothing yet that readings differ on."""

    decimals: dict[str, Decimal | None]
    time_format: TimeFormat | None
    separator: str | None = None  # if a header does not show it
    schema: InputSchema | None = None  # of the file's layout, if that is not the usual one

    @classmethod
    def of(cls, schema: InputSchema) -> ColumnFormats:
        return cls(
            dict.fromkeys(schema.numbers, schema.decimal), schema.time_format, schema.separator
        )

    @property
    def settings(self) -> dict[str, str]:
        """These formats as keys of `[fields]`, for a live source."""
        keys = {
            "time_format": self.time_format,
            "decimal": next(iter(self.decimals.values()), None) or ".",
            "separator": self.separator,
        }
        return {key: value for key, value in keys.items() if value}


def infer_formats(
    chunks: Iterable[RawRows], schema: InputSchema, formats: ColumnFormats
) -> Iterator[RawRows]:
    """Pass the chunks on, holding them back until `formats` says how to read them."""
    held: list[RawRows] = []
    rows = next_try = 0
    for chunk in chunks:
        if chunk.schema and not formats.schema:
            vars(formats).update(vars(ColumnFormats.of(chunk.schema)), schema=chunk.schema)
        formats.separator = chunk.separator if chunk.is_headless else formats.separator
        held.append(chunk)
        rows += len(chunk.positions)
        if rows < next_try:
            continue
        doubt = _try_inferring(held, schema, formats, rows >= _MIN_SAMPLE, rows > MAX_HELD_ROWS)
        if doubt is None:
            yield from held
            held, rows = [], 0
        elif rows > MAX_HELD_ROWS:
            raise ConfigError(doubt)
        next_try = 2 * rows
    if held and (doubt := _try_inferring(held, schema, formats, sure=True, is_last=True)):
        raise ConfigError(doubt)
    yield from held


def _try_inferring(
    held: list[RawRows], schema: InputSchema, formats: ColumnFormats, sure: bool, is_last: bool
) -> str | None:
    """Say what is still in doubt. A few rows settle only the usual spellings: one may be bad."""
    for name in [name for name, decimal in formats.decimals.items() if decimal is None]:
        column = _gather(held, name)
        marks = decimal_marks(
            column, any(chunk.separator == ";" for chunk in held), is_money=name == schema.amount
        )
        if len(marks) > 1 or (marks == [","] and not sure):
            return (
                f"{name!r} has values such as {_example(column, '[.,]')}, where the mark could be "
                'for decimals or thousands; set --decimal or fields.decimal to "." or ","'
            )
        formats.decimals[name] = marks[0] if marks else None
    if schema.time and formats.time_format is None:
        column = _gather(held, schema.time)
        readings = time_readings(column)
        forms = list(readings)
        # Formats that read these alike may differ on a later row, if there is one.
        if is_last and len({times.tobytes() for times in readings.values()}) == 1:
            forms = forms[:1]
        if len(forms) > 1 or (forms and forms[0].endswith("-first") and not sure):
            choices = " or ".join(f'"{form}"' for form in forms)
            return (
                f"every date in {schema.time!r}, such as {_example(column, '.')}, can be read in "
                f"more than one way; set --time-format or {schema.time_format_key} to {choices}"
            )
        formats.time_format = forms[0] if forms else None
    return None


def _gather(held: list[RawRows], name: str) -> pa.Array:
    if len(held) == 1:
        return held[0].columns[name]
    return pa.concat_arrays([as_text(chunk.columns[name]) for chunk in held])


def _example(column: pa.Array, pattern: str) -> str:
    text = as_text(column)
    return quote(text.filter(pa.compute.match_substring_regex(text, pattern))[0].as_py())
