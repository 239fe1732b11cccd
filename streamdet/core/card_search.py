"""The kernel that finds card numbers in text and masks them. `masking.py` is its interface.

A text's digits are first listed, each with its link to the one before. A *group* is a run of
digits that touch.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamdet.core.arrays import Bools, Bytes, Int32s, Ints
from streamdet.core.formats import MIN_CARD_DIGITS
from streamdet.core.hints import natural
from streamdet.core.jit import inline, kernel
from streamdet.core.texts import text_buffers

ANY_TEXT, RECORD_ID, CARD_FIELD, UNPARSED = range(4)
MIN_DIGITS, MAX_DIGITS = MIN_CARD_DIGITS, 19
ID_SHAPES = 4096

# The link between two digits: nothing; punctuation; a comma or the like; one letter; or more.
_TOUCHING, _GAP, _DELIMITER, _LETTER, _WORD = range(5)
_MAX_GAP_BYTES = 9
_FLOAT_DIGITS = 17
_ZERO, _POINT, _COMMA, _PLUS, _DASH, _STAR, _PERCENT, _BACKSLASH, _E, _U, _X = b"0.,+-*%\\eux"
_IS_LETTER = np.array([bytes([byte]).isalpha() for byte in range(256)])
_IS_HEX = np.array([byte in b"0123456789abcdefABCDEF" for byte in range(256)])
_IS_DELIMITER = np.array([byte in b',;|:"{}\n' for byte in range(256)])


class _Digits(NamedTuple):
    values: Bytes
    places: Int32s  # in the text
    links: Bytes  # one more than there are digits, and that one is `_WORD`


def mask_column(
    texts: pa.Array, rule: int, own: Bytes | None = None, id_shapes: Bools | None = None
) -> pa.Array:
    """Return a text or binary column with its card numbers masked.

    `own` is (n, 20): the length and digits of each record's card number, which is masked in any
    spelling. A row of zeros takes the first number found. `id_shapes` marks the forms that ids are
    known to have, by `_shape`, and is updated too.
    """
    if not len(texts):
        return texts
    characters, bounds = text_buffers(texts)
    if (longest := int(np.diff(bounds).max())) < MIN_DIGITS:
        return texts
    room = longest + 1
    digits = _Digits(np.empty(room, np.uint8), np.empty(room, np.int32), np.empty(room, np.uint8))
    # At worst, twelve digits become sixteen characters.
    out = np.empty(int(bounds[-1] - bounds[0]) * 4 // 3, np.uint8)
    ends = np.zeros(len(bounds), np.int32)
    own = np.zeros((len(texts), MAX_DIGITS + 1), np.uint8) if own is None else own
    id_shapes = np.zeros(ID_SHAPES, np.bool_) if id_shapes is None else id_shapes
    spans = np.empty((longest // MIN_DIGITS + 1, 3), np.int64)
    if not _mask(characters, bounds, rule, own, id_shapes, digits, spans, out, ends):
        return texts
    valid = texts.is_valid().buffers()[1] if texts.null_count else None
    buffers = [valid, pa.py_buffer(ends), pa.py_buffer(out[: ends[-1]])]
    return pa.Array.from_buffers(texts.type, len(texts), buffers)


@kernel
def _mask(
    characters: Bytes,
    bounds: Int32s,
    rule: int,
    own: Bytes,
    id_shapes: Bools,
    digits: _Digits,
    spans: Ints,
    out: Bytes,
    ends: Int32s,
) -> bool:
    """Return whether anything was masked. Until something is, nothing is written."""
    size, changed = 0, False
    for row in range(len(bounds) - 1):
        text, found = characters[natural(bounds[row]) : natural(bounds[row + 1])], 0
        if rule == CARD_FIELD and _is_bare_number(text):  # the usual case, at a tenth of the cost
            found, spans[0, 0], spans[0, 1], spans[0, 2] = 1, 0, len(text), 0
            for byte in text[len(text) - 4 :]:
                spans[0, 2] = 10 * spans[0, 2] + byte - _ZERO
            if not own[row, 0]:
                own[row, 0] = len(text)
                for place in range(len(text)):
                    own[row, place + 1] = text[place] - _ZERO
        elif _has_long_run(text, rule):
            found = _find_spans(text, rule, own[row], id_shapes, digits, spans)
        if found and not changed:
            changed = True
            _copy(characters[bounds[0] : bounds[row]], out, 0)
        copied = 0
        for span in range(found):
            size = _copy(text[copied : spans[span, 0]], out, size)
            for place in range(12):
                out[size + place] = _STAR
            shown = spans[span, 2]
            for place in range(4):
                out[size + 15 - place], shown = _ZERO + shown % 10, shown // 10
            size, copied = size + 16, spans[span, 1]
        ends[row + 1] = size = _copy(text[copied:], out, size) if changed else size + len(text)
    return changed


@inline
def _copy(source: Bytes, out: Bytes, at: int) -> int:
    for offset in range(len(source)):
        out[natural(at + offset)] = source[offset]
    return at + len(source)


@inline
def _is_bare_number(text: Bytes) -> bool:
    """Whether this is one card number at most, without padding or anything appended."""
    is_bare = MIN_DIGITS <= len(text) <= 16
    for byte in text:
        is_bare &= (byte >= _ZERO) & (byte <= _ZERO + 9)
    return is_bare


@inline
def _has_long_run(text: Bytes, rule: int) -> bool:
    """A quick test that most text fails. An escape such as \\t has letters that end no run."""
    run = longest = total = 0
    lax = rule >= CARD_FIELD
    for byte in text:
        is_digit = (byte >= _ZERO) & (byte <= _ZERO + 9)
        run = (run + is_digit) * (not _IS_LETTER[byte])
        longest, total, lax = max(longest, run), total + is_digit, lax | (byte == _BACKSLASH)
    return bool((total if lax else longest) >= MIN_DIGITS)


@inline
def _find_spans(
    text: Bytes, rule: int, own: Bytes, id_shapes: Bools, digits: _Digits, spans: Ints
) -> int:
    """Write the start, end and last four digits of each number to mask; return how many."""
    count = _list_digits(text, digits)
    is_token = rule in (RECORD_ID, CARD_FIELD) and _is_hex_token(text, digits, count)
    shape = _shape(text) if rule == RECORD_ID else 0
    seeks_cards = rule != RECORD_ID or not (is_token or id_shapes[shape])
    found = covered = 0
    for first in range(count - MIN_DIGITS + 1):
        length = zeros = 0
        if rule <= RECORD_ID and own[0] and _is_own(digits, first, count, own):
            length = int(own[0])
        elif digits.links[first] != _TOUCHING and not _is_fraction(text, digits, first):
            if seeks_cards:
                length, zeros = _scientific_length(text, digits, first)
                length = length or _card_length(text, digits, first, count)
            if not length and rule >= CARD_FIELD and first >= covered and not is_token:
                if _is_date(digits, first):
                    covered = first + 8
                else:
                    length = _run_length(text, digits, first, count, rule)
        if length and first + length > covered:
            if not own[0] and length <= MAX_DIGITS:
                own[0] = length
                _copy(digits.values[first : first + length], own, 1)
            if not found or digits.places[first] >= spans[found - 1, 1]:
                spans[found, 0], found = digits.places[first], found + 1
            covered, shown = first + length, 0
            for place in range(covered + zeros - 4, covered + zeros):
                shown = 10 * shown + (digits.values[place] if place < covered else 0)
            spans[found - 1, 1] = _end_of_number(text, digits.places[covered - 1] + 1)
            spans[found - 1, 2] = shown
    # Had this id been a card number, it would have passed the check digit.
    if rule == RECORD_ID and not found and not is_token and 2 <= digits.values[0] <= 6:
        id_shapes[shape] = True
    return found


@inline
def _shape(text: Bytes) -> int:
    """A hash that is the same for texts that differ only in their digits."""
    shape = 0
    for byte in text:
        shape = 31 * shape + (_ZERO if _ZERO <= byte <= _ZERO + 9 else byte) & 0xFFFFFFFF
    return shape % (ID_SHAPES - 3)  # a prime


@inline
def _list_digits(text: Bytes, digits: _Digits) -> int:
    count = at = letters = 0
    after, delimited = -_MAX_GAP_BYTES - 1, False
    while at < len(text):
        byte = text[natural(at)]
        if _ZERO <= byte <= _ZERO + 9:
            link = _DELIMITER if delimited else _GAP
            if at == after:
                link = _TOUCHING
            elif letters or at - after > _MAX_GAP_BYTES:
                link = _LETTER if letters == 1 and at - after <= 3 and not delimited else _WORD
            digits.values[count], digits.places[count], digits.links[count] = byte - _ZERO, at, link
            count, after, letters, delimited = count + 1, at + 1, 0, False
        elif byte == _BACKSLASH:
            at += _escape_length(text, at)
        elif byte == _PERCENT and _byte(text, at + 1) == _ZERO + 2 and _byte(text, at + 2) == _ZERO:
            at += 2  # a space in a URL
        else:
            letters, delimited = letters + _IS_LETTER[byte], delimited | _IS_DELIMITER[byte]
        at += 1
    digits.links[count] = _WORD
    return count


@inline
def _escape_length(text: Bytes, at: int) -> int:
    """The bytes after a backslash that stand for one character, as in \\t or \\u2013."""
    letter = _byte(text, at + 1)
    codes = 4 if letter == _U else 2 if letter == _X else 0
    for offset in range(codes):
        if not _IS_HEX[_byte(text, at + 2 + offset)]:
            return 0
    # A path may have these letters too, and the digits after them are then a number's own.
    is_space_or_dash = codes == 0 or _byte(text, at + 2) <= _ZERO + 2 or _IS_LETTER[text[at + 2]]
    return 1 + codes if _IS_LETTER[letter] and is_space_or_dash else 0


@inline
def _byte(text: Bytes, at: int) -> int:
    return int(text[at]) if at < len(text) else 0


@inline
def _group_size(digits: _Digits, first: int) -> int:
    end = first + 1
    while digits.links[natural(end)] == _TOUCHING:
        end += 1
    return end - first


@inline
def _follows(text: Bytes, digits: _Digits, digit: int, mark: int) -> bool:
    """Whether only `mark` stands between this digit and the one before."""
    if not _TOUCHING < digits.links[digit] <= _DELIMITER:
        return False
    place = digits.places[digit]
    return bool(place == digits.places[digit - 1] + 2 and text[place - 1] == mark)


@inline
def _is_fraction(text: Bytes, digits: _Digits, first: int) -> bool:
    """Whether this group follows a decimal point, and not one dot of several."""
    if not _follows(text, digits, first, _POINT):
        return False
    whole = first - 1
    while digits.links[whole] == _TOUCHING:
        whole -= 1
    after = first + _group_size(digits, first)
    dotted = _follows(text, digits, whole, _POINT) or _follows(text, digits, after, _POINT)
    is_float = after - whole <= _FLOAT_DIGITS or not digits.values[whole]
    return first - whole <= 4 and is_float and not dotted


@inline
def _is_hex_token(text: Bytes, digits: _Digits, count: int) -> bool:
    """Whether the digits are those of a hash or a UUID."""
    between = text[digits.places[0] : digits.places[max(count - 1, 0)] + 1]
    letters = plain = 0  # `plain` counts the digits since a dash, and is negative after a letter
    for byte in between:
        if plain > MIN_DIGITS if byte == _DASH else not _IS_HEX[byte]:
            return False
        letters += _IS_LETTER[byte]
        plain = 0 if byte == _DASH else -len(text) if _IS_LETTER[byte] else plain + 1
    return letters > 1 and len(between) > MAX_DIGITS and plain <= MIN_DIGITS


@inline
def _is_date(digits: _Digits, first: int) -> bool:
    """Whether these digits begin like 20260301 or 2026-03-01, as no card does."""
    values = digits.values[first:]
    month, day = 10 * values[4] + values[5], 10 * values[6] + values[7]
    return bool(values[0] == 2 and values[1] == 0 and 1 <= month <= 12 and 1 <= day <= 31)


@inline
def _is_own(digits: _Digits, first: int, count: int, own: Bytes) -> bool:
    matched = 0
    while matched < min(own[0], count - first):
        if digits.values[first + matched] != own[matched + 1]:
            return False
        matched += 1
    return bool(matched == own[0])


@inline
def _is_card(digits: _Digits, first: int, length: int) -> bool:
    """Whether these digits have a card's length, first digit and Luhn check digit."""
    if not MIN_DIGITS < length <= MAX_DIGITS or not 2 <= digits.values[first] <= 6:
        return False
    total = 0
    for place in range(length):
        value = digits.values[natural(first + length - 1 - place)] * (1 + place % 2)
        total += value - 9 * (value > 9)
    return total % 10 == 0 and not _is_date(digits, first)


