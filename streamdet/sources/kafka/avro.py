"""Avro messages in the schema registry's framing: a zero byte, a schema id, then the record."""

import io
import json
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote

import msgspec

from streamdet.core.errors import ConfigError
from streamdet.core.http import request

_MAX_SCHEMAS = 1000


class AvroReader:
    def __init__(self, registry: str) -> None:
        try:
            import fastavro
        except ImportError:
            raise ConfigError("source.schema_registry needs streamdet's avro extra") from None
        self._fastavro, self._registry = fastavro, registry.rstrip("/")
        self._schemas: dict[int, Any] = {}

    def to_json(self, message: bytes) -> bytes:
        """Raises ValueError for a bad message, and OSError while the registry cannot answer."""
        if len(message) < 5 or message[0] != 0:
            raise ValueError("not an Avro message with a schema id")
        schema_id = int.from_bytes(message[1:5])
        if schema_id not in self._schemas:
            if len(self._schemas) == _MAX_SCHEMAS:
                self._schemas.clear()
            self._schemas[schema_id] = self._fetch(schema_id)
        if self._schemas[schema_id] is None:
            raise ValueError(f"the registry has no Avro schema with the id {schema_id}")
        try:
            record = self._fastavro.schemaless_reader(
                io.BytesIO(message[5:]), self._schemas[schema_id], None
            )
            return msgspec.json.encode(record)
        except Exception:  # damaged bytes raise nearly any kind
            raise ValueError(f"the message does not fit the Avro schema {schema_id}") from None

    def _fetch(self, schema_id: int) -> Any:
        try:
            return self._parse(f"schemas/ids/{schema_id}", {})
        except HTTPError as error:
            error.close()
            if error.code == 404:
                return None
            raise OSError(f"the schema registry answered {error.code}") from None

    def _parse(self, path: str, named: dict[str, Any]) -> Any:
        reply = json.loads(request(f"{self._registry}/{path}", 10, {}))
        if reply.get("schemaType", "AVRO") != "AVRO":
            return None
        for other in reply.get("references", []):
            if other["name"] not in named:
                subject = quote(other["subject"], safe="")
                self._parse(f"subjects/{subject}/versions/{other['version']}", named)
        return self._fastavro.parse_schema(json.loads(reply["schema"]), named)
