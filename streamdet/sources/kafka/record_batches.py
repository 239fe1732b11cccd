"""Unpacks the record batches that a fetch returns into columns, with no Python run per message."""

import struct
import zlib
from collections.abc import Callable, Iterable, Sequence
from compression import zstd
from functools import partial
from typing import Any, NamedTuple

import lz4.frame
import numpy as np
from crc32c import crc32c
from kafka.codec import snappy_decode
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatch

from streamdet.core.arrays import Bytes, Ints
from streamdet.core.jit import inline, kernel
from streamdet.sources.json_scan import Spans

MAX_BATCH_BYTES = 256 << 20  # once decompressed
_PREFIX = struct.Struct(">qiib")  # offset, length, epoch and format: alike in all formats
_HEADER = struct.Struct(">qiibIhiqqq6xi")
_BEFORE_LENGTH, _BEFORE_CHECKED, _MIN_RECORD_BYTES = 12, 21, 7
_CODEC, _APPEND_TIME, _TRANSACTIONAL, _CONTROL = 7, 8, 16, 32
_SNAPPY = 2
_DECOMPRESSORS: dict[int, Callable[[], Any]] = {
    1: partial(zlib.decompressobj, 31),
    3: lz4.frame.LZ4FrameDecompressor,
    4: zstd.ZstdDecompressor,
}


class Messages(NamedTuple):
    offsets: Ints
    timestamps: Ints
    keys: Spans
    values: Spans

    def between(self, start: int, end: int) -> Messages:
        """Those with offsets from `start` up to `end`."""
        if not len(self.offsets) or (start <= self.offsets[0] and self.offsets[-1] < end):
            return self
        rows = slice(*self.offsets.searchsorted([start, end]))
        return Messages(
            self.offsets[rows], self.timestamps[rows], self.keys.take(rows), self.values.take(rows)
        )

    def checksum(self, row: int) -> int:
        """Tells a message from another that a re-created topic puts at its offset."""
        return zlib.crc32(self.values.piece(row), int(self.timestamps[row]) & 0xFFFFFFFF)


class Unpacked(NamedTuple):
    messages: Messages  # those that are committed, without markers
    end: int  # the offset after the last sound batch, or -1
    epochs: list[tuple[int, int]]  # each leader epoch, and its first offset here
    damage: str | None  # of the batch after that


class _Batch(NamedTuple):
    first: int  # offset
    span: int  # of its offsets
    time: int
    has_own_times: bool
    size: int  # in messages
    epoch: int
    body: bytes | memoryview


class RecordBatches:
    """Owns what is left of one partition's share of a fetch. Its last batch may be cut short."""

    def __init__(self, data: bytes, aborted: Iterable[tuple[int, int]], log_end: int) -> None:
        """`aborted` has the first offset and the producer of each aborted transaction."""
        self._data, self._at, self._log_end, self._end = memoryview(data), 0, log_end, 0
        self._to_abort, self._aborting = sorted(aborted, reverse=True), set[int]()

    def __bool__(self) -> bool:
        left = len(self._data) - self._at
        return (
            left >= _PREFIX.size
            and left >= _BEFORE_LENGTH + _PREFIX.unpack_from(self._data, self._at)[1]
        )

    def unpack(self, enough_bytes: int) -> Unpacked:
        """The next batches, until they have this many bytes. Damage ends all that are left."""
        batches, size, damage = list[_Batch](), 0, None
        while size < enough_bytes and self and not damage:
            try:
                batches.append(self._next())
                size += _HEADER.size + len(batches[-1].body)
            except Exception as error:  # each codec has its own kinds
                damage = str(error) if type(error) is _Damage else "it cannot be unpacked"
        messages, sound = _messages_in(batches)
        if sound < len(batches):
            batches, damage = batches[:sound], "its records are malformed"
        if damage:
            self._at = len(self._data)
        epochs = {batch.epoch: batch.first for batch in reversed(batches)}
        end = batches[-1].first + batches[-1].span if batches else -1
        return Unpacked(messages, end, sorted(epochs.items(), key=lambda each: each[1]), damage)

    def _next(self) -> _Batch:
        _, length, _, version = _PREFIX.unpack_from(self._data, self._at)
        data = self._data[self._at : self._at + _BEFORE_LENGTH + max(length, 0)]
        self._at += len(data)
        if version in (0, 1):
            data = _upgraded(data, version)
        first, _, epoch, version, crc, flags, last, time, latest, producer, size = (
            _HEADER.unpack_from(data)
        )
        if version != 2 or crc != crc32c(data[_BEFORE_CHECKED:], gil_release_mode=0):
            raise _Damage("its checksum is wrong")
        if not self._end <= first <= first + last < self._log_end:  # `first` has no checksum
            raise _Damage("its offsets are out of order")
        self._end = first + last + 1
        while self._to_abort and self._to_abort[-1][0] < self._end:
            self._aborting.add(self._to_abort.pop()[1])
        is_aborted = flags & _TRANSACTIONAL and producer in self._aborting
        if is_aborted and flags & _CONTROL:
            marker = next(iter(DefaultRecordBatch(data)), None)  # the log cleaner may leave none
            if marker and marker.abort:
                self._aborting.remove(producer)
        if is_aborted or flags & _CONTROL or not size:
            return _Batch(first, last + 1, 0, False, 0, epoch, b"")
        body = _decompressed(flags & _CODEC, data[_HEADER.size :])
        if not 0 < size * _MIN_RECORD_BYTES <= len(body):
            raise _Damage("its count of records is wrong")
        if flags & _APPEND_TIME:
            return _Batch(first, last + 1, latest, False, size, epoch, body)
        return _Batch(first, last + 1, time, True, size, epoch, body)