@inline
def _card_length(text: Bytes, digits: _Digits, first: int, count: int) -> int:
    """The digits of the longest card number that begins with this group, or 0."""
    size, zeros = _group_size(digits, first), 0
    while zeros < size - 1 and not digits.values[first + zeros]:
        zeros += 1
    if _is_card(digits, first + zeros, size - zeros):
        return size
    best, length, groups, usual = 0, size, 1, size
    while True:
        # Two groups are more often a date and a time, or a number and its decimals.
        is_decimal = groups == 2 and _follows(text, digits, first + length - size, _POINT)
        is_plausible = groups > 2 or (groups == 2 and 15 <= length <= 16)
        if is_decimal and digits.links[first + length] > _GAP:
            return best
        if is_plausible and _is_card(digits, first, length):
            best = length
        for shorter in (16, 15):  # with its expiry appended
            inside = length - size < shorter and 2 <= length - shorter <= 7
            if not best and inside and _is_expiry(digits, first + shorter, count):
                best = shorter * _is_card(digits, first, shorter)
        next_group = first + length
        if length >= MAX_DIGITS or digits.links[next_group] > _DELIMITER:
            return best
        # Groups are of one size but for the last; or as in 4-6-5, or in thousands.
        if groups > 1 and size != usual:
            return best
        size = _group_size(digits, next_group)
        if best and size < min(usual, 3):  # decimals, or the month of an expiry
            return best
        if groups == 1 and ((usual, size) == (4, 6) or usual < size == 3):
            usual = size
        # Dates, addresses and phone numbers are in small groups too, but with mixed marks.
        second = digits.places[first + _group_size(digits, first)]
        if usual < 4 and text[digits.places[next_group] - 1] != text[second - 1]:
            return best
        length, groups = length + size, groups + 1


