"""A view of the alerts as an address spells it, for the page and the API alike."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlencode

from streamdet.core.errors import ConfigError, quote, suggest
from streamdet.detectors.registry import detector_names
from streamdet.sources.spec import parse_time
from streamdet.state.alert_queue import STATES
from streamdet.state.alert_search import EARLIEST, LATEST, Place, Search

BLANK_GROUP = "(blank)"
FILTERS = ("entity", "record_id", "group", "detector", "from", "until", "state", "sort")
_MAX_TEXT = 2000


class Cursor(NamedTuple):
    """The place of the last alert that was given, and the number of its state folder."""

    place: Place
    folder: int

    def __str__(self) -> str:
        return "_".join(map(repr, [*self.place, self.folder])).replace("+", "")


class Query:
    """It raises ConfigError for a value that it cannot understand."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self.filters = {
            name: given[name].strip() for name in FILTERS if given.get(name, "").strip()
        }
        if any(len(value) > _MAX_TEXT for value in self.filters.values()):
            raise ConfigError(f"a filter can have at most {_MAX_TEXT:,} characters")
        group = self["group"]
        self.search = Search(
            group="" if group == BLANK_GROUP else group or None,
            detector=self._choice("detector", detector_names()),
            state=self._choice("state", STATES),
            start=parse_time("from", self["from"]) if self["from"] else EARLIEST,
            end=parse_time("until", self["until"]) if self["until"] else LATEST,
            by_score=self._choice("sort", ["time", "score"]) == "score",
        )
        self.cursor = self._cursor(given["cursor"]) if given.get("cursor") else None

    def __getitem__(self, name: str) -> str:
        return self.filters.get(name, "")

    def link(self, page: str = "./", **changes: Any) -> str:
        """The address of a page with these filters. A change to None leaves one out."""
        kept = {name: value for name, value in (self.filters | changes).items() if value}
        return f"{page}?{urlencode(kept)}" if kept else page

    def _choice(self, name: str, choices: Iterable[str]) -> str | None:
        if (value := self[name].lower()) and value not in choices:
            raise ConfigError(f"{name} cannot be {quote(value)}; {suggest(value, choices)}")
        return value or None

    def _cursor(self, text: str) -> Cursor:
        parts, has_score = text.split("_"), self.search.by_score
        try:
            score, whole = list(map(float, parts[:has_score])), list(map(int, parts[has_score:]))
            fits = all(map(math.isfinite, score)) and all(-(2**63) <= n < 2**63 for n in whole)
        except ValueError:
            fits = False
        if not fits or len(parts) != len(self.search.order) + 1:
            raise ConfigError("the cursor is not one that this order has given")
        return Cursor((*score, *whole[:-1]), whole[-1])


def opaque(*keys: int) -> str:
    """What stands in an address for an entity or an id, since its text may be a card number."""
    return "k" + ".".join(f"{key % 2**64:016x}" for key in keys)


def keys_in(text: str) -> list[int]:
    """The keys that an opaque text stands for, or none for any other text."""
    if not re.fullmatch(r"k[0-9a-f]{16}(\.[0-9a-f]{16})*", text):
        return []
    return [int.from_bytes(bytes.fromhex(each), signed=True) for each in text[1:].split(".")]
