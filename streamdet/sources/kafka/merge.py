"""Decodes Kafka messages, and merges partitions by time without reordering any one of them."""

import zlib
from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from streamdet.core.batch import Batch, InputSchema, Origin, Origins, Rejected
from streamdet.sources.column_formats import ColumnFormats
from streamdet.sources.decode import decode
from streamdet.sources.json_parser import JsonParser
from streamdet.storage.record_log import join_pages

_EARLIEST, _LATEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


def message_checksum(message: Any) -> int:
    """Tells a message from another that a re-created topic puts at its offset."""
    return zlib.crc32(message.value or b"", message.timestamp & 0xFFFFFFFF)


class Merge:
    """Holds messages until no partition with a backlog can have an earlier one."""

    def __init__(
        self, topic: str, schema: InputSchema, to_json: Callable[[bytes], bytes] | None
    ) -> None:
        self._topic, self._schema, self._origins, self._to_json = topic, schema, Origins(), to_json
        self._parser = JsonParser(schema)
        self.clear()

    def clear(self) -> None:
        # One row per message, in the order fetched; a rejected one's fields are null.
        self._records: list[pa.RecordBatch] = []
        self._messages = np.empty(0, object)
        self._reasons = np.empty(0, object)
        self._partitions = self._times = np.empty(0, np.int64)

    def held(self) -> dict[int, int]:
        counts = np.bincount(self._partitions).tolist()
        return {partition: count for partition, count in enumerate(counts) if count}

    def add(self, fetched: dict[int, list[Any]]) -> None:
        messages = [message for run in fetched.values() for message in run]
        count, sizes = len(messages), [len(run) for run in fetched.values()]
        reasons = np.full(count, None, object)
        values = self._values(messages, reasons)
        valid = np.arange(count) if len(values) == count else np.flatnonzero(reasons == None)  # noqa: E711
        rows = self._parser.parse_messages(values, valid)
        batch = decode(rows, self._schema, ColumnFormats.of(self._schema), self._origins, 0)
        records, decoded = batch.columns, batch.columns["position"].to_numpy()
        times = np.full(count, _LATEST)
        if (event_times := batch.times()) is None:
            times[:] = list(map(attrgetter("timestamp"), messages))
        else:
            times[decoded] = event_times
        if len(decoded) < count:
            for row in batch.rejected:
                reasons[row.position] = row.reason
            places = np.full(count, -1)
            places[decoded] = np.arange(len(decoded))
            reasons[(places < 0) & (reasons == None)] = "the message is empty"  # noqa: E711
            records = records.take(pa.array(places, mask=places < 0))
        origins = [
            self._origins.number(Origin(self._topic, "offset", partition)) for partition in fetched
        ]
        offsets = np.fromiter(map(attrgetter("offset"), messages), np.int64, count)
        records = records.set_column(0, "origin", np.repeat(np.array(origins, np.int32), sizes))
        self._records.append(records.set_column(1, "position", offsets))
        self._messages = np.concatenate([self._messages, np.fromiter(messages, object, count)])
        self._reasons = np.concatenate([self._reasons, reasons])
        self._partitions = np.concatenate([self._partitions, np.repeat(list(fetched), sizes)])
        self._times = np.concatenate([self._times, times])

    def take(self, behind: Collection[int]) -> tuple[Batch, list[bytes], list[Any]] | None:
        """The records that are due, the rejected values, and each partition's last message.

        `behind` are the partitions that have more to fetch.
        """
        if not len(self._times) or not set(behind) <= self.held().keys():
            return None
        by_partition = np.argsort(self._partitions, kind="stable")
        runs = np.split(by_partition, np.flatnonzero(np.diff(self._partitions[by_partition])) + 1)
        # A message goes no later than those after it, so one from 2099 holds nothing up.
        keys, limit = np.empty_like(self._times), _LATEST
        for run in runs:
            keys[run] = np.minimum.accumulate(self._times[run[::-1]])[::-1]
            if keys[run[-1]] == _LATEST:  # rejects at the end say nothing of the partition's time
                timed = run[keys[run] < _LATEST]
                keys[run[len(timed) :]] = keys[timed[-1]] if len(timed) else _EARLIEST
            if self._partitions[run[0]] in behind:
                limit = min(limit, keys[run[-1]])
        due = keys <= limit
        order = by_partition[due[by_partition]]
        order = order[np.argsort(keys[order], kind="stable")]
        last = [self._messages[run[due[run]][-1]] for run in runs if due[run[0]]]
        records = join_pages(self._records)
        batch, values = self._split(records, order)
        self._records = [records.filter(~due)]
        self._messages, self._reasons = self._messages[~due], self._reasons[~due]
        self._partitions, self._times = self._partitions[~due], self._times[~due]
        return batch, values, last

    def _split(self, records: pa.RecordBatch, order: Any) -> tuple[Batch, list[bytes]]:
        bad = self._reasons[order].astype(bool)
        origins, offsets = records["origin"].to_numpy(), records["position"].to_numpy()
        rejected = [
            Rejected(int(origins[row]), int(offsets[row]), self._reasons[row], place - earlier)
            for earlier, (place, row) in enumerate(
                zip(np.flatnonzero(bad).tolist(), order[bad], strict=True)
            )
        ]
        values = [message.value or b"" for message in self._messages[order[bad]]]
        return Batch(records.take(order[~bad]), self._origins, rejected), values

    def _values(self, messages: Sequence[Any], reasons: Any) -> list[bytes]:
        """The messages as JSON, less those for which a reason is filled in."""
        values = list(map(attrgetter("value"), messages))
        if self._to_json is None and None not in values:
            return values
        valid = []
        for index, value in enumerate(values):
            try:
                if value is None:
                    raise ValueError("the message is a tombstone")
                valid.append(self._to_json(value) if self._to_json else value)
            except ValueError as fault:
                reasons[index] = str(fault)
        return valid
