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
    used = {_identity(path) for path in [*read, *(_secrets_of(config) if config else ())] if path}
    sinks = [sink.path for sink in config.sinks] if config and to_sinks else []
    for path in map(Path, filter(None, [*written, *sinks])):
        if path.exists() and not path.is_file():
            continue
        if _identity(path) in used:
            raise ConfigError(f"{path} is already in use by this run; write to another file")
        if role := _role_of(path.resolve(), config, to_sinks):
            raise ConfigError(f"{path} is {role}; write to another file")
        used.add(_identity(path))


def _identity(path: Path | str) -> object:
    try:
        status = os.fstat(sys.stdin.fileno()) if path == "-" else os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _secrets_of(config: Config) -> list[str | None]:
    ends = (config.source, *config.sinks)
    files = [path for end in ends for path in (end.ca_file, end.cert_file, end.key_file)]
    return [config.state.key_file, *files]


def _role_of(path: Path, config: Config | None, to_sinks: bool) -> str | None:
    if found := _STATE_FILE.fullmatch(str(path)):
        folder = Path(found[1])
        if (folder / "state.db").exists() or (
            config and folder == Path(config.state.dir).resolve()
        ):
            return "part of a state folder"
    if config and path.exists():
        if any(matches_glob(str(path), each) for each in config.source.paths + config.state.prime):
            return "one of the config's inputs"
        if not to_sinks and _has_a_daemons_events(path, config):
            return "where the daemon has written its events"
    return None


def _has_a_daemons_events(path: Path, config: Config) -> bool:
    sinks = [sink for sink in config.sinks if sink.path and Path(sink.path).resolve() == path]
    for folder in state_folders(config):
        if sinks and (folder / "state.db").exists():
            with closing(open_folder(folder, read_only=True)) as database:
                if (cursor := database.load_one("sink", sinks[0].identity)) and cursor["mark"]:
                    return True
    return False
