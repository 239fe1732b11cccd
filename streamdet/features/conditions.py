"""Finds the records that meet the conditions of a filter, a feature's `where` or a rule."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdet.core.arrays import Bools, Floats, Ints
from streamdet.core.batch import Batch
from streamdet.features.keys import NO_SECRET, key_column, with_keys
from streamdet.features.spec import (
    ConditionTable,
    Value,
    conditions_of,
    is_like_a_card,
    is_number,
    value_text,
)

_FEW = 8  # with under one in this many rows left, only their texts are read


class Candidates:
    """Records to be tested. It keeps what several conditions need of them."""

    def __init__(self, batch: Batch, features: Mapping[str, Floats] = frozendict()) -> None:
        """A name among `features` hides a field of that name."""
        self.batch, self._features = batch, features
        self._columns = set(batch.columns.schema.names)
        self._coded: dict[str, tuple[pa.Array, Ints]] = {}

    def numbers(self, name: str) -> Floats | None:
        if name in self._features:
            return self._features[name]
        return self.batch.numbers(name) if self.has("number", name) else None

    def has(self, kind: str, name: str) -> bool:
        return name not in self._features and f"{kind}:{name}" in self._columns

    def texts(self, name: str, rows: Ints) -> tuple[pa.Array, Ints]:
        """A field's distinct texts in lower case, and which of them each of these rows has."""
        if name not in self._coded:
            if len(rows) * _FEW < len(self.batch):
                return _coded(self.batch.texts(name).take(rows))
            self._coded[name] = _coded(self.batch.texts(name))
        texts, codes = self._coded[name]
        return texts, codes if len(rows) == len(codes) else codes[rows]


class _Listed:
    """The values of one `in` or `not_in`."""

    def __init__(self, name: str, values: tuple[Value, ...], secret: bytes) -> None:
        texts = pa.array(map(value_text, values), pa.string())
        bare = pa.array(
            [re.sub("[ -]", "", str(v)) for v in values if is_like_a_card(v)], pa.string()
        )
        self._name, self._texts = name, _folded(texts)
        self._keys = key_column(pa.concat_arrays([texts, bare]), secret)
        self._numbers = np.array([value for value in values if is_number(value)], np.float64)
        self._may_be_masked = any(map(is_like_a_card, values))

    def has(self, candidates: Candidates, rows: Ints) -> Bools:
        name, found = self._name, np.zeros(len(rows), np.bool_)
        if len(self._numbers) and (numbers := candidates.numbers(name)) is not None:
            found |= np.isin(numbers[rows], self._numbers)
        if candidates.has("text", name):
            texts, codes = candidates.texts(name, rows)
            found |= np.asarray(pc.is_in(texts, self._texts)).take(codes)
        if self._may_be_masked and candidates.has("key", name):
            keys = candidates.batch.columns[f"key:{name}"].take(rows)
            found |= np.asarray(pc.is_in(keys, self._keys))
        return found


class Matcher:
    """Holds conditions that a record must all meet."""

    def __init__(self, table: ConditionTable, secret: bytes) -> None:
        self._conditions = conditions_of(table)
        self._lists = [
            (_Listed(name, values, secret), wanted)
            for name, each in self._conditions.items()
            for values, wanted in ((each.among, True), (each.not_in, False))
            if values is not None
        ]
        self._table, self._secret = table, secret

    def matches(self, candidates: Candidates) -> Bools:
        passes = np.ones(len(candidates.batch), np.bool_)
        for name, condition in self._conditions.items():  # limits cost least, so they go first
            if (numbers := candidates.numbers(name)) is not None:
                if condition.min is not None:
                    passes &= numbers >= condition.min
                if condition.max is not None:
                    passes &= numbers <= condition.max
        for listed, wanted in self._lists:
            if len(rows := np.flatnonzero(passes)):
                passes[rows] = listed.has(candidates, rows) == wanted
        return passes

    def unmet(self, candidate: Candidates) -> list[str]:
        """The names whose condition one record fails."""
        return [
            name
            for name, condition in self._table.items()
            if not Matcher({name: condition}, self._secret).matches(candidate)[0]
        ]


def filtered_out(table: ConditionTable, batch: Batch, unreadable: Mapping[str, Bools]) -> Bools:
    """Which rows fail a condition on a field that could be read."""
    cards = [n for n, each in conditions_of(table).items() if any(map(is_like_a_card, each.listed))]
    texts = [name for name in cards if f"text:{name}" in batch.columns.schema.names]
    candidates, fails = Candidates(with_keys(batch, texts, NO_SECRET)), np.zeros(len(batch), bool)
    for name, condition in table.items():
        passes = Matcher({name: condition}, NO_SECRET).matches(candidates)
        fails |= ~(passes | unreadable.get(name, False))
    return fails


def _coded(texts: pa.StringArray) -> tuple[pa.Array, Ints]:
    coded = texts.dictionary_encode(null_encoding="encode")
    return _folded(coded.dictionary), coded.indices.to_numpy()


def _folded(texts: pa.StringArray) -> pa.StringArray:
    return pc.utf8_lower(pc.utf8_trim_whitespace(texts.fill_null("")))
