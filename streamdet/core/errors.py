"""Errors whose message is all that a user needs: the cause and the remedy, on one line."""

from collections.abc import Iterable
from difflib import get_close_matches

from streamdet.core.masking import mask_unparsed


class StreamdetError(Exception):
    exit_status = 1


class ConfigError(StreamdetError):
    """The config or the command line is wrong, or does not fit the input."""

    exit_status = 2


def suggest(name: str, known: Iterable[str]) -> str:
    """Name the closest of the `known` names, or list them, to end an error message."""
    names = {option.casefold(): option for option in known}
    if close := get_close_matches(name.casefold(), names, n=1):
        return f"did you mean {names[close[0]]!r}?"
    shown = ", ".join(quote(option) for option in list(names.values())[:12])
    return f"there are {shown}{', ...' * (len(names) > 12)}" if names else "there are none"


def quote(value: object) -> str:
    """Users' text for a message: short, with card numbers masked and controls escaped."""
    data = value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")
    text = mask_unparsed(data, 200).decode(errors="replace")
    return repr(text if len(text) <= 40 else text[:40] + "...")
