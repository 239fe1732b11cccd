"""Tables of points that are read a page at a time, with every read counted."""

import os
import tempfile
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamdet.core.arrays import Floats, Ints
from streamdet.core.errors import StreamdetError
from streamdet.storage.pages import DamagedState, decode_page, encode_page

_LARGEST_PAGE_BYTES = 1 << 20
_PAGES_PER_BUDGET = 64


def page_rows_for(memory: int, dimensions: int) -> int:
    return max(1, min(memory // _PAGES_PER_BUDGET, _LARGEST_PAGE_BYTES) // (8 * dimensions))


class _Stored(NamedTuple):
    offset: int
    size: int
    checksum: int


class PageFile:
    """Pages in a file that has no name, so that nothing is left behind however the process ends."""

    def __init__(self, folder: str | None = None) -> None:
        self._folder = folder or tempfile.gettempdir()
        self._file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
        self._stored: list[_Stored] = []
        self._size = 0

    def append(self, records: pa.RecordBatch) -> int:
        """Returns the page's number."""
        data, checksum = encode_page(records)
        self._stored.append(_Stored(self._size, len(data), checksum))
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise StreamdetError(
                f"cannot write temporary pages in {self._folder}: {error.strerror}; "
                "free some space, or set TMPDIR to another folder"
            ) from None
        self._size += len(data)
        return len(self._stored) - 1

    def read(self, page: int) -> pa.RecordBatch:
        offset, size, checksum = self._stored[page]
        try:
            return decode_page(os.pread(self._file.fileno(), size, offset), checksum, page)
        except DamagedState:
            raise StreamdetError(
                f"a temporary page in {self._folder} is damaged; check that disk, or set "
                "TMPDIR to another folder"
            ) from None

    def close(self) -> None:
        self._file.close()


class PagedTable:
    """Points in pages, each of `page_rows` but the last."""

    def __init__(self, dimensions: int, page_rows: int, rows: int = 0) -> None:
        self.dimensions, self.page_rows, self.rows = dimensions, page_rows, rows
        self.on_read: Callable[[int], None] = lambda pages: None
        self.forget_reads()

    @property
    def pages(self) -> int:
        return -(-self.rows // self.page_rows)

    @property
    def passes(self) -> float:
        return int(self.reads.sum()) / max(self.pages, 1)

    def forget_reads(self) -> None:
        self.reads = np.zeros(self.pages, np.int64)

    def read(self, first: int, count: int = 1) -> Floats:
        """The (n, d) points of up to `count` pages."""
        pages = range(first, min(first + count, self.pages))
        self.reads[first : pages.stop] += 1
        self.on_read(len(pages))
        return self._load(pages)

    def sample(self, step: int) -> Floats:
        """Return every `step`-th point, to plan by. It is not counted as a pass."""
        pages = (self._load(range(page, page + 1)) for page in range(self.pages))
        return np.concatenate([page[::step].copy() for page in pages])

    def _load(self, pages: range) -> Floats:
        raise NotImplementedError


class ArrayTable(PagedTable):
    """A table that is in memory already."""

    def __init__(self, points: Floats, page_rows: int) -> None:
        super().__init__(points.shape[1], page_rows, len(points))
        self._points = points

    def _load(self, pages: range) -> Floats:
        return self._points[pages.start * self.page_rows : pages.stop * self.page_rows]


class SpilledTable(PagedTable):
    """A table on disk. `append` its points, and then `seal` it."""

    def __init__(self, dimensions: int, page_rows: int, folder: str | None = None) -> None:
        super().__init__(dimensions, page_rows)
        self.file = PageFile(folder)
        self.transform: Callable[[Floats], object] = lambda points: None  # in place, when read
        self._filling = np.empty((page_rows, dimensions))

    def append(self, points: Floats) -> None:
        while len(points):
            held = self.rows % self.page_rows
            taken, points = np.split(points, [self.page_rows - held])
            self._filling[held : held + len(taken)] = taken
            self.rows += len(taken)
            if self.rows % self.page_rows == 0:
                self._write(self.page_rows)

    def seal(self) -> None:
        if self.rows % self.page_rows:
            self._write(self.rows % self.page_rows)
        self.forget_reads()

    def take(self, rows: Ints) -> Floats:
        """The points of these ascending rows, as they were appended."""
        pages, places = np.divmod(rows, self.page_rows)
        return np.concatenate(
            [self._stored(page)[places[pages == page]] for page in np.unique(pages).tolist()]
        )

    def close(self) -> None:
        self.file.close()

    def _stored(self, page: int) -> Floats:
        points: Floats = self.file.read(page)[0].to_numpy().reshape(-1, self.dimensions)
        return points

    def _write(self, rows: int) -> None:
        self.file.append(pa.record_batch({"coordinates": self._filling[:rows].reshape(-1)}))

    def _load(self, pages: range) -> Floats:
        rows = min(len(pages) * self.page_rows, self.rows - pages.start * self.page_rows)
        points = np.empty((rows, self.dimensions))
        for index, page in enumerate(pages):
            part = points[index * self.page_rows : (index + 1) * self.page_rows]
            part[:] = self._stored(page)
            self.transform(part)
        return points
