"""Finds a table's id, time, entity, amount and currency, from its columns' names and values."""

from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from streamdet.core.batch import KEY
from streamdet.core.errors import ConfigError, StreamdetError, quote
from streamdet.sources.files.csv_header import column_index
from streamdet.sources.infer import vocabulary as words
from streamdet.sources.infer.change_feed import find_change_feed, refuse_encoded_amounts
from streamdet.sources.infer.model_inputs import ModelInputs, find_model_inputs
from streamdet.sources.infer.profile import Column

_MAX_KEPT = 2
_MAX_CURRENCIES = 200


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
    model: ModelInputs | None  # None without a time
    filter: Mapping[str, Sequence[str]] = frozendict()  # that picks a change feed's new rows


# A column's fitness for a role, of which 0 or less is none, and the reason.
Fit = tuple[float, str]
_UNFIT: Fit = (0, "")


def find_roles(columns: Sequence[Column], given: Mapping[str, str | None], whole: bool) -> Roles:
    """`given` names columns for some roles, or "" for none. `whole` says if all rows were seen."""
    if not [column for column in columns if column.name != KEY]:
        raise StreamdetError("there are no rows to find the columns from")
    key = next((column for column in columns if column.name == KEY), None)
    columns = [column for column in columns if column is not key]
    if feed := find_change_feed(columns):
        columns = feed.columns
    refuse_encoded_amounts(columns if (feed or key) and not given.get("amount") else ())
    if garbled := next((column for column in columns if column.is_garbled), None):
        raise StreamdetError(
            f"the text in {quote(garbled.name)} is not UTF-8; name its encoding, as in "
            "--encoding cp1252 for Western European Windows"
        )
    names = [column.name for column in (*columns, *filter(None, [key]))]
    chosen: dict[str, Choice | None] = {
        role: Choice(names[column_index(name, names)], f"--{role} names it") if name else None
        for role, name in given.items()
        if name is not None
    }
    label = next((column.name for column in columns if column.is_label), None)
    taken = {choice.column for choice in chosen.values() if choice}
    free = [column for column in columns if column.name not in taken and not column.is_label]

    def choose(role: str, fit: Callable[[Column], Fit]) -> Choice | None:
        if role not in chosen:
            fits = [(*fit(column), column) for column in free if len(column.values)]
            score, why, best = max(fits, key=lambda each: each[0], default=(0, "", None))
            chosen[role] = Choice(best.name, why) if best and score > 0 else None
            free[:] = [column for column in free if column is not best or score <= 0]
        return chosen[role]

    time, amount = choose("time", _time_fit), choose("amount", _amount_fit)
    entity, record_id = choose("entity", _entity_fit), choose("id", _id_fit)
    if key and not entity and given.get("entity") is None and _is_an_entity(key, columns):
        entity = Choice(KEY, f"the messages' keys; {key.distinct:,} in {len(key.values):,} rows")
    amount = amount or _only_number(free, columns)
    amount_words = columns[names.index(amount.column)].words
    currency = choose("currency", lambda column: _currency_fit(column, amount_words, whole))
    keep = sorted(
        (c for c in free if c.name != amount.column),
        key=lambda column: -words.weight(column.words, words.KEPT),
    )[:_MAX_KEPT]
    kept = [column.name for column in keep if words.weight(column.words, words.KEPT) > 0]
    spare = [column for column in free if column.name != amount.column]
    model = find_model_inputs(spare, columns[names.index(time.column)], whole) if time else None
    picks = {feed.field: feed.values} if feed else {}
    return Roles(amount, time, entity, record_id, currency, kept, label, model, picks)


def _time_fit(column: Column) -> Fit:
    named = words.weight(column.words, words.TIME) + 2 * bool(words.TRANSACTION & {*column.words})
    if column.is_dates and (named > 0 or column.numbers is None):
        timed = column.mostly(r"\d:\d\d") and not column.mostly(r"00:00(:00)?Z?$")
        why = "its values are times" if timed else "its values are dates"
        fit = 10 + named + timed - 5 * (column.distinct == 1)
        return fit * column.filled if named > -5 else 0, why
    if column.numbers is not None and column.distinct > 1:
        # Small numbers under such a name are hours or days, unless the name is just that.
        plain = words.weight(column.words, words.CLOCK) > 0 and column.numbers.max() > 3600
        if plain or np.median(column.numbers) > 1e8:
            return words.weight(
                column.words, words.TIME
            ), "its name suggests it, and it counts time"
    return _UNFIT


