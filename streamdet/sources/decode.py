"""Turns parsed rows into a batch, and rejects those whose fields cannot be read."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdet.core.arrays import Bools
from streamdet.core.batch import Batch, InputSchema, Origin, Rejected
from streamdet.core.errors import quote
from streamdet.core.masking import mask_field
from streamdet.sources.column_formats import ColumnFormats
from streamdet.sources.layouts import blanks, net_amounts
from streamdet.sources.numbers import is_numeric, read_numbers
from streamdet.sources.raw import RawRows, as_text
from streamdet.sources.times import NO_TIME, read_times

_MISTYPED = r"^\s*[2-6][0-9]{14,15}\s*$"
_SMALLEST_CARD = 2e12
_YEAR_2065 = 3 * 10**15  # an earlier time may well pass a card's check digit
_NOT_UTF8 = "is not UTF-8; set --encoding or source.encoding"


def decode(
    rows: RawRows,
    schema: InputSchema,
    formats: ColumnFormats,
    origins: Sequence[Origin],
    origin: int,
) -> Batch:
    count = len(rows.positions)
    columns = {"origin": np.full(count, origin, np.int32), "position": rows.positions}
    faults: dict[int, str] = {}
    unreadable: dict[str, Bools] = {}

    def reject(name: str, bad: Bools, complaint: str) -> None:
        if bad.any():
            places, unreadable[name] = np.flatnonzero(bad), bad | unreadable.get(name, False)
            values = rows.columns[name].take(places)
            shown = values if pa.types.is_binary(values.type) else as_text(values)
            for row, value in zip(places.tolist(), shown.to_pylist(), strict=True):
                garbled = isinstance(value, bytes) and "\ufffd" in value.decode(errors="replace")
                cause = _NOT_UTF8 if garbled else complaint
                fault = f"{quote(value)} {cause}" if value else "is blank or missing"
                faults.setdefault(row, f"{name} {fault}")

    def reject_cards(name: str, large: Bools) -> None:
        """Reject rows with a card number in this column, as after columns have shifted."""
        if schema.mask and large.any():
            texts = as_text(rows.columns[name].filter(large))
            is_card = pc.not_equal(texts, mask_field(texts, ""))
            large[large] = np.asarray(pc.or_(is_card, pc.match_substring_regex(texts, _MISTYPED)))
            reject(name, large, "looks like a card number")

    if schema.time:
        form = formats.time_format or "iso8601"
        columns["time"] = times = read_times(rows.columns[schema.time], form)
        reject(
            schema.time,
            times == NO_TIME,
            f"is not a time in the format {form} ({schema.time_format_key})",
        )
        if form.startswith("epoch-"):
            reject_cards(schema.time, times >= _YEAR_2065)
    for name, decimal in formats.decimals.items():
        columns[f"number:{name}"] = numbers = (
            net_amounts(rows.sides, decimal or ".")
            if rows.sides and name == schema.amount
            else read_numbers(rows.columns[name], decimal or ".")
        )
        hint = " in plain form (fields.decimal)" if decimal == "plain" else ""
        bad = ~np.isfinite(numbers)
        if name in schema.lenient:
            columns[f"number:{name}"] = numbers = np.where(bad, np.nan, numbers)
            bad[:] = False
        elif name in schema.optional and bad.any():
            bad &= ~blanks(rows.columns[name])
        reject(name, bad, f"is not a finite number{hint}")
        reject_cards(name, abs(numbers) >= _SMALLEST_CARD)
    for name in schema.texts:
        raw = rows.columns[name] if name in rows.columns else pa.nulls(count)
        columns[f"text:{name}"] = text = as_text(raw)
        if text.null_count > raw.null_count and not is_numeric(raw):
            lost = np.asarray(text.is_null()) & np.asarray(raw.is_valid())
            reject(name, lost, _NOT_UTF8)
    for name in (
        name for name in rows.columns if name in schema.extras or name not in schema.names
    ):
        raw = rows.columns[name]
        columns[f"other:{name}"] = (
            raw if raw.type == pa.binary() else as_text(raw).cast(pa.binary())
        )

    records, positions = pa.record_batch(columns), rows.positions
    ids, filtered = {}, set()
    if faults:
        if schema.filtered_out:
            faulty = np.array(list(faults))
            doubts = {name: bad[faulty] for name, bad in unreadable.items()}
            is_filtered = schema.filtered_out(Batch(records.take(faulty), origins), doubts)
            filtered = set(positions[faulty[is_filtered]].tolist())
        if schema.id:
            texts = records[f"text:{schema.id}"].take(list(faults)).to_pylist()
            ids = dict(zip(positions[list(faults)].tolist(), texts, strict=True))
        valid = np.ones(count, np.bool_)
        valid[list(faults)] = False
        records, positions = records.filter(valid), positions[valid]
    reasons = sorted([*rows.unparsed, *((int(rows.positions[row]), faults[row]) for row in faults)])
    places = np.searchsorted(positions, [position for position, _ in reasons]).tolist()
    rejected = [
        Rejected(origin, position, reason, place, ids.get(position), position in filtered)
        for (position, reason), place in zip(reasons, places, strict=True)
    ]
    return Batch(records, origins, rejected)


def is_filtered_when_blank(schema: InputSchema) -> bool:
    """Whether [filter] leaves out a row that has no field at all."""
    blank = RawRows(dict.fromkeys(schema.names, pa.nulls(1)), np.zeros(1, np.int64))
    batch = decode(blank, schema, ColumnFormats.of(schema), [], 0)
    if batch.rejected or not schema.filtered_out:
        return len(batch.faults) < len(batch.rejected)
    return bool(schema.filtered_out(batch, {})[0])
