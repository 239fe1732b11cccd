"""Finds a table's amount and its currency, by how the columns' values bear on each other."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product, takewhile
from typing import NamedTuple

import numpy as np

from streamdet.core.errors import ConfigError, quote
from streamdet.sources.infer import vocabulary as words
from streamdet.sources.infer.profile import Choice, Column

_MAX_COMPARED, _MAX_CURRENCIES, _FEW_ROWS = 12, 200, 8
_MOVES_A_BALANCE = 5  # worth more than any name


class _Candidate(NamedTuple):
    fit: float
    columns: Sequence[Column]  # one, or a debit and a credit
    why: str


def find_amount(free: Sequence[Column], alone: bool) -> Choice | None:
    """It raises if two readings fit, or if the likeliest column cannot be read."""
    numeric = [c for c in free if c.numbers is not None and c.sizes.any() and not c.is_dates]
    varied = [c for c in numeric if c.distinct > 1 or len(c.texts) < _FEW_ROWS]
    compared = sorted(varied, key=_named, reverse=True)[:_MAX_COMPARED]
    moves = [(one, total) for total in compared for one in compared if _is_running_sum(total, one)]
    compared = [c for c in compared if c not in {total for _, total in moves}]
    singles = {c: _single(c, any(c is one for one, _ in moves)) for c in compared}
    options = sorted([*_pairs(singles, free), *singles.values()], key=lambda each: -each.fit)
    fit = options[0].fit if options else 0
    for column in (c for c in free if _named(c) > max(fit / 2, 2.5) and c.numbers is None):
        if column.mostly(r"\d") and not column.is_dates:
            remedy = "correct them, or name another column with --amount"
            raise ConfigError(f"{column.sample}, which cannot be read as amounts; {remedy}")
    if fit <= 0:
        return _only_number([c for c in compared if _named(c) == 0 >= c.weight(words.KEPT)], alone)
    best = options[0]
    for other in options[1:] if len(best.columns) == 1 else ():
        if other.fit >= 0 and len(other.columns) == 1:
            best = _likelier(best, other, free)
    return Choice(tuple(column.name for column in best.columns), best.why)


def _named(column: Column) -> float:
    # "Amount excl. VAT" is no tax.
    own = list(takewhile(lambda word: word not in words.WITH_OR_WITHOUT, column.words))
    return words.weight(own, words.AMOUNT)


def _is_running_sum(total: Column, change: Column) -> bool:
    """Whether a row's change leads from its total to another's, far more often than by chance."""
    totals, changes = np.rint(total.row_numbers * 1e4), np.rint(change.row_numbers * 1e4)
    rows = np.flatnonzero((changes != 0) & (totals != 0) & (abs(changes) != abs(totals)))[:200]
    if len(rows) < 3 or total.uniqueness < 0.5:
        return False
    true, by_chance = (
        max(len(np.intersect1d(totals[rows] + sign * own, totals)) for sign in (1, -1))
        for own in (changes[rows], np.roll(changes[rows], len(rows) // 2))
    )
    return bool(true > 0.4 * len(rows) + 2 * by_chance)


def _single(column: Column, moves_a_balance: bool) -> _Candidate:
    named, used = _named(column), float(np.mean(column.sizes > 0))
    why = "its name suggests it" if named > 0 else "its values have a currency sign"
    why = "a balance moves by it" if moves_a_balance else f"{why}, and it holds numbers"
    if column.filled < 0.99:
        why += f"; the {1 - column.filled:.0%} of rows where it is blank will be rejected"
    fit = named + 2 * column.mostly(r"\p{Sc}") + _MOVES_A_BALANCE * moves_a_balance * (named > -2)
    return _Candidate(fit * (1 + used) / (1 if column.distinct > 2 else 2), [column], why)


def _pairs(singles: Mapping[Column, _Candidate], free: Sequence[Column]) -> Iterator[_Candidate]:
    """Debit and credit exclude each other. Only its name shows a side that is never used."""
    unused = [c for c in free if c.weight(words.CREDIT) > 0 and not c.sizes.any()]
    debits = [c for c in singles if c.weight(words.CREDIT) < 0]
    for pair in (*combinations(singles, 2), *product(debits, unused)):
        used = np.array([each.sizes > 0 for each in pair])
        exclude = used.any(0).mean() > 0.8 and used.all(0).sum() <= used.sum(1).min() / 10
        if exclude and min(map(_named, pair)) > -2 and max(each.distinct for each in pair) > 2:
            sides = sorted(pair, key=lambda c: (c.weight(words.CREDIT), np.mean(c.sizes == 0)))
            fit = max(1, *(singles[each].fit for each in pair if each in singles))
            yield _Candidate(fit + 0.5, sides, "a debit and a credit")


def _likelier(best: _Candidate, other: _Candidate, free: Sequence[Column]) -> _Candidate:
    """What was billed before what was paid abroad; then the far better fit, or the plainer name."""
    first, second = best.columns[0], other.columns[0]
    if (first.sizes == second.sizes).all() or np.mean(second.sizes > 0) < 0.9:
        return best
    is_converted = any(_converts(c, first, second) for c in free if _may_be_currency(c))
    if is_converted or other.fit > 0.6 * best.fit:
        lead = _billed_lead(first, second, by_size=is_converted)
        if not lead and (is_converted or other.fit > best.fit - 0.25):
            lead = (len(first.words) == 1) - (len(second.words) == 1)
            if not lead:
                raise ConfigError(f"{first.sample}, and {second.sample}; name one with --amount")
        return other if lead < 0 else best
    return best


def _billed_lead(first: Column, second: Column, *, by_size: bool) -> int:
    """Above 0 if the first is what was billed, below 0 if the second is, and 0 if neither shows."""
    lead = _is_named_billed(first) - _is_named_billed(second)
    if lead or not by_size or not (is_home := first.sizes == second.sizes).any():
        return lead
    # What was billed is of the usual size on foreign rows too.
    usual = np.median(np.log1p(first.sizes[is_home]))
    gaps = [np.median(abs(np.log1p(each.sizes[~is_home]) - usual)) for each in (first, second)]
    return int(gaps[1] - gaps[0])


def _is_named_billed(column: Column) -> int:
    is_billed = any(w in words.BILLED or re.match(words.CURRENCY_CODE, w) for w in column.words)
    others = [word for word in column.words if word not in words.AMOUNT]
    return is_billed - bool(words.PAID & {*others} or words.weight(others, words.CURRENCY) > 0)


def _converts(currency: Column, amount: Column, twin: Column) -> bool:
    """Whether a twin differs from the amount in just the rows that are in other currencies."""
    is_home = (twin.sizes == amount.sizes) | (twin.sizes == 0)
    if not 0.2 < is_home.mean() < 1:
        return False
    codes = np.asarray(currency.texts[: len(is_home)].fill_null("").dictionary_encode().indices)
    has_it = codes == np.bincount(codes[is_home]).argmax()
    return bool(has_it[is_home].mean() > 0.95 and has_it[~is_home].mean() < 0.05)


def _only_number(unnamed: Sequence[Column], alone: bool) -> Choice | None:
    # Whole numbers may be ids or codes, unless some are negative or there is nothing else at all.
    only = [c for c in unnamed if alone or (c.sizes % 1).any() or (c.row_numbers < 0).any()]
    if len(only) != 1:
        return None
    # A balance moves little from row to row, though what moves it may not have been found.
    steps, spread = np.diff(numbers := only[0].row_numbers), abs(numbers - np.median(numbers))
    is_unsorted = len(steps) > _FEW_ROWS and steps.min() < 0 < steps.max()
    if is_unsorted and np.median(abs(steps)) < 0.2 * np.median(spread):
        return None
    return Choice((only[0].name,), "no other column holds such numbers")


def _may_be_currency(column: Column) -> bool:
    is_like = column.weight(words.CURRENCY) > 0 or column.mostly(words.CURRENCY_CODE)
    return is_like and column.distinct <= _MAX_CURRENCIES and not column.mostly(r"\d[.,]\d*[1-9]")


def find_currency(free: Sequence[Column], amount: Column, whole: bool) -> Choice | None:
    """It must be this amount's: one that was billed is not in the currency that was paid."""
    fits = {}
    for column in (c for c in free if c.distinct > whole and _may_be_currency(c)):
        own, its = {*amount.words}, {*column.words}
        of_other = any(its & side and not own & side for side in (words.PAID, words.BILLED))
        of_other |= bool(own & words.BILLED and its & words.TRANSACTION and not its & words.BILLED)
        twins = (c for c in free if c.numbers is not None and _named(c) > -2)
        twins = (c for c in twins if _converts(column, amount, c))
        if not of_other and all(_billed_lead(amount, c, by_size=True) < 0 for c in twins):
            is_beside = {*amount.words[:-1]} & {*column.words[:-1]}  # amount.currency, amount.value
            coded = column.mostly(words.CURRENCY_CODE) * (2 + 4 * bool(is_beside))
            fits[column] = max(column.weight(words.CURRENCY), 0) + coded
    if not (best := max(fits, key=fits.__getitem__, default=None)):
        return None
    some = ", ".join(map(quote, best.values.unique()[:3].to_pylist()))
    return Choice((best.name,), f"it holds {some}, so each currency gets its own window")
