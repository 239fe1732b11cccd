"""Turns Avro into JSON, as leniently as the registry and Avro's specification ask."""

import io
import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec
lazy import fastavro

from streamdet.core.errors import ConfigError

_LENIENT = "lenient-"  # before a logical type's name


def load_fastavro() -> None:
    """Import it, and give each logical type a twin that leaves an odd value as it is."""
    try:
        readers = fastavro.read.LOGICAL_READERS
    except ImportError:
        raise ConfigError("schema_registry needs streamdet's avro extra") from None
    for name in [name for name in readers if _LENIENT not in name]:
        readers[name.replace("-", f"-{_LENIENT}", 1)] = partial(_read_leniently, readers[name])


def _read_leniently(read: Callable[..., Any], value: Any, *schemas: Any) -> Any:
    try:
        return read(value, *schemas)
    except ArithmeticError, ValueError:
        return value


def avro_decoder(schema_id: int, texts: Sequence[str]) -> Callable[[bytes], bytes]:
    """The last of `texts` is the schema; it may use the types that those before it name."""
    named: dict[str, Any] = {}
    try:
        *others, own = (json.loads(text, object_hook=_for_reading) for text in texts)
        for other in others:
            fastavro.parse_schema(other, named)
        # Only a record keeps the names that it refers to, and its one field is encoded as it is.
        fields = [{"name": "value", "type": own}]
        outer = {"type": "record", "name": "_Message", "fields": fields}
        schema = fastavro.parse_schema(outer, named)
    except Exception as error:  # a bad schema raises nearly any kind
        raise OSError(f"the Avro schema {schema_id} cannot be used: {error}") from None

    def to_json(body: bytes) -> bytes:
        try:
            message: Any = fastavro.schemaless_reader(
                io.BytesIO(body), schema, None, handle_unicode_errors="replace"
            )
            return msgspec.json.encode(message["value"])
        except Exception:  # and so do damaged bytes
            raise ValueError(f"the message does not fit the Avro schema {schema_id}") from None

    return to_json


def _for_reading(part: dict[str, Any]) -> dict[str, Any]:
    """A writer's defaults are never used, and a logical type that is invalid is to be ignored."""
    part.pop("default", None)
    if logical := part.get("logicalType"):
        try:
            fastavro.parse_schema(part)
            part["logicalType"] = f"{_LENIENT}{logical}"
        except Exception:
            del part["logicalType"]
    return part
