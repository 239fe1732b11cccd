"""Follows the files that match some globs, through appends, rotation, truncation and removal."""

import logging
import os
import resource
import time
from collections import OrderedDict, defaultdict, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from streamdet.core.batch import InputSchema
from streamdet.core.errors import StreamdetError
from streamdet.sources.files.followed_file import FollowedFile
from streamdet.sources.files.listing import (
    QUIET_SECONDS,
    Found,
    Listing,
    fixed_folder,
    folder_problem,
    may_become_copy,
)
from streamdet.sources.files.position import FilePosition
from streamdet.sources.files.reader import common_folder, path_text, subfolder
from streamdet.sources.live import LOOK_SECONDS, Health, Polled

_REMEMBER_SECONDS = 7 * 86_400
_REMEMBERED_FILES = 10_000  # that are gone; and as many again as were ever followed at once
_USUAL_LINE_BYTES = 100
_PREFIX = "file:"

log = logging.getLogger(__name__)


class FileSource:
    """Owns the followed files, the positions of those that have gone, and the order of reading."""

    def __init__(
        self,
        patterns: Sequence[str],
        schema: InputSchema,
        encoding: str,
        positions: Mapping[str, Any],
        look_seconds: float = LOOK_SECONDS,
    ) -> None:
        """It looks for changes no more often than every `look_seconds`."""
        self.health, self._look_seconds = Health(), look_seconds
        self._patterns, self._schema, self._encoding = patterns, schema, encoding
        self._folders = list(dict.fromkeys(map(fixed_folder, patterns)))
        self._root = common_folder(self._folders)
        keys = sorted(
            (key for key in positions if key.startswith(_PREFIX)),
            key=lambda key: int(key.removeprefix(_PREFIX)),
        )
        saved = {key: msgspec.convert(positions[key], FilePosition) for key in keys}
        self._serial = int(keys[-1].removeprefix(_PREFIX)) if keys else 0
        self._files = {key: self._follow(each) for key, each in saved.items() if not each.gone_at}
        gone = ((key, each) for key, each in saved.items() if each.gone_at)
        self._gone = OrderedDict(sorted(gone, key=lambda pair: pair[1].gone_at))
        self._max_gone = max(_REMEMBERED_FILES, len(self._gone))
        # An open file can be read to its end wherever it goes. The ones read last are kept open.
        self._open = OrderedDict[str, FollowedFile]()
        self._max_open = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4, 10_000)
        self._changed: dict[str, FilePosition | None] = {}
        self._unread = deque[str]()
        self._listing = Listing([])
        self._next_look = 0.0

    @property
    def is_behind(self) -> bool:
        return bool(self._unread)

    def poll(self, seconds: float) -> Polled | None:
        deadline = time.monotonic() + seconds
        while True:
            if time.monotonic() >= self._next_look:
                self._look()
            while self._unread:
                if polled := self._read(self._unread.popleft()):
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

    def _follow(self, position: FilePosition) -> FollowedFile:
        folder = subfolder(position.path, self._root)
        return FollowedFile(position, folder, self._schema, self._encoding)

    def _look(self) -> None:
        began = time.monotonic()
        self._check_folders()
        listing = self._listing = Listing(self._patterns)
        due, displaced = set[str](), []
        for key, file in self._files.items():
            if found := listing.same_file(file):
                self._go_on(key, found, due)
            else:
                displaced.append(key)
        self.health.lag = 0
        for key in displaced:
            file = self._files[key]
            if found := listing.successor(file):
                self._go_on(key, found, due)
            if found and found.status.st_nlink:  # a deleted file may be open, and yet replaced
                continue
            new = listing.at_path(file)
            if new and may_become_copy(file.position, new):
                if file.position.whole and not found:  # its rows will tell
                    self._go_on(key, new, due)
                else:
                    self._wait_for(new)
            elif not found:
                self._report_gone(key)
            elif new and file.position.has_rows:
                self._report_replaced(file)
        self._add_files(listing.unclaimed(), due)
        self._unread = deque(key for key in self._files if key in due)
        self.health.lag += sum(file.position.unread_bytes for file in self._files.values())
        self._trim_gone()
        # However many files there are, looking takes at most a tenth of the time.
        pause = 10 * (time.monotonic() - began)
        self._next_look = time.monotonic() + min(max(self._look_seconds, pause), pause / 10 + 2)

    def _check_folders(self) -> None:
        for folder in self._folders:
            if problem := folder_problem(folder):
                self._note_problem(folder, problem)
            else:
                self.health.problems.pop(folder, None)

    def _go_on(self, key: str, found: Found, due: set[str]) -> None:
        file = self._files[key]
        self._listing.claim(found)
        if file.is_open and file.identity != found.identity:
            self._open.pop(key).close()
        if file.position.inode != found.status.st_ino:
            self._changed[key] = file.position
        file.move_to(found.path, found.status)
        if not file.has_seen(found.status) or not self._listing.matches(found.identity):
            due.add(key)
            if len(self._open) < self._max_open:
                with suppress(OSError):  # reading it will say why
                    self._hold_open(key)

    def _add_files(self, new: list[Found], due: set[str]) -> None:
        """A file that comes back, as when its folder is mounted late, goes on where it was."""
        if not new:
            return
        earlier = defaultdict[int | str, list[str]](list)
        for key, position in self._gone.items():
            if position.has_rows:
                earlier[position.inode].append(key)
                earlier[position.path].append(key)
        for found in new:
            text = path_text(found.path)
            keys = reversed([*earlier[found.status.st_ino], *earlier[text]])
            gone = {key: self._gone[key] for key in keys if key in self._gone}
            key = next((key for key in gone if gone[key].is_continued_by(found.path)), "")
            last = next((key for key in gone if gone[key].path == text), "")
            if not key and last and may_become_copy(gone[last], found):
                if not gone[last].whole:
                    self._wait_for(found)
                    continue
                key = last
            if key:
                self._changed[key] = position = self._gone.pop(key)
                position.gone_at = 0
            else:
                self._serial += 1
                key, position = f"{_PREFIX}{self._serial}", FilePosition(text, found.status.st_ino)
            self._files[key] = self._follow(position)
            self._go_on(key, found, due)

    def _wait_for(self, found: Found) -> None:
        """Leave a file unread for now, since it may be a longer copy that is still being made."""
        self._listing.claim(found)
        self.health.lag += found.status.st_size

    def _hold_open(self, key: str) -> None:
        self._files[key].open()
        self._open[key] = self._files[key]
        self._open.move_to_end(key)
        if len(self._open) > self._max_open:
            self._open.popitem(last=False)[1].close()

    def _read(self, key: str) -> Polled | None:
        file = self._files[key]
        before = msgspec.structs.replace(file.position)
        try:
            self._hold_open(key)
            last = not self._listing.matches(file.identity) and file.idle_for(QUIET_SECONDS)
            batch, messages = file.read(last)
        except FileNotFoundError:  # it has changed since the last look, and the next will find it
            return None
        except (OSError, StreamdetError) as error:
            cause = str(getattr(error, "strerror", error)).removeprefix(f"{path_text(file.path)}: ")
            self._note_problem(key, f"{path_text(file.path)}: {cause}")
            return None
        self.health.problems.pop(key, None)
        self.health.lag += file.position.unread_bytes - before.unread_bytes
        self.health.restarts += file.take_restarts()
        if file.position == before:
            if last:
                self._forget(key)
            return None
        if file.position.unread_bytes or last:
            self._unread.appendleft(key)
        self._changed[key] = file.position
        return Polled(batch, self._take_changes(), messages)

    def _note_problem(self, key: str, problem: str) -> None:
        if self.health.problems.get(key) != problem:
            log.error("%s", problem)
        self.health.problems[key] = problem

    def _report_replaced(self, file: FollowedFile) -> None:
        log.warning("%s was truncated or replaced; reading it from its start", path_text(file.path))
        self.health.restarts += 1

    def _report_gone(self, key: str) -> None:
        file = self._files[key]
        position, name = file.position, path_text(file.path)
        if position.has_rows and os.path.exists(file.path):
            self._report_replaced(file)
        elif position.offset and not position.unread_bytes:
            log.warning("%s is gone; any lines after %d are missed", name, position.line - 1)
        if unread := position.unread_bytes:
            usual = position.offset / (position.line - 1) if position.line > 1 else 0
            lost = max(1, round(unread / (usual or _USUAL_LINE_BYTES)))
            log.error(
                "%s went with %d bytes unread, so about %d records are lost", name, unread, lost
            )
            self.health.lost += lost
        self._forget(key)

    def _forget(self, key: str) -> None:
        file = self._files.pop(key)
        file.close()
        self._open.pop(key, None)
        self.health.problems.pop(key, None)
        file.position.gone_at = time.time()
        self._changed[key] = self._gone[key] = file.position

    def _trim_gone(self) -> None:
        self._max_gone = max(self._max_gone, _REMEMBERED_FILES + len(self._files))
        while self._gone:
            key, oldest = next(iter(self._gone.items()))
            is_recent = time.time() - oldest.gone_at < _REMEMBER_SECONDS
            if is_recent and len(self._gone) <= self._max_gone:
                break
            del self._gone[key]
            self._changed[key] = None

    def _take_changes(self) -> dict[str, Any]:
        changes, self._changed = msgspec.to_builtins(self._changed), {}
        return dict(changes)
