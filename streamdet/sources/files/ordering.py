"""Puts files' records in time order, in bounded memory.

Records are parsed once into a temporary file. If they turn out to be in order, they are read
straight back; otherwise they are sorted in runs and merged.
"""

import hashlib
import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdet.core.batch import Batch, Origin
from streamdet.core.formats import MIN_CARD_DIGITS

_RUN_ROWS = 1 << 19
_PIECE_ROWS = 1 << 12  # a merge holds about one piece of each run
_BATCH_ROWS = 1 << 16


class _Stored(NamedTuple):
    offset: int
    size: int


class _Spool:
    """Record batches in a file that has no name, so nothing is left behind.

    Text that is long enough to hold a card number is enciphered, under a key that is never stored.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._schema, self._key = pa.schema([]), os.urandom(16)

    def write(self, records: pa.RecordBatch) -> _Stored:
        self._schema = records.schema
        offset, data = self._file.tell(), memoryview(buffer := records.serialize())
        size = len(data)
        self._toggle_cipher(buffer, offset)
        while data:
            data = data[self._file.write(data) :]
        return _Stored(offset, size)

    def read(self, stored: _Stored) -> pa.RecordBatch:
        buffer = pa.allocate_buffer(stored.size)
        self._file.seek(stored.offset)
        self._file.readinto(buffer)
        return self._toggle_cipher(buffer, stored.offset)

    def _toggle_cipher(self, buffer: pa.Buffer, offset: int) -> pa.RecordBatch:
        """Encipher or decipher a serialized batch in place, and return it."""
        records = pa.ipc.read_record_batch(buffer, self._schema)
        for column in records.columns:
            is_text = column.type in (pa.string(), pa.binary())
            if is_text and (pc.max(pc.binary_length(column)).as_py() or 0) >= MIN_CARD_DIGITS:
                text = column.buffers()[2]
                start = text.address - buffer.address
                seed = self._key + (offset + start).to_bytes(8)
                view = np.frombuffer(buffer, np.uint8, text.size, start)
                view ^= np.frombuffer(hashlib.shake_128(seed).digest(text.size), np.uint8)
        return records

    def close(self) -> None:
        self._file.close()


class TimeOrder:
    """A stable sort by time, after reversing each file whose times fall more than they rise."""

    def __init__(self) -> None:
        self.count = 0
        self._spool = _Spool()
        self._stored: list[_Stored] = []
        self._origins: Sequence[Origin] = ()
        self._in_order = True
        self._falls_over_rises: Counter[int] = Counter()
        self._last = (-1, np.iinfo(np.int64).min)  # origin and time

    def add(self, batch: Batch) -> None:
        """Take a batch, whose records all come from one file."""
        times = batch.times()
        if times is None or not len(times):
            return
        origin, (last_origin, last_time) = batch.columns["origin"][0].as_py(), self._last
        steps = np.diff(times, prepend=last_time if origin == last_origin else times[0])
        falls = np.count_nonzero(steps < 0)
        self._falls_over_rises[origin] += int(falls - np.count_nonzero(steps > 0))
        self._in_order &= not falls and bool(times[0] >= last_time)
        self._last, self._origins = (origin, times[-1]), batch.origins
        self._stored.append(self._spool.write(batch.columns))
        self.count += len(times)

    def __iter__(self) -> Iterator[Batch]:
        parts = map(self._spool.read, self._stored) if self._in_order else self._merge()
        return (Batch(records, self._origins) for records in parts)

    def close(self) -> None:
        self._spool.close()

    def _merge(self) -> Iterator[pa.RecordBatch]:
        """Read the runs' pieces by their first key; all before the next piece's is in order."""
        parsed, self._spool = self._spool, _Spool()
        try:
            pieces = sorted(self._write_runs(parsed), reverse=True)
        finally:
            parsed.close()
        held: list[pa.RecordBatch] = []
        while pieces:
            for _ in range(max(sum(map(len, held)), _BATCH_ROWS) // _PIECE_ROWS):
                if pieces:
                    held.append(self._spool.read(pieces.pop()[2]))
            records = _sort(held)
            ready = len(records)
            if pieces:
                time, rank, _ = pieces[-1]
                times, ranks = records["time"].to_numpy(), records["rank"].to_numpy()
                ready = int(np.count_nonzero((times < time) | (times == time) & (ranks < rank)))
            held = [records[ready:]]
            for start in range(0, ready, _BATCH_ROWS):
                yield records[start : min(start + _BATCH_ROWS, ready)].drop_columns("rank")

    def _write_runs(self, parsed: _Spool) -> Iterator[tuple[int, int, _Stored]]:
        run: list[pa.RecordBatch] = []
        for stored in self._stored:
            records = parsed.read(stored)
            origin, positions = records["origin"][0].as_py(), records["position"].to_numpy()
            direction = -1 if self._falls_over_rises[origin] > 0 else 1
            run.append(
                records.append_column("rank", pa.array((origin << 42) + direction * positions))
            )
            if sum(map(len, run)) >= _RUN_ROWS or stored is self._stored[-1]:
                records, run = _sort(run), []
                for start in range(0, len(records), _PIECE_ROWS):
                    piece = records[start : start + _PIECE_ROWS]
                    yield (
                        piece["time"][0].as_py(),
                        piece["rank"][0].as_py(),
                        self._spool.write(piece),
                    )


def _sort(parts: list[pa.RecordBatch]) -> pa.RecordBatch:
    records = pa.concat_batches(parts)
    return records.take(np.lexsort((records["rank"].to_numpy(), records["time"].to_numpy())))
