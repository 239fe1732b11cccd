"""Decodes Kafka messages into a row each, whether or not they can be read."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamdet.core.arrays import Ints
from streamdet.core.batch import KEY, InputSchema, Origin, Origins, Rejected
from streamdet.sources.column_formats import ColumnFormats
from streamdet.sources.decode import decode, is_filtered_when_blank
from streamdet.sources.json_parser import FieldCheck, JsonParser
from streamdet.sources.json_scan import Spans
from streamdet.sources.kafka.record_batches import Messages, RecordBatches
from streamdet.sources.kafka.registry import Registry
from streamdet.sources.raw import RawRows
from streamdet.sources.spec import SourceConfig

UNTIMED = np.iinfo(np.int64).max


class Decoded(NamedTuple):
    """A row per message of one partition. A rejected one has null fields, and may be UNTIMED."""

    messages: Messages
    records: pa.RecordBatch
    times: Ints
    rejected: list[Rejected]  # by offset


class Decoder:
    """Owns the parsers and the numbers of the origins."""

    def __init__(self, source: SourceConfig, schema: InputSchema) -> None:
        self._topic, self._schema, self.origins = str(source.topic), schema, Origins()
        self._to_json = Registry(source).to_json if source.schema_registry else None
        self._parser, self.field_check = JsonParser(schema), FieldCheck(schema)
        in_keys = [name for name in schema.names if name.startswith(f"{KEY}.")]
        self._key_parser = JsonParser(InputSchema((), tuple(n[len(KEY) + 1 :] for n in in_keys)))
        self._reads_keys = bool(in_keys) or KEY in schema.names or schema.with_key
        # So that no live message waits for a kernel to load.
        RecordBatches(b"", (), 0).unpack(0)
        JsonParser(InputSchema(("",))).parse(b"{}", final=True)

    def decode(self, runs: Mapping[int, Messages]) -> dict[int, Decoded]:
        """All partitions' messages are decoded at once, as a call has a cost of its own."""
        values = Spans.join([run.values for run in runs.values()])
        count, reasons = len(values.starts), dict[int, str]()
        is_tombstone = values.starts < 0
        if self._to_json:
            values = _converted(values, self._to_json, reasons)
        rows = self._parser.parse_messages(values, np.arange(count))
        if self._reads_keys:
            rows = self._with_keys(rows, Spans.join([run.keys for run in runs.values()]))
        self.field_check.note(rows)
        batch = decode(rows, self._schema, ColumnFormats.of(self._schema), self.origins, 0)
        records, times = batch.columns, batch.times()
        faults: dict[int, Rejected] = {}
        if len(batch) < count:
            places = np.full(count, -1)
            places[records["position"].to_numpy()] = np.arange(len(batch))
            records = records.take(pa.array(places, mask=places < 0))
            times = None if times is None else np.append(times, UNTIMED)[places]
            faults = {row.position: row for row in batch.rejected}
            tombstone = Rejected(0, 0, "the message is a tombstone")
            if is_tombstone.any():
                tombstone = tombstone._replace(is_filtered=is_filtered_when_blank(self._schema))
            for row in np.flatnonzero(places < 0).tolist():
                if row not in faults:
                    empty = Rejected(0, 0, reasons.get(row, "the message is empty"))
                    faults[row] = tombstone if is_tombstone[row] else empty
        sizes = [len(run.offsets) for run in runs.values()]
        origins = [self.origins.number(Origin(self._topic, "offset", number)) for number in runs]
        origin_of = np.repeat(np.array(origins, np.int32), sizes)
        offsets = np.concatenate([run.offsets for run in runs.values()])
        records = records.set_column(0, "origin", origin_of).set_column(1, "position", offsets)
        rejected: dict[int, list[Rejected]] = {origin: [] for origin in origins}
        for row in sorted(faults):
            origin = int(origin_of[row])
            rejected[origin].append(faults[row]._replace(origin=origin, position=int(offsets[row])))
        decoded, start = {}, 0
        for (number, run), size, origin in zip(runs.items(), sizes, origins, strict=True):
            own_times = run.timestamps if times is None else times[start : start + size]
            decoded[number] = Decoded(run, records.slice(start, size), own_times, rejected[origin])
            start += size
        return decoded

    def _with_keys(self, rows: RawRows, keys: Spans) -> RawRows:
        """With the key as the field `_key`, and the fields of a JSON key as `_key.name`."""
        keys = keys.take(rows.positions)
        if self._to_json:
            keys = _converted(keys, self._unframed, {})
        inner, columns = self._key_parser.parse_valid(keys), {KEY: keys.column()}
        columns |= {f"{KEY}.{name}": column for name, column in inner.items()}
        if KEY not in self._schema.names and not self._schema.with_key:
            del columns[KEY]
        return rows._replace(columns=rows.columns | columns)

    def _unframed(self, key: bytes) -> bytes:
        """A key is often plain text, though the values have a schema."""
        assert self._to_json
        if not key.startswith(b"\0"):
            return key
        text = self._to_json(key)
        return msgspec.json.decode(text).encode() if text.startswith(b'"') else text


def _converted(pieces: Spans, convert: Callable[[bytes], bytes], reasons: dict[int, str]) -> Spans:
    """Those that are absent or cannot be converted become blank; the latter get a reason."""
    converted = [b""] * len(pieces.starts)
    for row, piece in enumerate(pieces.column().to_pylist()):
        try:
            converted[row] = b"" if piece is None else convert(piece)
        except ValueError as fault:
            reasons[row] = str(fault)
    return Spans.of(converted)