@inline
def _is_expiry(digits: _Digits, first: int, count: int) -> bool:
    """Whether these digits have a month, before or after two for the year."""
    for month in range(first, min(first + 3, count - 1), 2):
        if 1 <= 10 * digits.values[month] + digits.values[month + 1] <= 12:
            return True
    return False


@inline
def _scientific_length(text: Bytes, digits: _Digits, first: int) -> tuple[int, int]:
    """For a card number written as 4.5391e+15, its digits and the zeros left out; else 0, 0."""
    if not (_follows(text, digits, first + 1, _POINT) or _follows(text, digits, first + 1, _COMMA)):
        return 0, 0
    length = 1 + _group_size(digits, first + 1)
    zeros = _exponent(text, digits.places[first + length - 1] + 1)[0] + 1 - length
    # A spreadsheet rounds to 15 digits, which spoils the check digit and hides next to nothing.
    rounded = zeros > 0 and length > MIN_DIGITS and 2 <= digits.values[first] <= 6
    if rounded or (zeros == 0 and _is_card(digits, first, length)):
        return length, zeros
    return 0, 0


@inline
def _exponent(text: Bytes, at: int) -> tuple[int, int]:
    """The value and end of an exponent from e12 to e+18 that stands here; else 0 and `at`."""
    tens = at + 1 + (_byte(text, at + 1) == _PLUS)
    value = 10 * (_byte(text, tens) - _ZERO) + _byte(text, tens + 1) - _ZERO
    ends = not _ZERO <= _byte(text, tens + 2) <= _ZERO + 9
    if _byte(text, at) | 32 == _E and ends and MIN_DIGITS <= value < MAX_DIGITS:
        return value, tens + 2
    return 0, at


