"""JSON objects, one per line or message. Each is decoded alone, so a bad one spoils no other."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamdet.core.arrays import Ints
from streamdet.core.batch import Layout
from streamdet.sources.raw import RawRows

_FAULTS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_SAMPLE, _MOST_FIELDS = 1000, 1000


class JsonParser:
    def __init__(self, layout: Layout) -> None:
        self.line = 1
        self._layout = layout
        self._seeks_others = layout.others
        self._decode_only(layout.names)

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

    def parse(self, data: bytes, final: bool) -> tuple[RawRows, int]:
        lines = data.splitlines()
        positions = np.arange(self.line, self.line + len(lines))
        self.line += len(lines)
        return self.parse_messages(lines, positions), len(data)

    def parse_messages(self, messages: Sequence[bytes], positions: Ints) -> RawRows:
        if self._seeks_others and (found := _field_names(messages[:_SAMPLE])):
            self._seeks_others = False
            self._decode_only(list(dict.fromkeys([*self._names, *found])))
        faults = []
        try:
            records = list(map(self._decode, messages))
        except _FAULTS:
            records, sound = [], []
            for message, position in zip(messages, positions.tolist(), strict=True):
                try:
                    records.append(self._decode(message))
                    sound.append(position)
                except _FAULTS as fault:
                    if message.strip():
                        faults.append((position, _reason(fault)))
            positions = np.array(sound, np.int64)
        columns = {name: self._column(name, records) for name in self._names}
        return RawRows(columns, positions, faults)

    def _column(self, name: str, records: list[Any]) -> pa.Array:
        values = list(map(attrgetter(self._attributes[name]), records))
        first, *path = name.split(".")
        if path:
            nested = map(attrgetter(self._attributes[first]), records)
            values = [
                _reach(inner, path) if value is None else value
                for value, inner in zip(values, nested, strict=True)
            ]
        kinds = set(map(type, values)) - {type(None)}
        if kinds <= {str}:
            return pa.array(values, pa.string())
        if kinds == {int} or (kinds <= {int, float} and name not in self._layout.texts):
            try:
                return pa.array(values)
            except (OverflowError, pa.ArrowInvalid):
                pass  # too long for Arrow's numbers; as text, no digit is lost
        if self._layout.decimal == "," and name in self._layout.numbers:
            values = [str(v).replace(".", ",") if isinstance(v, float) else v for v in values]
        return pa.array(map(_as_written, values), pa.string())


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
            names |= dict.fromkeys(leaves(msgspec.json.decode(message, type=dict), ""))
    return list(names)[:_MOST_FIELDS]


def _reach(value: Any, path: list[str]) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _as_written(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()


def _reason(fault: Exception) -> str:
    if isinstance(fault, RecursionError):
        return "the JSON is nested deeper than the limit of about 1,000 levels"
    if isinstance(fault, UnicodeDecodeError):
        return "the text is not UTF-8; set --encoding or source.encoding"
    return f"not a JSON object that can be read: {fault}"
