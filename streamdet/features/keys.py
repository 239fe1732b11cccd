"""Stands a 128-bit keyed hash, SipHash-1-3, in for the text of a card or any other entity.

Without the secret, a stored key cannot be matched against a guess at a card number.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamdet.core.arrays import Bytes, Floats, Int32s, Ints
from streamdet.core.batch import Batch
from streamdet.core.hints import natural
from streamdet.core.jit import inline, kernel
from streamdet.core.texts import text_buffers
from streamdet.features.spec import Owner

NO_SECRET = bytes(16)  # for runs that store nothing
_SPACE = 32
_Word = np.uint64
_State = tuple[_Word, _Word, _Word, _Word]


def with_keys(batch: Batch, fields: Iterable[str], secret: bytes) -> Batch:
    """The batch, with a `key:` column for each of these text fields that has none yet."""
    columns = batch.columns
    for field in fields:
        if f"key:{field}" not in columns.schema.names:
            columns = columns.append_column(f"key:{field}", key_column(batch.texts(field), secret))
    return replace(batch, columns=columns)


def entity_keys(batch: Batch, owner: Owner) -> Ints:
    """One key per record for all of an owner's fields. It is blank if any of them is."""
    if not owner:
        return np.ones((len(batch), 2), np.int64)
    keys, *others = (
        _number_keys(batch.numbers(field)) if is_number else batch.keys(field)
        for field, is_number in owner
    )
    for other in others:
        is_blank = ((keys[:, 0] | keys[:, 1]) == 0) | ((other[:, 0] | other[:, 1]) == 0)
        keys = keys * 3 + other
        keys[is_blank] = 0
    return keys


def _number_keys(numbers: Floats) -> Ints:
    """Scrambled, so that the sums that join keys seldom meet. NaN is a blank."""
    bits = (numbers + 0.0).view(np.uint64)  # so that -0 is 0
    keys = np.empty((len(numbers), 2), np.uint64)
    for word in range(2):
        keys[:, word] = bits = (bits ^ bits >> 32) * 0x9E3779B97F4A7C15 + 1
    keys[np.isnan(numbers)] = 0
    return keys.view(np.int64)


def id_keys(batch: Batch, id_field: str | None, secret: bytes) -> Ints:
    """One word for each record's id, or where it has none, for its file and line."""
    keys = batch.keys(id_field)[:, 0].copy() if id_field else np.zeros(len(batch), np.int64)
    if keys.all():
        return keys
    return np.where(keys != 0, keys, hash_texts(batch.record_id_column(id_field), secret)[:, 0])


def key_words(rows: pa.RecordBatch, field: str) -> Ints:
    """The first word of each row's key, which is enough to tell values apart; 0 if it has none."""
    return Batch(with_blank_keys(rows, [field]), []).keys(field)[:, 0]


def with_blank_keys(rows: pa.RecordBatch, fields: Iterable[str]) -> pa.RecordBatch:
    """Stored rows, with a blank key wherever they lack one of these fields."""
    for name in (f"key:{field}" for field in fields):
        if (place := rows.schema.get_field_index(name)) < 0:
            rows = rows.append_column(
                name, pa.repeat(pa.scalar(bytes(16), pa.binary(16)), len(rows))
            )
        elif rows[place].null_count:
            rows = rows.set_column(place, name, rows[place].fill_null(bytes(16)))
    return rows


def key_column(texts: pa.StringArray, secret: bytes) -> pa.Array:
    keys = pa.py_buffer(hash_texts(texts, secret))
    return pa.Array.from_buffers(pa.binary(16), len(texts), [None, keys])


def hash_texts(texts: pa.StringArray, secret: bytes) -> Ints:
    """Two words per text, without the spaces around it. A blank text gives zeros."""
    characters, bounds = text_buffers(texts.fill_null("") if texts.null_count else texts)
    keys = np.empty((len(texts), 2), np.int64)
    low, high = np.frombuffer(secret, "<u8")
    _hash(characters, bounds, low, high, keys)
    return keys


@kernel
def _hash(characters: Bytes, bounds: Int32s, low: _Word, high: _Word, keys: Ints) -> None:
    for row in range(len(keys)):
        start, end = natural(bounds[row]), natural(bounds[row + 1])
        while start < end and characters[start] <= _SPACE:
            start += 1
        while start < end and characters[end - 1] <= _SPACE:
            end -= 1
        a, b = low ^ _Word(0x736F6D6570736575), high ^ _Word(0x646F72616E646F6D ^ 0xEE)
        c, d = low ^ _Word(0x6C7967656E657261), high ^ _Word(0x7465646279746573)
        for first in range(start, end + 1, 8):
            word = _Word(end - start) << _Word(56) if end - first < 8 else _Word(0)
            for at in range(first, min(first + 8, end)):
                word |= _Word(characters[natural(at)]) << _Word(8 * (at - first))
            a, b, c, d = _round(a, b, c, d ^ word)
            a ^= word
        c ^= _Word(0xEE)
        for half in range(2):
            for _ in range(3):
                a, b, c, d = _round(a, b, c, d)
            keys[row, half] = a ^ b ^ c ^ d if end > start else _Word(0)
            b ^= _Word(0xDD)


@inline
def _round(a: _Word, b: _Word, c: _Word, d: _Word) -> _State:
    a, c = a + b, c + d
    b, d = _rotate(b, 13) ^ a, _rotate(d, 16) ^ c
    a, c = _rotate(a, 32) + d, c + b
    return a, _rotate(b, 17) ^ c, _rotate(c, 32), _rotate(d, 21) ^ a


@inline
def _rotate(word: _Word, bits: int) -> _Word:
    return word << _Word(bits) | word >> _Word(64 - bits)
