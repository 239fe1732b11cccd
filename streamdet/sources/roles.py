"""Finds a table's id, time, entity, amount and currency, from its columns' names and values."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamdet.core.errors import ConfigError, StreamdetError, quote
from streamdet.sources import vocabulary as words
from streamdet.sources.csv_header import column_index
from streamdet.sources.profile import Column

_MOST_KEPT = 2
_MOST_CURRENCIES = 200


class Choice(NamedTuple):
    column: str
    why: str


class Roles(NamedTuple):
    amount: Choice
    time: Choice | None
    entity: Choice | None
    id: Choice | None
    currency: Choice | None
    keep: list[str]
    label: str | None  # only to be suggested


# A column's fitness for a role, of which 0 or less is none, and the reason.
Fit = tuple[float, str]
_UNFIT: Fit = (0, "")


def find_roles(columns: Sequence[Column], given: Mapping[str, str | None], whole: bool) -> Roles:
    """`given` names columns for some roles, or "" for none. `whole` says if all rows were seen."""
    if not columns:
        raise StreamdetError("there are no rows to find the columns from")
    if garbled := next((column for column in columns if column.is_garbled), None):
        raise StreamdetError(
            f"the text in {quote(garbled.name)} is not UTF-8; name its encoding, as in "
            "--encoding cp1252 for Western European Windows"
        )
    names = [column.name for column in columns]
    chosen: dict[str, Choice | None] = {
        role: Choice(names[column_index(name, names)], f"--{role} names it") if name else None
        for role, name in given.items()
        if name is not None
    }
    label = next((column.name for column in columns if _is_label(column)), None)
    taken = {choice.column for choice in chosen.values() if choice}
    free = [column for column in columns if column.name not in taken and not _is_label(column)]

    def choose(role: str, fit: Callable[[Column], Fit]) -> Choice | None:
        if role not in chosen:
            fits = [(*fit(column), column) for column in free if len(column.values)]
            score, why, best = max(fits, key=lambda each: each[0], default=(0, "", None))
            chosen[role] = Choice(best.name, why) if best and score > 0 else None
            free[:] = [column for column in free if column is not best or score <= 0]
        return chosen[role]

    time, amount = choose("time", _time_fit), choose("amount", _amount_fit)
    entity, record_id = choose("entity", _entity_fit), choose("id", _id_fit)
    currency = choose("currency", lambda column: _currency_fit(column, whole))
    keep = sorted(free, key=lambda column: -words.weight(column.words, words.KEPT))[:_MOST_KEPT]
    kept = [column.name for column in keep if words.weight(column.words, words.KEPT) > 0]
    amount = amount or _only_number([column for column in free if column.name not in kept], columns)
    return Roles(amount, time, entity, record_id, currency, kept, label)


def _is_label(column: Column) -> bool:
    return words.weight(column.words, words.LABEL) > 0 and column.distinct <= 10


def _time_fit(column: Column) -> Fit:
    named = words.weight(column.words, words.TIME)
    if column.is_dates and (named > 0 or column.numbers is None):
        timed = column.mostly(r"\d:\d\d") and not column.mostly(r"00:00(:00)?Z?$")
        why = "its values are times" if timed else "its values are dates"
        return (10 + named + 2 * timed) * column.filled if named > -5 else 0, why
    if named > 0 and column.numbers is not None and column.distinct > 1:
        # Small numbers under such a name are hours or days, unless the name is just that.
        plain = words.weight(column.words, words.CLOCK) > 0 and column.numbers.max() > 3600
        if plain or np.median(column.numbers) > 1e8:
            return named, "its name suggests it, and its values count time"
    return _UNFIT


def _amount_fit(column: Column) -> Fit:
    if column.numbers is None or not column.numbers.any():
        return _UNFIT
    named, signed = words.weight(column.words, words.AMOUNT), column.mostly(r"\p{Sc}")
    why = "its name suggests it" if named > 0 else "its values have a currency sign"
    return (named + 2 * signed) * (1 + column.filled), f"{why}, and it holds numbers"


def _only_number(free: Sequence[Column], columns: Sequence[Column]) -> Choice:
    numeric = [column for column in columns if column.numbers is not None]
    plausible = [
        column
        for column in numeric
        if column in free and words.weight(column.words, words.AMOUNT) >= 0
    ]
    # Whole numbers may be ids or codes, unless there is nothing else at all.
    fractional = [c for c in plausible if c.numbers is not None and (c.numbers % 1).any()]
    if len(only := plausible if len(columns) == 1 else fractional) == 1:
        return Choice(only[0].name, "no other column holds such numbers")
    listed = ", ".join(quote(column.name) for column in (numeric or columns)[:12])
    raise ConfigError(f"no column is plainly the amount; name it with --amount, such as {listed}")


def _entity_fit(column: Column) -> Fit:
    if column.distinct < 2 or column.is_dates or column.mostly(r"^-?\d+[.,]\d*[1-9]\d*$"):
        return _UNFIT
    named = words.weight(column.words, words.ENTITY)
    why = f"its name suggests it; {column.distinct:,} values in {len(column.values):,} rows"
    return (named + min(column.distinct, 100) / 200) * column.filled if named > 0 else 0, why


def _id_fit(column: Column) -> Fit:
    named = words.weight(column.words, words.ID)
    # Anything but a plain id, such as a terminal's, gives itself away by its repeats.
    plain = all(word in words.ID or word in words.TRANSACTION for word in column.words)
    if named <= 0 or column.filled < 0.9 or column.uniqueness < (0.3 if plain else 0.99):
        return _UNFIT
    why = f"its name suggests it, and {column.uniqueness:.0%} of its values differ"
    return named + 2 * plain + column.uniqueness, why


def _currency_fit(column: Column, whole: bool) -> Fit:
    named, coded = words.weight(column.words, words.CURRENCY), column.mostly(words.CURRENCY_CODE)
    if column.distinct > _MOST_CURRENCIES or column.mostly(r"\d[.,]\d*[1-9]"):
        return _UNFIT
    if whole and column.distinct < 2:
        return _UNFIT
    some = ", ".join(map(quote, column.values.unique()[:3].to_pylist()))
    return named + 2 * coded, f"it holds {some}, so each currency gets its own window"
