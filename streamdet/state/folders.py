"""Finds and opens the folders that hold a config's state."""

import re
from pathlib import Path

from streamdet.config.schema import Config
from streamdet.core.errors import ConfigError
from streamdet.state.migrations import MIGRATIONS
lazy from streamdet.storage.database import Database
lazy from streamdet.storage.secret import load_secret


def open_folder(folder: Path, *, read_only: bool = False, upgrade: bool = True) -> Database:
    return Database(folder, MIGRATIONS, read_only, upgrade)


def secret_of(database: Database, config: Config) -> bytes:
    return load_secret(database, Path(config.state.key_file or database.folder / "key"))


def partition_folder(config: Config, partition: int) -> Path:
    return Path(config.state.dir, f"partition-{partition}")


def state_folders(config: Config) -> list[Path]:
    """`state.dir` itself, or those subfolders that exist for the partitions of its shard."""
    root, by_partition = Path(config.state.dir), config.window.scope == "partition"
    names = (re.fullmatch(r"partition-([0-9]+)", path.name) for path in root.glob("partition-*"))
    partitions = sorted(int(name[1]) for name in names if name)
    if (root / "state.db").exists() if by_partition else partitions:
        raise ConfigError(
            f"the state in {root} was made with another window.scope; put that back, or name "
            "another state.dir"
        )
    if not by_partition:
        return [root]
    return [
        partition_folder(config, number) for number in partitions if config.source.reads(number)
    ]
