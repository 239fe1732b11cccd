"""The one check that no command writes over an input, a key or a daemon's state."""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from streamdet.config.endpoints import matches_glob
from streamdet.config.schema import Config
from streamdet.core.errors import ConfigError
from streamdet.sinks.spec import SinkConfig
from streamdet.state.folders import open_folder, state_folders

_STATE_FILE = re.compile(r"(.*)/(?:key|lock|state\.db(?:-wal|-shm)?|pages/[^/]*)")


def refuse_overwriting(
    written: Iterable[Path | str | None],
    read: Iterable[Path | str | None],
    config: Config | None = None,
    *,
    to_sinks: bool = False,
) -> None:
    """Raise if a file in `written`, or with `to_sinks` a sink's, is needed for something else."""
    inputs = [Path(path) for path in read if path]
    used = {_identity(path) for path in [*inputs, *(_secrets_of(config) if config else ())] if path}
    sinks = [sink.path for sink in config.sinks] if config and to_sinks else []
    for path in map(Path, filter(None, [*written, *sinks])):
        if path.exists() and not path.is_file():
            continue
        if _identity(path) in used:
            raise ConfigError(f"{path} is already in use by this run; write to another file")
        if role := _role_of(path.resolve(), config, inputs, to_sinks):
            raise ConfigError(f"{path} is {role}; write to another file")
        used.add(_identity(path))


def _identity(path: Path | str) -> object:
    try:
        status = os.fstat(sys.stdin.fileno()) if str(path) == "-" else os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _secrets_of(config: Config) -> list[str | None]:
    files = (path for endpoint in (*config.sources, *config.sinks) for path in endpoint.tls_files)
    return [config.state.key_file, *files]


def _role_of(path: Path, config: Config | None, inputs: list[Path], to_sinks: bool) -> str | None:
    if found := _STATE_FILE.fullmatch(str(path)):
        folder = Path(found[1])
        if (folder / "state.db").exists() or (
            config and folder == Path(config.state.dir).resolve()
        ):
            return "part of a state folder"
    if not path.exists():
        return None
    globs = (
        [*(p for each in config.sources for p in each.paths), *config.state.prime] if config else []
    )
    if any(matches_glob(str(path), each) for each in globs):
        return "one of the config's inputs"
    configured = config.sinks if config else ()
    sinks = [sink for sink in configured if sink.path and Path(sink.path).resolve() == path]
    folders = inputs + (state_folders(config) if config and sinks else [])
    if not to_sinks and _has_written(folders, [*sinks, SinkConfig(type="file", path=str(path))]):
        return "where the daemon has written its events"
    return None


def _has_written(folders: list[Path], sinks: list[SinkConfig]) -> bool:
    for folder in folders:
        if (folder / "state.db").exists():
            with closing(open_folder(folder, read_only=True)) as database:
                cursors = database.load("sink")
            if any(cursors.get(sink.identity, {}).get("mark") for sink in sinks):
                return True
    return False
