"""A numbered run of records. The newest lie in the database, and move to a page when one fills."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from streamdet.storage.database import Database
from streamdet.storage.pages import DamagedState, decode_page, encode_page, read_page, write_page

PAGE_ROWS = 8192


class RecordLog:
    """Changes belong inside one of the database's transactions."""

    def __init__(self, database: Database, name: str) -> None:
        self._database, self.name = database, name
        self._tail: list[pa.RecordBatch] | None = None

    def append(self, first: int, records: pa.RecordBatch) -> None:
        if self._tail is None:
            query = "SELECT coalesce(min(first), ?) FROM tail WHERE log = ?"
            ((start,),) = self._database.run(query, first, self.name)
            self._tail = [part for _, part in self.read(start)]
        held = sum(map(len, self._tail))
        if held + len(records) < PAGE_ROWS:
            data, checksum = encode_page(records)
            self._database.run(
                "INSERT INTO tail (log, first, rows, checksum, page) VALUES (?, ?, ?, ?, ?)",
                *(self.name, first, len(records), checksum, data),
            )
            self._tail.append(records)
            return
        # The fields that are kept may have changed since the oldest of these was written.
        parts = [pa.table(part) for part in [*self._tail, records]]
        joined = pa.concat_tables(parts, promote_options="default").combine_chunks()
        self.add_page(first - held, joined.to_batches()[0])
        self._database.run("DELETE FROM tail WHERE log = ?", self.name)
        self._tail = []

    def add_page(self, first: int, records: pa.RecordBatch) -> None:
        ((page,),) = self._database.run(
            "INSERT INTO pages (log, first, rows) VALUES (?, ?, ?) RETURNING id",
            *(self.name, first, len(records)),
        )
        (self._database.folder / "pages").mkdir(exist_ok=True)
        checksum = write_page(page_path(self._database, page), records)
        self._database.run("UPDATE pages SET checksum = ? WHERE id = ?", checksum, page)

    def drop_before(self, number: int) -> None:
        """Delete the pages that hold only earlier records."""
        statement = "DELETE FROM pages WHERE log = ?1 AND first < ?2 AND first + rows <= ?2"
        for (page,) in self._database.run(f"{statement} RETURNING id", self.name, number):
            self._database.delete_after_commit(page_path(self._database, page))

    def clear(self) -> None:
        self.drop_before(2**62)
        self._database.run("DELETE FROM tail WHERE log = ?", self.name)
        self._tail = []

    def read(self, start: int = 0, *, strict: bool = True) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Runs of records from number `start` on, each with its first number.

        Unless `strict`, damaged ones are left out.
        """
        # One statement, so that a reader beside the daemon sees each record once.
        query = (
            "SELECT first, id, checksum, NULL FROM pages WHERE log = ?1 AND first + rows > ?2 "
            "UNION ALL SELECT first, id, checksum, page FROM tail WHERE log = ?1 "
            "AND first + rows > ?2 ORDER BY first, id"
        )
        database = self._database
        for first, page, checksum, data in database.run(query, self.name, start):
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


def clear_logs(database: Database, prefix: str) -> None:
    """Those that are in pages alone, and whose names begin so."""
    query = "SELECT DISTINCT log FROM pages WHERE log > ?1 AND log < ?1 || char(1114111)"
    for (name,) in database.run(query, prefix):
        RecordLog(database, name).clear()


def page_path(database: Database, page: int) -> Path:
    return database.folder / "pages" / f"{page:012}.arrow"


def remove_stray_pages(database: Database) -> None:
    """A crash leaves these, between writing or deleting a page and its commit."""
    known = {page_path(database, page) for (page,) in database.run("SELECT id FROM pages")}
    for path in set(database.folder.glob(f"pages/{'[0-9]' * 12}.arrow")) - known:
        path.unlink()
