"""What every call from a program shares: its config, its threads, and the wording of its errors."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from streamdet.core.cores import passing_threads
from streamdet.core.errors import StreamdetError

type FilePath = str | os.PathLike[str]
type GivenConfig = FilePath | Mapping[str, Any]

# An option outside quotes, where users' own text is.
_OPTION = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|(?<![\w-])--([a-z][a-z-]*)|(?<= )-(c)\b""")
_KEYWORDS = {"c": "config", "from": "from_"}

# Or warnings would be printed by a program that has not set up logging.
logging.getLogger("streamdet").addHandler(logging.NullHandler())


@contextmanager
def library_call() -> Iterator[None]:
    """Leave no thread behind, and name keywords in errors where the command names options."""
    try:
        with passing_threads():
            yield
    except StreamdetError as error:
        error.args = (_OPTION.sub(_as_keyword, str(error)),)
        raise


def _as_keyword(found: re.Match[str]) -> str:
    name = found[1] or found[2]
    return f"{_KEYWORDS.get(name, name).replace('-', '_')}=" if name else found[0]


def path_or_tables(config: GivenConfig | None) -> tuple[Path | None, dict[str, Any] | None]:
    if isinstance(config, Mapping):
        return None, _as_toml(config)
    return (None if config is None else Path(config)), None


def _as_toml(value: Any) -> Any:
    """A copy with TOML's types, in which None stands for a key that is left out."""
    if isinstance(value, Mapping):
        return {key: _as_toml(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, list | tuple):
        return list(map(_as_toml, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value  # numpy's and pandas' own