def _amount_fit(column: Column) -> Fit:
    if column.numbers is None or not column.numbers.any():
        return _UNFIT
    # "Amount excl. VAT" is no tax.
    own = list(takewhile(lambda word: word not in words.WITH_OR_WITHOUT, column.words))
    named, signed = words.weight(own, words.AMOUNT), column.mostly(r"\p{Sc}")
    why = "its name suggests it" if named > 0 else "its values have a currency sign"
    why += ", and it holds numbers"
    if column.filled < 0.99:
        why += f"; the {1 - column.filled:.0%} of rows where it is blank will be rejected"
    used = column.filled * float(np.mean(column.numbers != 0))
    return (named + 2 * signed) * (1 + used) * (1 if column.distinct > 2 else 0.5), why


def _only_number(free: Sequence[Column], columns: Sequence[Column]) -> Choice:
    numeric = [column for column in columns if column.numbers is not None]
    plausible = [
        column
        for column in numeric
        if column in free
        and words.weight(column.words, words.AMOUNT) >= 0 >= words.weight(column.words, words.KEPT)
    ]
    # Whole numbers may be ids or codes, unless there is nothing else at all.
    fractional = [c for c in plausible if c.numbers is not None and (c.numbers % 1).any()]
    if len(only := plausible if len(columns) == 1 else fractional) == 1:
        return Choice(only[0].name, "no other column holds such numbers")
    listed = ", ".join(quote(column.name) for column in (numeric or columns)[:12])
    raise ConfigError(f"no column is plainly the amount; name it with --amount, such as {listed}")


def _entity_fit(column: Column) -> Fit:
    if column.distinct < 2 or column.is_dates or column.mostly(r"^\W*\d+[.,]\d*[1-9]\d*$|\p{Sc}"):
        return _UNFIT
    named, why = words.weight(column.words, words.ENTITY), "its name suggests it"
    if named == 0 and column.card_share > 0.8 and column.mostly(r"^(?:\d\W{0,3}){12,20}$"):
        named, why = 4, "it holds card numbers"
    # A history needs both a fair number of entities, and some that come again.
    useful = (1 if column.uniqueness < 0.95 else 0.4) * (1 if column.distinct > 4 else 0.4)
    fit = (named + min(column.distinct, 1000) / 2000) * useful * column.filled
    return (
        fit if named > 0 else 0,
        f"{why}; {column.distinct:,} values in {len(column.values):,} rows",
    )


def _is_an_entity(key: Column, columns: Sequence[Column]) -> bool:
    """Keys repeat, and are neither objects nor a copy of a field whose name says otherwise."""
    is_copy = any(column.texts.equals(key.texts) for column in columns)
    repeats = key.filled > 0.9 and key.distinct > 4 and key.uniqueness < 0.95
    return repeats and not (is_copy or key.is_garbled or key.mostly(r"^\{"))


def _id_fit(column: Column) -> Fit:
    named = words.weight(column.words, words.ID)
    # Anything but a plain id, such as a terminal's, gives itself away by its repeats.
    plain = all(word in words.ID or word in words.TRANSACTION for word in column.words)
    if named <= 0 or column.filled < 0.9 or column.uniqueness < (0.3 if plain else 0.99):
        return _UNFIT
    if column.card_share > 0.5:
        return _UNFIT
    why = f"its name suggests it, and {column.uniqueness:.0%} of its values differ"
    return named + 2 * plain + column.uniqueness, why


def _currency_fit(column: Column, amount_words: Sequence[str], whole: bool) -> Fit:
    named, coded = words.weight(column.words, words.CURRENCY), column.mostly(words.CURRENCY_CODE)
    if column.distinct > _MAX_CURRENCIES or column.mostly(r"\d[.,]\d*[1-9]"):
        return _UNFIT
    # It must be this amount's: one that was billed is not in the currency that was paid.
    paid, billed = (
        [bool(side & {*name}) for name in (amount_words, column.words)]
        for side in (words.PAID, words.BILLED)
    )
    of_other = paid == [False, True] or billed == [False, True]
    of_other |= billed == [True, False] and bool(words.TRANSACTION & {*column.words})
    if of_other or (whole and column.distinct < 2):
        return _UNFIT
    some = ", ".join(map(quote, column.values.unique()[:3].to_pylist()))
    if coded:  # as in amount.currency, beside amount.value
        named = max(named, 0) + 2 + 4 * bool({*amount_words[:-1]} & {*column.words[:-1]})
    return named, f"it holds {some}, so each currency gets its own window"