@inline
def _end_of_number(text: Bytes, at: int) -> int:
    """Past any exponent, or decimals that are all zeros."""
    end = at + 1
    while _byte(text, at) == _POINT and _byte(text, end) == _ZERO:
        end += 1
    if end > at + 1 and not _ZERO <= _byte(text, end) <= _ZERO + 9:
        return end
    return _exponent(text, at)[1]


@inline
def _run_length(text: Bytes, digits: _Digits, first: int, count: int, rule: int) -> int:
    """The digits of a run that is long enough to be a mistyped card number, or 0."""
    end = count if rule == CARD_FIELD else first + 1
    while end < count and digits.links[end] in (_TOUCHING, _GAP, _LETTER):
        end += 1
    last = end - 1
    while last > first and not digits.values[last] and digits.links[last] == _TOUCHING:
        last -= 1
    if last > first and not digits.values[last] and _follows(text, digits, last, _POINT):
        end = last  # decimals that are all zeros
    size = _group_size(digits, first)
    is_epoch = digits.values[first] == 1 and digits.values[first + 1] >= 5 and size % 3 == 1
    is_number = (is_epoch and size >= 10) or (
        _is_fraction(text, digits, first + size)
        and first + size + _group_size(digits, first + size) == end
    )
    return 0 if end - first < MIN_DIGITS or (rule == UNPARSED and is_number) else end - first
