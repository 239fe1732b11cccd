"""Writes Kafka's record batches, from the protocol's description."""

import struct

from crc32c import crc32c
from kafka import codec

CODECS = [
    bytes,
    codec.gzip_encode,
    codec.snappy_encode,
    codec.lz4_encode,
    codec.zstd_encode,
]
APPEND_TIME, TRANSACTIONAL, CONTROL = 8, 16, 32


def varint(number):
    bits, data = number << 1 ^ number >> 63, b""
    while bits > 0x7F:
        bits, data = bits >> 7, data + bytes([bits & 0x7F | 0x80])
    return data + bytes([bits])


def sized(data):
    return varint(-1) if data is None else varint(len(data)) + data


def record(step, delay, key, value, headers=()):
    pairs = b"".join(sized(name) + sized(content) for name, content in headers)
    fields = varint(delay) + varint(step) + sized(key) + sized(value) + varint(len(headers))
    return sized(b"\0" + fields + pairs)


def batch(first, span, records, time=0, flags=0, producer=-1, epoch=0):
    """`records` are encoded. They may be fewer than `span`, as after compaction."""
    checked = struct.pack(
        ">hiqqqhii", flags, span - 1, time, time + 7, producer, 0, 0, len(records)
    )
    checked += CODECS[flags & 7](b"".join(records))
    return struct.pack(">qiibI", first, len(checked) + 9, epoch, 2, crc32c(checked)) + checked


def marker(commits):
    return record(0, 0, struct.pack(">hh", 0, commits), bytes(6))


def with_checksum(data):
    """One batch with its length and checksum made right again."""
    length, crc = struct.pack(">i", len(data) - 12), struct.pack(">I", crc32c(data[21:]))
    return data[:8] + length + data[12:17] + crc + data[21:]
