"""A numbered run of records. The newest lie in the database, and move to a page when one fills."""

from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from streamdet.core.arrays import Ints
from streamdet.storage.database import Database
from streamdet.storage.pages import DamagedState, decode_page, encode_page, read_page, write_page

PAGE_ROWS = 8192
_MIN_BLOB_ROWS, _SHORT_BLOB_ROWS, _MAX_SHORT_BLOBS = 64, 512, 10


class RecordLog:
    """Owns one run of records. Change it only inside a transaction."""

    def __init__(self, database: Database, name: str) -> None:
        self._database, self.name = database, name

    def append(self, first: int, records: pa.RecordBatch) -> None:
        query = "SELECT first, rows FROM tail WHERE log = ? ORDER BY first"
        blobs = self._database.run(query, self.name)
        fills_page = first + len(records) - (blobs[0][0] if blobs else first) >= PAGE_ROWS
        start = first
        if blobs and fills_page:
            start = blobs[0][0]
        elif blobs and blobs[-1][1] < _MIN_BLOB_ROWS:  # a blob costs a few kB however short it is
            start = blobs[-1][0]
        elif len(last := blobs[-_MAX_SHORT_BLOBS:]) == _MAX_SHORT_BLOBS and all(
            rows < _SHORT_BLOB_ROWS for _, rows in last
        ):  # or else the commit that fills the page would have hundreds to read
            start = last[0][0]
        if start < first:
            records = join_pages([*(part for _, part in self.read(start)), records])
            self._database.run("DELETE FROM tail WHERE log = ? AND first >= ?", self.name, start)
        if fills_page:
            self.add_page(start, records)
        else:
            data, checksum = encode_page(records)
            self._database.run(
                "INSERT INTO tail (log, first, rows, checksum, page) VALUES (?, ?, ?, ?, ?)",
                *(self.name, start, len(records), checksum, data),
            )

    def add_page(self, first: int, records: pa.RecordBatch) -> None:
        ((page,),) = self._database.run(
            "INSERT INTO pages (log, first, rows) VALUES (?, ?, ?) RETURNING id",
            *(self.name, first, len(records)),
        )
        (self._database.folder / "pages").mkdir(exist_ok=True)
        checksum = write_page(page_path(self._database, page), records)
        self._database.run("UPDATE pages SET checksum = ? WHERE id = ?", checksum, page)

    def drop_before(self, number: int) -> None:
        """Delete the pages and blobs that hold only earlier records."""
        where = "WHERE log = ?1 AND first < ?2 AND first + rows <= ?2"
        run, values = self._database.run, (self.name, number)
        run(f"DELETE FROM tail {where}", *values)
        for (page,) in run(f"DELETE FROM pages {where} RETURNING id", *values):
            self._database.delete_after_commit(page_path(self._database, page))

    def clear(self) -> None:
        self.drop_before(2**62)

    def is_damaged(self) -> bool:
        try:
            deque(self.read(), 0)
        except DamagedState:
            return True
        return False

    def rename(self, name: str) -> None:
        for table in ("pages", "tail"):
            self._database.run(f"UPDATE {table} SET log = ? WHERE log = ?", name, self.name)
        self.name = name

    def read(
        self, start: int = 0, *, strict: bool = True, holding: Ints | None = None
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Runs of records from number `start` on, each with its first number.

        Unless `strict`, damaged ones are left out.
        Given the numbers `holding`, so are runs that have none of them.
        """
        # One statement, so that a reader beside the daemon sees each record once.
        query = (
            "SELECT first, rows, id, checksum, NULL FROM pages WHERE log = ?1 "
            "AND first + rows > ?2 "
            "UNION ALL SELECT first, rows, id, checksum, page FROM tail WHERE log = ?1 "
            "AND first + rows > ?2 ORDER BY first, id"
        )
        database = self._database
        for first, rows, page, checksum, data in database.run(query, self.name, start):
            if holding is not None and not np.ptp(np.searchsorted(holding, [first, first + rows])):
                continue
            try:
                if data is None:
                    part = read_page(page_path(database, page), checksum)
                else:
                    part = decode_page(data, checksum, database.folder / "state.db")
            except DamagedState:
                expired = data is None and not database.run(
                    "SELECT 1 FROM pages WHERE id = ?", page
                )
                if strict and not expired:
                    raise
            else:
                yield max(first, start), part[max(0, start - first) :]


def join_pages(parts: Iterable[pa.RecordBatch]) -> pa.RecordBatch:
    """The fields that are kept may have changed between them; one that a part lacks is null."""
    first, *others = listed = list(parts)
    if all(each.schema == first.schema for each in others):
        return pa.concat_batches(listed) if others else first
    joined = pa.concat_tables(map(pa.table, listed), promote_options="default")
    return joined.combine_chunks().to_batches()[0]


def clear_logs(database: Database, prefix: str) -> None:
    """Delete the logs whose names begin with `prefix`, which must have no tail."""
    query = "SELECT DISTINCT log FROM pages WHERE log > ?1 AND log < ?1 || char(1114111)"
    for (name,) in database.run(query, prefix):
        RecordLog(database, name).clear()


def page_path(database: Database, page: int) -> Path:
    return database.folder / "pages" / f"{page:012}.arrow"


def remove_stray_pages(database: Database) -> None:
    """Delete the page files that a crash left without a row in the database."""
    known = {page_path(database, page) for (page,) in database.run("SELECT id FROM pages")}
    for path in set(database.folder.glob(f"pages/{'[0-9]' * 12}.arrow")) - known:
        path.unlink()
