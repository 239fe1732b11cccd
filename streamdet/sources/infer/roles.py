"""Finds a table's id, time, entity, amount and currency, from its columns' names and values."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from streamdet.core.batch import KEY
from streamdet.core.errors import ConfigError, StreamdetError, quote
from streamdet.sources.columns import column_index
from streamdet.sources.infer import vocabulary as words
from streamdet.sources.infer.amounts import find_amount, find_currency
from streamdet.sources.infer.change_feed import find_change_feed, refuse_encoded_amounts
from streamdet.sources.infer.clock import find_time, together
from streamdet.sources.infer.model_inputs import ModelInputs, find_model_inputs
from streamdet.sources.infer.profile import Choice, Column

_MAX_KEPT = 2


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


def find_roles(
    columns: Sequence[Column],
    given: Mapping[str, Sequence[str]],
    whole: bool,
    time_format: str | None = None,
) -> Roles:
    """`given` names the columns of some roles, or none. `whole` says if all rows were seen."""
    if not [column for column in columns if column.name != KEY]:
        raise StreamdetError("there are no rows to find the columns from")
    key = next((column for column in columns if column.name == KEY), None)
    columns = [column for column in columns if column is not key]
    if feed := find_change_feed(columns):
        columns = feed.columns
    refuse_encoded_amounts(() if "amount" in given else columns)
    if garbled := next((column for column in columns if column.is_garbled), None):
        raise StreamdetError(
            f"the text in {quote(garbled.name)} is not UTF-8; name its encoding, as in "
            "--encoding cp1252 for Western European Windows"
        )
    by_name = {column.name: column for column in (*columns, *filter(None, [key]))}
    names = list(by_name)
    chosen: dict[str, Choice | None] = {
        role: Choice(tuple(names[column_index(n, names)] for n in own), "as given") if own else None
        for role, own in given.items()
    }

    def free() -> list[Column]:
        taken = {name for choice in chosen.values() if choice for name in choice.columns}
        return [column for column in columns if column.name not in taken and not column.is_label]

    def choose(role: str, find: Callable[[list[Column]], Choice | None]) -> Choice | None:
        if role not in chosen:
            chosen[role] = find(free())
        return chosen[role]

    time = choose("time", lambda free: find_time(free, time_format))
    if not (amount := choose("amount", lambda free: find_amount(free, len(columns) == 1))):
        numeric = [c for c in free() if c.numbers is not None] or [c for c in columns if c.filled]
        listed = "; ".join(column.sample for column in numeric[:4])
        raise ConfigError(f"no column is plainly the amount; name it with --amount. {listed}")
    entity = choose("entity", lambda free: _fittest(free, _entity_fit))
    record_id = choose("id", lambda free: _fittest(free, _id_fit))
    if key and not entity and "entity" not in given and _is_an_entity(key, columns):
        entity = Choice((KEY,), f"the messages' keys; {key.distinct:,} in {len(key.values):,} rows")
    paid = by_name[amount.columns[0]]
    currency = choose("currency", lambda free: find_currency(free, paid, whole))
    keep = sorted(free(), key=lambda column: -column.weight(words.KEPT))[:_MAX_KEPT]
    kept = [column.name for column in keep if column.weight(words.KEPT) > 0]
    clock = time and together([by_name[name] for name in time.columns])
    model = find_model_inputs(free(), clock, whole, time_format) if clock else None
    label = next((column.name for column in columns if column.is_label), None)
    picks = {feed.field: feed.values} if feed else {}
    return Roles(amount, time, entity, record_id, currency, kept, label, model, picks)


def _fittest(columns: Sequence[Column], fit: Callable[[Column], Fit]) -> Choice | None:
    fits = [(*fit(column), column.name) for column in columns if column.filled]
    score, why, name = max(fits, key=lambda each: each[0], default=(0, "", ""))
    return Choice((name,), why) if score > 0 else None


def _entity_fit(column: Column) -> Fit:
    if column.distinct < 2 or column.is_dates or column.mostly(r"^\W*\d+[.,]\d*[1-9]\d*$|\p{Sc}"):
        return _UNFIT
    is_of_payments = words.TRANSACTION & {*column.words} and column.uniqueness > 0.5
    if is_of_payments or re.search(r"#[2-9]$", column.name):  # a heading's first is the payer's
        return _UNFIT
    named, why = column.weight(words.ENTITY), "its name suggests it"
    is_card = named == 0 and column.card_share > 0.8 and column.mostly(r"^(?:\d\W{0,3}){12,20}$")
    if is_card or (named == 0 and column.mostly(r"^[\d -]*[*Xx\x{2022}]{4}[-*Xx\x{2022} ]*\d{4}$")):
        named, why = 4, "it holds card numbers"
    # A history needs both a fair number of entities, and some that come again.
    is_few = column.distinct < 5 or (column.words == ["card"] and column.mostly(r"^\d$"))
    useful = (1 if column.uniqueness < 0.95 else 0.4) * (0.4 if is_few else 1) * (named > 0)
    fit = (named + min(column.distinct, 1000) / 2000) * useful * column.filled
    return fit, f"{why}; {column.distinct:,} values in {len(column.values):,} rows"


def _is_an_entity(key: Column, columns: Sequence[Column]) -> bool:
    """Keys repeat, and are neither objects nor a copy of a field whose name says otherwise."""
    is_copy = any(column.texts.equals(key.texts) for column in columns)
    repeats = key.filled > 0.9 and key.distinct > 4 and key.uniqueness < 0.95
    return repeats and not (is_copy or key.is_garbled or key.mostly(r"^\{"))


def _id_fit(column: Column) -> Fit:
    named = column.weight(words.ID)
    # Anything but a plain id, such as a terminal's, gives itself away by its repeats.
    plain = all(word in words.ID or word in words.TRANSACTION for word in column.words)
    differ = column.filled >= 0.9 and column.uniqueness >= (0.9 if plain else 0.99)
    if named <= 0 or not differ or column.card_share > 0.5:
        return _UNFIT
    why = f"its name suggests it, and {column.uniqueness:.0%} of its values differ"
    return named + 2 * plain + column.uniqueness, why
