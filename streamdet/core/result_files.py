"""Writes a command's files, so that an earlier one is replaced only by a finished one."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Self

from streamdet.core.errors import StreamdetError


class ResultFile:
    """Holds its contents in a nameless file, which nothing leaves behind."""

    def __init__(self, path: Path) -> None:
        self._path, self._target = path, path.resolve()
        self._draft = self._target.with_name(f".streamdet-{os.urandom(6).hex()}")
        with self._named():
            # A device, a pipe or an inherited descriptor cannot be replaced.
            is_special = path.exists() and not path.is_file()
            self._is_stream = is_special or os.path.abspath(path).startswith(
                ("/dev/std", "/dev/fd")
            )
            if path.exists() and not os.access(path, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            self._file: IO[bytes] = (
                path.open("ab")
                if self._is_stream
                else tempfile.TemporaryFile(dir=self._target.parent)  # noqa: SIM115
            )

    def write(self, data: bytes) -> None:
        with self._named():
            self._file.write(data)

    def flush(self) -> None:
        with self._named():
            self._file.flush()

    def prepare(self) -> None:
        """Do all that can fail for lack of space."""
        self.flush()
        if not self._is_stream:
            with self._named(), self._draft.open("xb") as draft:
                if self._target.exists():
                    shutil.copymode(self._target, self._draft)
                self._file.seek(0)
                shutil.copyfileobj(self._file, draft)
                draft.flush()
                os.fsync(draft.fileno())

    def replace(self) -> None:
        if not self._is_stream:
            with self._named():
                self._draft.replace(self._target)

    def close(self) -> None:
        with suppress(OSError):  # the error that matters has been raised already
            self._file.close()
        with suppress(OSError):
            self._draft.unlink()

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StreamdetError(f"cannot write {self._path}: {error.strerror}") from None


class ResultFiles(dict[Path, ResultFile]):
    """Opens its files at once, and replaces them all if its `with` block ends without an error."""

    def __init__(self, paths: Iterable[Path | None]) -> None:
        with ExitStack() as stack:
            for path in filter(None, paths):
                self[path] = ResultFile(path)
                stack.callback(self[path].close)
            self._closing = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        with self._closing:
            if not error:
                for file in self.values():
                    file.prepare()
                for file in self.values():
                    file.replace()
