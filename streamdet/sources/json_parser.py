"""JSON objects, one per line or message. Each is decoded alone, so a bad one spoils no other."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdet.core.arrays import Ints
from streamdet.core.batch import InputSchema
from streamdet.core.masking import mask_cards
from streamdet.sources.raw import ABSENT, RawRows, as_text

_FAULTS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_SAMPLE, _MAX_FIELDS = 1000, 1000
_MAX_DEPTH = 1000
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_DEPTH_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


class JsonParser:
    def __init__(self, schema: InputSchema) -> None:
        self.line = 1
        self._schema = schema
        self._seeks_others = schema.others
        self._decode_only(schema.names)

    def _decode_only(self, names: list[str]) -> None:
        self._names = names
        keys = dict.fromkeys(key for name in names for key in (name, name.split(".")[0]))
        self._attributes = {key: f"field{index}" for index, key in enumerate(keys)}
        record = msgspec.defstruct(
            "Record",
            [(attribute, Any, None) for attribute in self._attributes.values()],
            rename={attribute: key for key, attribute in self._attributes.items()},
            gc=False,
        )
        self._decode = msgspec.json.Decoder(record).decode
        self._decode_floats_as_text = msgspec.json.Decoder(record, float_hook=str).decode

    def parse(self, data: bytes, final: bool) -> tuple[RawRows, int]:
        lines = data.splitlines()
        positions = np.arange(self.line, self.line + len(lines))
        self.line += len(lines)
        return self.parse_messages(lines, positions), len(data)

    def parse_messages(self, messages: Sequence[bytes], positions: Ints) -> RawRows:
        is_list = bool(self._schema.heading)  # where a field that shows late must not be missed
        if self._seeks_others and (found := _field_names(messages[: None if is_list else _SAMPLE])):
            self._seeks_others = is_list and len(self._names) < _MAX_FIELDS
            self._decode_only(list(dict.fromkeys([*self._names, *found])))
        faults = []
        try:
            if max(map(len, messages), default=0) > _MAX_DEPTH:
                for message in messages:
                    _check_depth(message)
            records = list(map(self._decode, messages))
        except _FAULTS:
            records, valid, readable = [], [], []
            for message, position in zip(messages, positions.tolist(), strict=True):
                try:
                    _check_depth(message)
                    records.append(self._decode(message))
                    valid.append(position)
                    readable.append(message)
                except _FAULTS as fault:
                    if message.strip():
                        faults.append((position, _reason(fault)))
            positions, messages = np.array(valid, np.int64), readable
        columns = {name: self._column(name, records, messages) for name in self._names}
        if is_list:
            _mark_absent(columns, columns.keys() - self._schema.names, messages)
        return RawRows(columns, positions, faults)

    def _values(self, name: str, records: list[Any]) -> list[Any]:
        values = list(map(attrgetter(self._attributes[name]), records))
        first, *path = name.split(".")
        if path:
            nested = map(attrgetter(self._attributes[first]), records)
            values = [
                _reach(inner, path) if value is None else value
                for value, inner in zip(values, nested, strict=True)
            ]
        return values

    def _column(self, name: str, records: list[Any], messages: Sequence[bytes]) -> pa.Array:
        values = self._values(name, records)
        kinds = set(map(type, values)) - {type(None)}
        if float in kinds and name in self._schema.texts and name not in self._schema.numbers:
            # As a float, the id 1.50 would become 1.5.
            values = self._values(name, list(map(self._decode_floats_as_text, messages)))
        if kinds <= {str}:
            return pa.array(values, pa.string())
        if kinds == {int} or (kinds <= {int, float} and name not in self._schema.texts):
            try:
                return pa.array(values)
            except OverflowError, pa.ArrowInvalid:
                pass  # too long for Arrow's numbers; as text, no digit is lost
        if self._schema.decimal == "," and name in self._schema.numbers:
            values = [str(v).replace(".", ",") if isinstance(v, float) else v for v in values]
        return pa.array(map(_as_written, values), pa.string())


def _check_depth(message: bytes) -> None:
    """Raise if a message nests too deep. The decoder's own limit varies with the stack."""
    if len(message) > _MAX_DEPTH and message.count(b"[") + message.count(b"{") > _MAX_DEPTH:
        steps = _DEPTH_STEPS[np.frombuffer(_STRING.sub(b"", message), np.uint8)]
        if steps.cumsum(dtype=np.int32).max(initial=0) > _MAX_DEPTH:
            raise RecursionError


def _field_names(messages: Sequence[bytes]) -> list[str]:
    def leaves(value: dict[str, Any], prefix: str) -> Iterator[str]:
        for key, inner in value.items():
            if isinstance(inner, dict):
                yield from leaves(inner, f"{prefix}{key}.")
            elif key.isprintable() and not {'"', "\\"} & set(key):  # msgspec cannot name the rest
                yield prefix + key

    names: dict[str, None] = {}
    for message in messages:
        with suppress(*_FAULTS):
            _check_depth(message)
            names |= dict.fromkeys(leaves(msgspec.json.decode(message, type=dict), ""))
    return [name for name in list(names)[:_MAX_FIELDS] if mask_cards(name) == name]


def _mark_absent(columns: dict[str, pa.Array], names: set[str], messages: Sequence[bytes]) -> None:
    """Tell absent fields from nulls, so that no message's meaning depends on the others."""
    if lacking := [name for name in names if columns[name].null_count]:
        present = [set(_field_names([message])) for message in messages]
        for name in lacking:
            is_there = np.array([name in each for each in present])
            columns[name] = pc.if_else(is_there, as_text(columns[name]), ABSENT)


def _reach(value: Any, path: list[str]) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _as_written(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()


def _reason(fault: Exception) -> str:
    if isinstance(fault, RecursionError):
        return f"the JSON is nested deeper than the limit of {_MAX_DEPTH:,} levels"
    if isinstance(fault, UnicodeDecodeError):
        return "the text is not UTF-8; set --encoding or source.encoding"
    return f"not a JSON object that can be read: {fault}"
