"""Samples the input of a run that has no config, and says which columns were chosen and why."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from streamdet.core.batch import InputSchema
from streamdet.core.errors import ConfigError, StreamdetError
from streamdet.sources.columns import has_columns
from streamdet.sources.files.reader import Files, path_text
from streamdet.sources.frames import Frame
from streamdet.sources.infer.profile import first_rows, profile
from streamdet.sources.infer.roles import Roles, find_roles

_ROLES = ("id", "time", "entity", "amount", "currency")
_WITHOUT = {
    "id": "records go by their file and line",
    "time": "records are taken in the order given",
    "entity": "amounts are not compared with their card's history",
}
_MIN_SHORT_ROWS, _MIN_SHORT_SHARE = 3, 0.05  # fewer are taken for damage
_PEEK_BYTES = 1 << 16

log = logging.getLogger(__name__)


class Guess(NamedTuple):
    roles: Roles
    short_rows: bool
    paths: Sequence[str]  # the files that it was made from

    @property
    def columns(self) -> tuple[str, ...]:
        choices = (getattr(self.roles, role) for role in _ROLES)
        return tuple(name for choice in choices if choice for name in choice.columns)

    @property
    def essentials(self) -> tuple[str, str | None]:
        return self.roles.amount.column, self.roles.time and self.roles.time.column


class Guesser(NamedTuple):
    """Holds what the user has said of the input, and a way to read some of its files."""

    read: Callable[
        ..., Files | Frame
    ]  # given paths, a schema, and perhaps the bytes to read at once
    schema: InputSchema  # for every column
    given: Mapping[str, Sequence[str]]
    label: str | None  # a column that must get no role

    def layouts(self, paths: Sequence[str]) -> list[Guess]:
        """The usual one, and one for the files that name their columns in each other way."""
        headers = {path: self._header(path) for path in paths if paths[1:]}
        first = next(filter(None, headers.values()), [])
        alike = [path for path in paths if headers.get(path, first) == first]
        guesses = [self._guess(alike[:1] if first[:1] == ["1"] else alike)]
        for path, header in headers.items():
            is_known = any(_fits(each, header) for each in guesses)
            if not header or (is_known and header[0] != "1"):  # numbers show no change of order
                continue
            name = path_text(path)
            try:
                guess = self._guess([path])
            except StreamdetError as error:
                raise type(error)(f"{name}: {error}") from None
            if is_known and any(guess.essentials == each.essentials for each in guesses):
                continue
            if is_known or bool(guess.roles.time) != bool(guesses[0].roles.time):
                raise ConfigError(f"{name} lacks the other files' time or amount; replay it apart")
            guesses.append(guess)
        log_roles(guesses[0].roles)
        for guess in guesses[1:]:
            log.info("%s has other columns:", path_text(guess.paths[0]))
            log_roles(guess.roles)
        return guesses

    def _guess(self, paths: Sequence[str], *, short_rows: bool = False) -> Guess:
        schema = replace(self.schema, short_rows=short_rows)
        with closing(iter(self.read(paths, schema))) as batches:
            seen, whole = first_rows(batches)
        uneven = sum("the header has" in row.reason for batch in seen for row in batch.rejected)
        if not short_rows and uneven >= max(
            _MIN_SHORT_ROWS, _MIN_SHORT_SHARE * sum(map(len, seen))
        ):
            return self._guess(paths, short_rows=True)
        label = (self.label or "").casefold()
        kept = [c for c in profile(seen) if c.is_label or c.name.casefold() != label]
        return Guess(find_roles(kept, self.given, whole, schema.time_format), short_rows, paths)

    def _header(self, path: str) -> list[str]:
        """The columns of all of a workbook's sheets that have rows, or of a file's first rows."""
        with closing(iter(self.read([path], self.schema, _PEEK_BYTES))) as batches:
            first = next(filter(len, batches), None)
            is_sheet = first and first.origins[-1].path != path_text(path)
            sheets = [first, *(batches if is_sheet else ())] if first else []
        return list(dict.fromkeys(name for batch in sheets for name in batch.others))


def _fits(guess: Guess, header: Sequence[str]) -> bool:
    return has_columns(InputSchema((), (*guess.columns, *guess.roles.filter)), header)


def log_roles(roles: Roles) -> None:
    for role in _ROLES:
        if choice := getattr(roles, role):
            log.info("%-9s %s (%s)", f"{role}:", choice.column, choice.why)
        elif role in _WITHOUT:
            log.info("%-9s none, so %s; --%s names one", f"{role}:", _WITHOUT[role], role)
    for field, values in roles.filter.items():
        log.info("%-9s %s is %s (it is a change feed)", "filter:", field, " or ".join(values))
    if roles.label:
        log.info("%s looks like a label, so it is no feature; see --label", roles.label)
