"""The files that match some globs at one moment, and where a known file is among them."""

import glob
import os
import re
import stat
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import PurePath
from typing import NamedTuple

from streamdet.sources.files.followed_file import FollowedFile, Identity, identity_of
from streamdet.sources.files.position import FilePosition
from streamdet.sources.files.reader import path_text

QUIET_SECONDS = 5  # a writer may still be at work on a file that it renamed or truncated
_ESCAPED = re.compile(r"\[([*?[])\]")


class Found(NamedTuple):
    path: str
    status: os.stat_result

    @property
    def identity(self) -> Identity:
        return identity_of(self.status)


def fixed_folder(pattern: str) -> str:
    """The folder in which a glob begins to search."""
    folders = PurePath(pattern).parts[:-1]
    fixed = takewhile(lambda part: not {*"*?["} & {*_ESCAPED.sub("", part)}, folders)
    return _ESCAPED.sub(r"\1", str(PurePath(*fixed)))


def folder_problem(folder: str) -> str | None:
    """A glob finds nothing in a folder that is missing or unreadable, and does not say so."""
    try:
        os.scandir(folder).close()
    except OSError as error:
        return f"`paths` looks in {path_text(folder)}, which cannot be read: {error.strerror}"
    return None


def may_become_copy(position: FilePosition, found: Found) -> bool:
    """Whether a file that lacks the bytes that were read may yet prove to have the same rows."""
    if not position.has_rows or position.whole:
        return position.rows_checksum is not None
    size, now = found.status.st_size, time.time()
    if size >= position.offset or (size and abs(now - found.status.st_mtime) >= QUIET_SECONDS):
        return False
    if size < position.head_bytes:  # too short to tell
        return not position.gone_at or now - position.gone_at < QUIET_SECONDS
    return position.is_continued_by(found.path, head_only=True)


class _Index:
    """Some regular files, by identity, inode and path."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.by_identity: dict[Identity, Found] = {}
        self.by_inode: dict[int, list[Found]] = {}
        self.by_path: dict[str, Found] = {}
        for path in paths:
            with suppress(OSError):
                found = Found(path, os.stat(path))
                if stat.S_ISREG(found.status.st_mode) and found.identity not in self.by_identity:
                    self.by_identity[found.identity] = self.by_path[path] = found
                    self.by_inode.setdefault(found.status.st_ino, []).append(found)
        self._sorted: list[str] = []

    def starting_with(self, prefix: str) -> Iterator[Found]:
        self._sorted = self._sorted or sorted(self.by_path)
        for place in range(bisect_left(self._sorted, prefix), len(self._sorted)):
            if not self._sorted[place].startswith(prefix):
                return
            yield self.by_path[self._sorted[place]]


class Listing:
    """Each file is claimed by at most one known file. Each folder is listed at most once."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._matches = _Index(p for each in patterns for p in glob.glob(each, recursive=True))
        self._folders: dict[str, _Index] = {}
        self._by_text: dict[str, Found] = {}
        self._claimed: set[Identity] = set()
        self._missed_rotations: dict[Identity, Found] = {}

    def matches(self, identity: Identity | None) -> bool:
        return identity in self._matches.by_identity

    def claim(self, found: Found) -> None:
        self._claimed.add(found.identity)

    def unclaimed(self) -> list[Found]:
        """The new files, in the order in which their records were written."""
        files = self._matches.by_identity | self._missed_rotations
        new = (found for identity, found in files.items() if identity not in self._claimed)
        return sorted(new, key=lambda found: (found.status.st_mtime_ns, found.path))

    def same_file(self, file: FollowedFile) -> Found | None:
        """The file itself, if it is still within the globs and holds what was read."""
        position = file.position
        found = self._matches.by_identity.get(file.identity) if file.identity else None
        if found and file.has_seen(found.status):
            return found
        if not found and (found := self.at_path(file)) and found.status.st_ino != position.inode:
            return None
        # Unless it is held open, a deleted file's inode may have gone to a new file.
        is_sure = position.has_rows or file.is_open or (found and found.path == file.path)
        return found if found and is_sure and position.is_continued_by(found.path) else None

    def successor(self, file: FollowedFile) -> Found | None:
        """Where to go on with a file that has been replaced, moved or copied."""
        position, in_its_place = file.position, self.at_path(file)
        if in_its_place and position.has_rows and position.is_continued_by(in_its_place.path):
            return in_its_place
        is_done_with = in_its_place and position.finished
        if not is_done_with and (status := file.open_status()) and file.continues():
            if moved := self._beside(file.path).by_identity.get(identity_of(status)):
                self._note_missed_rotations(file, moved)
            return Found(file.path, status)
        for found in self._moves_and_copies(file):
            if found.identity not in self._claimed and position.is_continued_by(found.path):
                if not self.matches(found.identity):
                    self._note_missed_rotations(file, found)
                return found
        return None

    def at_path(self, file: FollowedFile) -> Found | None:
        """The file that now has this one's name, unless it is claimed."""
        found = self._matches.by_path.get(file.path)
        if not found and not file.identity:  # its path is the stored one, as events show it
            self._by_text = self._by_text or {
                path_text(path): each for path, each in self._matches.by_path.items()
            }
            found = self._by_text.get(file.path)
        return found if found and found.identity not in self._claimed else None

    def _moves_and_copies(self, file: FollowedFile) -> Iterator[Found]:
        position, beside = file.position, self._beside(file.path)
        folder, name = os.path.split(file.path)
        stem = os.path.join(folder, name.partition(".")[0])
        for index in (self._matches, beside):
            for found in index.by_inode.get(position.inode, ()):
                is_rotation = found.path.startswith(stem) and not self.matches(found.identity)
                if position.has_rows or is_rotation:
                    yield found
        if position.has_rows and file.path in beside.by_path:  # copied, and then truncated
            yield from beside.starting_with(stem)

    def _note_missed_rotations(self, file: FollowedFile, rotated: Found) -> None:
        """Newer files that are named like `rotated` came and went while nobody was looking."""
        form = re.sub(r"[0-9]+", "0", rotated.path)
        for found in self._beside(file.path).starting_with(file.path):
            is_newer = found.status.st_mtime_ns > rotated.status.st_mtime_ns
            if is_newer and found.path != file.path and re.sub(r"[0-9]+", "0", found.path) == form:
                self._missed_rotations[found.identity] = found

    def _beside(self, path: str) -> _Index:
        folder = os.path.dirname(path)
        if folder not in self._folders:
            everything = os.path.join(glob.escape(folder), "*")
            self._folders[folder] = _Index(glob.glob(everything, include_hidden=True))
        return self._folders[folder]
