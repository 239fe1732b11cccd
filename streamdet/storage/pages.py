"""Pages: Arrow IPC files that are written once, and checked against a CRC-32 when read."""

import os
import zlib
from pathlib import Path

import pyarrow as pa

from streamdet.core.errors import StreamdetError


class DamagedState(StreamdetError):
    def __init__(self, what: object) -> None:
        super().__init__(
            f"{what} is damaged or missing; restore the state folder from a backup, or run "
            "`streamdet relearn` to carry on from the records that are intact"
        )


def encode_page(records: pa.RecordBatch) -> tuple[pa.Buffer, int]:
    """The page's bytes and their checksum."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, records.schema) as writer:
        writer.write_batch(records)
    data = sink.getvalue()
    return data, zlib.crc32(data)


def decode_page(data: bytes, checksum: int, name: object) -> pa.RecordBatch:
    if zlib.crc32(data) != checksum:
        raise DamagedState(name)
    return pa.ipc.open_file(pa.py_buffer(data)).get_batch(0)


def write_page(path: Path, records: pa.RecordBatch) -> int:
    """Returns the checksum, once the page would survive a power cut."""
    data, checksum = encode_page(records)
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    sync_folder(path.parent)
    return checksum


def read_page(path: Path, checksum: int) -> pa.RecordBatch:
    try:
        return decode_page(path.read_bytes(), checksum, path)
    except FileNotFoundError:
        raise DamagedState(path) from None


def map_page(path: Path) -> pa.RecordBatch:
    """A page whose checksum is known to hold. Only what is used of it is read."""
    try:
        with pa.memory_map(str(path)) as file:
            return pa.ipc.open_file(file).get_batch(0)
    except FileNotFoundError:
        raise DamagedState(path) from None


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