class _Damage(Exception):
    pass


def _decompressed(codec: int, data: memoryview) -> bytes | memoryview:
    if not codec:
        return data
    if codec == _SNAPPY:  # it cannot grow its input more than some twentyfold
        return bytes(snappy_decode(bytes(data)))
    frames, room = [], MAX_BATCH_BYTES
    while data:
        decompressor = _DECOMPRESSORS[codec]()
        frames.append(decompressor.decompress(data, room + 1))
        if (room := room - len(frames[-1])) < 0:
            raise _Damage(f"it unpacks to more than the limit of {MAX_BATCH_BYTES >> 20} MB")
        if not decompressor.eof:
            raise _Damage("it is cut short")
        data = decompressor.unused_data
    return b"".join(frames)


def _upgraded(data: memoryview, version: int) -> memoryview:
    """A batch from before Kafka 0.11, in today's format."""
    if not (batch := LegacyRecordBatch(data, version)).validate_crc():
        raise _Damage("its checksum is wrong")
    records, builder = list(batch), DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, MAX_BATCH_BYTES)
    for each in records:
        time = -1 if each.timestamp is None else each.timestamp
        if not builder.append(each.offset - records[0].offset, time, each.key, each.value, []):
            raise _Damage("it is too large")
    upgraded = builder.build()
    _PREFIX.pack_into(upgraded, 0, records[0].offset, len(upgraded) - _BEFORE_LENGTH, -1, 2)
    return memoryview(upgraded)


def _messages_in(batches: Sequence[_Batch]) -> tuple[Messages, int]:
    """The messages of the first batches that are sound, and how many batches those are."""
    data = np.frombuffer(b"".join([batch.body for batch in batches]), np.uint8)
    table = np.array([(*each[:5], len(each.body)) for each in batches], np.int64).reshape(-1, 6)
    columns = np.empty((6, sum(each.size for each in batches)), np.int64)
    sound = _walk(data, table, columns)
    offsets, timestamps, *bounds = columns[:, : sum(each.size for each in batches[:sound])]
    return Messages(offsets, timestamps, Spans(data, *bounds[:2]), Spans(data, *bounds[2:])), sound


@inline
def _varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """A zigzag number and the place after it, which is past `end` if the number is not whole."""
    bits = 0
    for place in range(min(10, end - at)):
        byte = data[at + place]
        bits |= (byte & 0x7F) << 7 * place
        if byte < (0x80 if place < 9 else 2):  # the last has room for one bit
            return (bits >> 1 & 0x7FFFFFFFFFFFFFFF) ^ -(bits & 1), at + place + 1
    return 0, end + 1


@inline
def _field(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """Where a field's bytes start and end, or -1 twice if it is null, and the place after it."""
    size, at = _varint(data, at, end)
    if size < -1 or size > end - at:
        return -1, -1, end + 1
    return (-1, -1, at) if size < 0 else (at, at + size, at + size)


@kernel
def _walk(data: Bytes, batches: Ints, columns: Ints) -> int:
    """Fill in a column per message. Return how many batches come before a malformed one."""
    at = row = 0
    for number in range(len(batches)):
        batch, previous = batches[number], -1
        batch_end = at + batch[5]
        for _ in range(batch[4]):
            size, at = _varint(data, at, batch_end)
            if not 0 < size <= batch_end - at or data[at] >= 0x80:  # its unused attributes
                return number
            end = at + size
            delay, at = _varint(data, at + 1, end)
            step, at = _varint(data, at, end)
            columns[0, row], columns[1, row] = batch[0] + step, batch[2] + delay * batch[3]
            columns[2, row], columns[3, row], at = _field(data, at, end)
            columns[4, row], columns[5, row], at = _field(data, at, end)
            headers, at = _varint(data, at, end)
            while headers > 0 and at < end:
                name, _, at = _field(data, at, end)
                at = _field(data, at, end)[2] if name >= 0 else end + 1
                headers -= 1
            if headers or at != end or not previous < step < batch[1]:
                return number
            previous, row = step, row + 1
        if at != batch_end:
            return number
    return len(batches)
