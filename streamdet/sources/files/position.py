"""How far a followed file has been read, and whether some file still holds what was read."""

import os
import zlib

from msgspec import Struct

_SAMPLE_BYTES = 1024


class FilePosition(Struct):
    path: str  # where the file was first seen, which names it in events
    inode: int
    offset: int = 0
    line: int = 1  # the next one, or the next row of a whole file
    size: int = 0  # when it was last seen
    has_rows: bool = False  # a header alone does not tell one file from another
    fingerprint: int = 0
    head: int = 0  # a checksum of the first `head_bytes` alone
    header: list[str] = []
    separator: str = ""  # "{" for JSON Lines
    unterminated: int = 0  # the last bytes read, if they were judged without a line break
    gone_at: float = 0  # when the file was found to be missing
    # A whole file cannot be entered in the middle. Its `offset` is its size when it was opened.
    whole: bool = False
    finished: bool = False
    rows_checksum: int | None = None

    @property
    def unread_bytes(self) -> int:
        return self.size if self.whole and not self.finished else max(0, self.size - self.offset)

    @property
    def head_bytes(self) -> int:
        """Enough to reach past the header, which other files share."""
        return min(self.offset, _SAMPLE_BYTES + sum(len(name.encode()) + 3 for name in self.header))

    def note_contents(self, descriptor: int) -> None:
        self.fingerprint = self._fingerprint(descriptor)
        self.head = zlib.crc32(os.pread(descriptor, self.head_bytes, 0))

    def is_continued_by(self, file: str | int, *, head_only: bool = False) -> bool:
        """Whether the file at this path or descriptor holds what was read."""
        try:
            with open(file, "rb", buffering=0, closefd=isinstance(file, str)) as opened:
                if head_only:
                    return zlib.crc32(os.pread(opened.fileno(), self.head_bytes, 0)) == self.head
                return self._fingerprint(opened.fileno()) == self.fingerprint
        except OSError:
            return False

    def _fingerprint(self, descriptor: int) -> int:
        """A checksum of the first bytes, and of the last that were read."""
        size = min(self.offset, _SAMPLE_BYTES)
        return zlib.crc32(
            os.pread(descriptor, size, 0) + os.pread(descriptor, size, self.offset - size)
        )
