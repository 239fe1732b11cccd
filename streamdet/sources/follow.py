"""Follows the files that match some globs, through appends, rotation and truncation.

A file is known by its inode, and by a fingerprint of what was read from it. When the two part ways,
its folder is searched for a file that continues from the same place.
"""

import glob
import logging
import os
import stat
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from streamdet.core.batch import Layout, Origins
from streamdet.core.errors import StreamdetError
from streamdet.sources.files import path_text
from streamdet.sources.followed_file import FollowedFile, Place, continues, fingerprint
from streamdet.sources.live import Health, Polled

_LOOK_SECONDS = 0.02
_ROTATED_QUIET_SECONDS = 5  # a writer may still append to a file that was renamed
_REMEMBER_SECONDS = 7 * 86_400
_PREFIX = "file:"

log = logging.getLogger(__name__)


class FileSource:
    def __init__(
        self,
        patterns: Sequence[str],
        layout: Layout,
        encoding: str,
        origins: Origins,
        positions: Mapping[str, Any],
    ) -> None:
        self.health = Health()
        self._patterns, self._reading = patterns, (layout, encoding, origins)
        self._files: dict[str, FollowedFile] = {}
        self._gone: dict[str, Place] = {}
        saved = [key for key in positions if key.startswith(_PREFIX)]
        for key in sorted(saved, key=lambda key: int(key.removeprefix(_PREFIX))):
            place = msgspec.convert(positions[key], Place)
            if place.gone_at:
                self._gone[key] = place
            else:
                self._files[key] = FollowedFile(place.path, place, *self._reading)
        self._serial = max((int(key.removeprefix(_PREFIX)) for key in saved), default=0)
        self._changed: dict[str, Place | None] = {}
        self._unread: dict[str, int] = {}  # the files with something new, and their sizes
        self._matched: set[int] = set()
        self._next_look = 0.0

    def poll(self, seconds: float) -> Polled | None:
        deadline = time.monotonic() + seconds
        while True:
            if time.monotonic() >= self._next_look:
                self._look()
            for key in list(self._unread):
                if polled := self._read(key):
                    return polled
            if self._changed:
                return Polled(None, self._take_changes())
            if time.monotonic() >= deadline:
                return None
            time.sleep(max(0.001, min(self._next_look, deadline) - time.monotonic()))

    def committed(self) -> None:
        pass

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def _look(self) -> None:
        began = time.monotonic()
        found = _by_inode(
            [path for pattern in self._patterns for path in glob.glob(pattern, recursive=True)]
        )
        self._matched, self._unread = set(found), {}
        for key, file in list(self._files.items()):
            if status := self._find(key, file, found):
                found.pop(status.st_ino, None)
                if (
                    status.st_size,
                    status.st_mtime_ns,
                ) != file.seen or status.st_ino not in self._matched:
                    self._unread[key] = status.st_size
        # Oldest first, which is the order in which their records were written.
        for path, status in sorted(found.values(), key=lambda new: (new[1].st_mtime_ns, new[0])):
            key, place = self._place_for(path, status.st_ino)
            self._files[key] = FollowedFile(path, place, *self._reading)
            self._unread[key] = status.st_size
        self._measure_lag()
        # However many files there are, looking takes at most a tenth of the time.
        self._next_look = time.monotonic() + max(_LOOK_SECONDS, 10 * (time.monotonic() - began))

    def _place_for(self, path: str, inode: int) -> tuple[str, Place]:
        """A file that comes back, as when its folder is mounted late, goes on where it was."""
        for key, place in list(self._gone.items()):
            if time.time() - place.gone_at > _REMEMBER_SECONDS:
                del self._gone[key]
                self._changed[key] = None
            elif (place.inode == inode or place.path == path_text(path)) and continues(path, place):
                place.inode, place.gone_at = inode, 0
                self._changed[key] = self._gone.pop(key)
                return key, place
        self._serial += 1
        return f"{_PREFIX}{self._serial}", Place(path_text(path), inode)

    def _find(
        self, key: str, file: FollowedFile, found: dict[int, tuple[str, os.stat_result]]
    ) -> os.stat_result | None:
        """Where a known file is now. One that is nowhere is set aside."""
        place = file.place
        if place.inode in found:
            path, status = found[place.inode]
            if (status.st_size, status.st_mtime_ns) == file.seen or continues(path, place):
                file.path = path
                return status
        folder, name = os.path.split(file.path)
        beside = _by_inode(glob.glob(os.path.join(glob.escape(folder), "*"), include_hidden=True))
        taken = {other.place.inode for other in self._files.values() if other is not file}
        for inode, (path, status) in (beside | found).items():
            renamed = inode == place.inode
            copied = place.line > 2 and os.path.basename(path).startswith(name.split(".")[0])
            if (renamed or copied) and inode not in taken and continues(path, place):
                file.path, place.inode = path, inode
                return status
        if place.offset and os.path.exists(file.path):
            log.warning("%s was truncated or replaced; reading it from its start", file.path)
            self.health.restarts += 1
        elif place.offset:
            log.info("%s is gone; it was read up to line %d", file.path, place.line - 1)
        self._forget(key)
        return None

    def _read(self, key: str) -> Polled | None:
        file = self._files[key]
        before = msgspec.structs.replace(file.place)
        try:
            with open(file.path, "rb") as opened:
                descriptor = opened.fileno()
                status = os.fstat(descriptor)
                if (
                    status.st_ino != before.inode
                    or fingerprint(descriptor, before) != before.fingerprint
                ):
                    raise FileNotFoundError
                quiet = time.time() - max(status.st_mtime, status.st_ctime) > _ROTATED_QUIET_SECONDS
                last = quiet and before.inode not in self._matched
                try:
                    batch, messages = file.read(descriptor, last)
                except StreamdetError as error:
                    file.place, file.seen = before, (status.st_size, status.st_mtime_ns)
                    raise StreamdetError(str(error).removeprefix(f"{file.path}: ")) from None
        except FileNotFoundError:  # it moved since the last look, and the next will find it
            del self._unread[key]
            return None
        except (OSError, StreamdetError) as error:
            problem = f"{file.path}: {getattr(error, 'strerror', error)}"
            if self.health.problems.get(key) != problem:
                log.error("%s", problem)
            self.health.problems[key] = problem
            del self._unread[key]
            return None
        self.health.problems.pop(key, None)
        if file.place == before:
            del self._unread[key]
            if last:
                self._forget(key)
            return None
        self._changed[key] = file.place
        self._measure_lag()
        return Polled(batch, self._take_changes(), messages)

    def _measure_lag(self) -> None:
        places = ((self._files[key].place, size) for key, size in self._unread.items())
        self.health.lag = sum(
            size if place.whole and not place.finished else max(0, size - place.offset)
            for place, size in places
        )

    def _forget(self, key: str) -> None:
        file = self._files.pop(key)
        file.close()
        self.health.problems.pop(key, None)
        file.place.gone_at = time.time()
        self._changed[key] = self._gone[key] = file.place

    def _take_changes(self) -> dict[str, Any]:
        changes, self._changed = msgspec.to_builtins(self._changed), {}
        return dict(changes)


def _by_inode(paths: Sequence[str]) -> dict[int, tuple[str, os.stat_result]]:
    found: dict[int, tuple[str, os.stat_result]] = {}
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                found.setdefault(status.st_ino, (path, status))
    return found
