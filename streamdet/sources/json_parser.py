"""JSON objects, one per line or message, as columns of text."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdet.core.arrays import Bytes, Int32s, Ints
from streamdet.core.batch import InputSchema
from streamdet.core.errors import ConfigError
from streamdet.core.masking import mask_cards
from streamdet.sources.columns import variant_for
from streamdet.sources.layouts import with_fields
from streamdet.sources.raw import ABSENT, RawRows
lazy from streamdet.sources import json_scan
lazy from streamdet.sources.json_scan import MAX_DEPTH, Spans, copy_values, find_fields

_SAMPLE, _MAX_FIELDS = 1000, 1000
_LINE_FEED, _RETURN = b"\n\r"
_DECODE = msgspec.json.Decoder(float_hook=lambda text: msgspec.Raw(text.encode())).decode

log = logging.getLogger(__name__)


class JsonParser:
    """Owns the names that are read: the schema's, and any others that it asks to be found."""

    def __init__(self, schema: InputSchema) -> None:
        self.line = 1
        self._schema, self._names, self._seeks_others = schema, schema.columns, schema.others
        self._usual, self._seeks_layout = schema, bool(schema.layouts)

    def parse(self, data: bytes, final: bool) -> tuple[RawRows, int]:
        text = np.frombuffer(data, np.uint8)
        is_break = text == _LINE_FEED
        if _RETURN in data:
            is_break |= (text == _RETURN) & ~np.append(is_break[1:], False)
        is_break[-1:] = True
        bounds = np.append(0, np.flatnonzero(is_break) + 1)
        first, self.line = self.line, self.line + len(bounds) - 1
        lines = Spans(text, bounds[:-1], bounds[1:])
        if self._seeks_layout and (names := _field_names(lines.take(slice(_SAMPLE)))):
            self._schema, self._seeks_layout = variant_for(self._usual, names), False
            self._names = self._schema.columns
        return self.parse_messages(lines, np.arange(first, self.line)), len(data)

    def parse_valid(self, messages: Spans) -> dict[str, pa.Array]:
        """A row per message, which is null for one that is no JSON object."""
        if not self._names:
            return {}
        states, kinds, places = find_fields(messages, self._names)
        kinds[:, states != json_scan.VALID] = json_scan.MISSING
        return self._columns(messages, kinds, places)

    def parse_messages(self, messages: Spans, positions: Ints) -> RawRows:
        """A blank message gives neither a row nor a fault."""
        is_list = bool(self._schema.heading)  # where a field that shows late must not be missed
        sample = messages.take(slice(None if is_list else _SAMPLE))
        if self._seeks_others and (names := _field_names(sample)):
            self._seeks_others = is_list and len(self._names) < _MAX_FIELDS
            self._names = list(dict.fromkeys([*self._names, *names]))
        states, kinds, places = find_fields(messages, self._names)
        faults = [
            (int(positions[row]), _reason(messages.piece(row), states[row]))
            for row in np.flatnonzero(states > json_scan.BLANK).tolist()
        ]
        if states.any():
            valid = np.flatnonzero(states == json_scan.VALID)
            positions, kinds, places = positions[valid], kinds.take(valid, 1), places.take(valid, 1)
        rows = RawRows(self._columns(messages, kinds, places), positions, faults)
        return with_fields(rows, self._schema, self._usual)

    def _columns(self, messages: Spans, kinds: Bytes, places: Int32s) -> dict[str, pa.Array]:
        columns = {}
        for name, own_kinds, own_places in zip(self._names, kinds, places, strict=True):
            has_comma = self._schema.decimal == "," and name in self._schema.number_columns
            column = copy_values(messages.data, own_kinds, own_places, "," if has_comma else ".")
            if (is_nested := own_kinds == json_scan.NESTED).any():
                nested = pa.array(map(_compact, column.filter(is_nested).to_pylist()), pa.binary())
                column = pc.replace_with_mask(column, pa.array(is_nested), nested)
            if self._schema.heading and name not in self._schema.names:
                # So that no message's meaning depends on the fields of the others.
                column = pc.if_else(own_kinds == json_scan.MISSING, ABSENT.encode(), column)
            columns[name] = column
        return columns


class FieldCheck:
    """Notes the fields that no record has had. JSON has no header to show a misspelt one."""

    def __init__(self, schema: InputSchema) -> None:
        self._schema, self._unseen, self._has_rows = schema, set(schema.names), False

    def note(self, rows: RawRows) -> RawRows:
        count = len(rows.positions)
        self._has_rows |= count > 0
        made_of = (rows.schema or self._schema).made_of
        present = (name for name in self._unseen if made_of.get(name) != ())
        self._unseen = {name for name in present if rows.columns[name].null_count == count}
        return rows

    def conclude(self) -> None:
        for name in sorted(self._unseen if self._has_rows else ()):
            if name in (*self._schema.keys, *self._schema.extras):
                raise ConfigError(f"no record has the field {name!r}; check its spelling")
            log.warning("no record has the field %r", name)


def _field_names(messages: Spans) -> list[str]:
    def leaves(value: dict[str, Any], prefix: str) -> Iterator[str]:
        for key, inner in value.items():
            if isinstance(inner, dict):
                yield from leaves(inner, f"{prefix}{key}.")
            elif key.isprintable():
                yield prefix + key

    names: dict[str, None] = {}
    for row in np.flatnonzero(find_fields(messages, []).states == json_scan.VALID).tolist():
        with suppress(ValueError, RecursionError):
            text = messages.piece(row).decode(errors="replace")
            names |= dict.fromkeys(leaves(_DECODE(text), ""))
    return [name for name in list(names)[:_MAX_FIELDS] if mask_cards(name) == name]


def _compact(nested: bytes) -> bytes:
    """Without spaces and needless escapes, which could hide a card number."""
    with suppress(ValueError, RecursionError):
        return msgspec.json.encode(_DECODE(nested))
    return nested


def _reason(message: bytes, state: int) -> str:
    if state == json_scan.TOO_DEEP:
        return f"the JSON is nested deeper than the limit of {MAX_DEPTH:,} levels"
    try:
        msgspec.json.decode(message.rstrip(b"\r\n"), type=dict)
    except UnicodeDecodeError:
        return "the text is not UTF-8; set --encoding or source.encoding"
    except (msgspec.DecodeError, RecursionError) as fault:
        return f"not a JSON object that can be read: {fault}"
    return "not a JSON object that can be read"
