"""Messages in the schema registry's framing: a zero byte, a schema id, then Avro or JSON."""

import ssl
import time
from collections.abc import Callable, Iterator
from functools import partial
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import quote

import msgspec
from msgspec import Struct

from streamdet.core.http import basic_authorization, request
from streamdet.sources.kafka.avro import avro_decoder, load_fastavro
from streamdet.sources.spec import SourceConfig

_MAX_SCHEMAS, _TIMEOUT_SECONDS = 1000, 10
_NO_SUCH_SCHEMA = 40403
# An id is asked for with each message, until it has been denied so often; then once in so long.
_DENIALS, _DENIED_SECONDS = 3, 2


class Reference(Struct):
    subject: str
    version: int


class Schema(Struct, rename="camel"):
    schema: str
    schema_type: str = "AVRO"
    references: list[Reference] | None = None


class Refusal(Struct):
    error_code: int


class Registry:
    """Owns the decoders of the schemas that it has been sent."""

    def __init__(self, source: SourceConfig) -> None:
        load_fastavro()
        self._url, self._headers = str(source.schema_registry).rstrip("/"), dict[str, str]()
        if source.registry_username:
            credentials = f"{source.registry_username}:{source.registry_password}"
            self._headers = basic_authorization(credentials)
        self._tls = None
        if source.ca_file:  # beside the system's, since it may be only the brokers'
            self._tls = ssl.create_default_context()
            self._tls.load_verify_locations(source.ca_file)
        self._decoders: dict[int, Callable[[bytes], bytes]] = {}
        self._denied: dict[int, tuple[int, float]] = {}  # how often, and when last

    def to_json(self, message: bytes) -> bytes:
        """Raises ValueError for a bad message, and OSError while the registry cannot answer."""
        # Ids have 31 bits; a larger one would get no clear denial.
        if len(message) < 5 or message[0] != 0 or message[1] >= 0x80:
            raise ValueError("the message does not begin with a schema id")
        schema_id = int.from_bytes(message[1:5])
        if schema_id not in self._decoders:
            if len(self._decoders) + len(self._denied) >= _MAX_SCHEMAS:
                self._decoders, self._denied = {}, {}
            self._decoders[schema_id] = self._decoder(schema_id)
        return self._decoders[schema_id](message[5:])

    def _decoder(self, schema_id: int) -> Callable[[bytes], bytes]:
        denials, when = self._denied.get(schema_id, (0, 0.0))
        denial = ValueError(f"the registry has no schema with the id {schema_id}")
        if denials >= _DENIALS and time.monotonic() - when < _DENIED_SECONDS:
            raise denial
        if not (schema := self._get(f"schemas/ids/{schema_id}")):
            self._denied[schema_id] = denials + 1, time.monotonic()
            raise denial
        if schema.schema_type == "JSON":
            return bytes
        if schema.schema_type != "AVRO":
            return partial(
                _refuse, f"the schema {schema_id} is {schema.schema_type}, not Avro or JSON"
            )
        return avro_decoder(schema_id, list(self._with_references(schema, set())))

    def _with_references(self, schema: Schema, seen: set[str]) -> Iterator[str]:
        """Its text, after those of the schemas that it needs."""
        for other in schema.references or ():
            path = f"subjects/{quote(other.subject, safe='')}/versions/{other.version}?deleted=true"
            if path not in seen:
                seen.add(path)
                if not (found := self._get(path)):
                    raise OSError(f"the schema registry lacks the subject {other.subject!r}")
                yield from self._with_references(found, seen)
        yield schema.schema

    def _get(self, path: str) -> Schema | None:
        """None only if the registry itself says that there is no such schema."""
        try:
            try:
                url = f"{self._url}/{path}"
                reply = request(url, _TIMEOUT_SECONDS, self._headers, tls=self._tls)
            except HTTPError as error:
                with error:
                    if _code_in(error.read(4096)) == _NO_SUCH_SCHEMA:
                        return None
                raise OSError(f"it answered {error.code}") from None
            return msgspec.json.decode(reply, type=Schema)
        except OSError as error:
            cause = str(error)
        except HTTPException, ValueError:  # their text may quote the URL
            cause = "its reply is no schema, or is cut short"
        raise OSError(f"cannot get {path} from the schema registry: {cause}")


def _refuse(reason: str, body: bytes) -> bytes:
    raise ValueError(reason)


def _code_in(reply: bytes) -> int | None:
    try:
        return msgspec.json.decode(reply, type=Refusal).error_code
    except ValueError:
        return None
