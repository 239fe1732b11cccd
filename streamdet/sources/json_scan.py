"""Kernels that find named fields in many JSON objects at once, and copy them out as text.

Each object is checked whole and alone, so a bad one spoils no other. Every read is bounded by the
object's end. A place of -1 says that the text is not JSON.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamdet.core.arrays import Bytes, Int32s, Ints
from streamdet.core.jit import inline, kernel
from streamdet.core.texts import text_buffers

MAX_DEPTH = 1000
VALID, BLANK, MALFORMED, TOO_DEEP = range(4)  # of a message
MISSING, NULL, PLAIN, NUMBER, ESCAPED, NESTED = range(6)  # of a value

_QUOTE, _BACKSLASH, _COMMA, _COLON, _POINT, _MINUS, _PLUS, _ZERO, _E, _U = b'"\\,:.-+0eu'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST = b"{}["
_TRUE, _FALSE, _NULL = (tuple(word.ljust(5, b"\0")) for word in (b"true", b"false", b"null"))
_UNESCAPED = np.zeros(256, np.int64)
_UNESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX = np.array([b"0123456789abcdef".find(bytes([n]).lower()) for n in range(256)], np.int8)
_IS_SPACE = np.array([byte in b" \t\n\r" for byte in range(256)])
_ENDS_RUN = np.array([byte < 0x20 or byte in b'"\\' for byte in range(256)])


class Spans(NamedTuple):
    """Pieces of one read-only buffer of under 2 GB. An absent one starts and ends at -1."""

    data: Bytes
    starts: Ints
    ends: Ints

    @staticmethod
    def of(pieces: Sequence[bytes]) -> Spans:
        bounds = np.cumsum([0, *map(len, pieces)])
        return Spans(np.frombuffer(b"".join(pieces), np.uint8), bounds[:-1], bounds[1:])

    @staticmethod
    def join(parts: Sequence[Spans]) -> Spans:
        if len(parts) == 1:
            return parts[0]
        data = np.frombuffer(b"".join([part.data.data for part in parts]), np.uint8)
        starts = np.concatenate([part.starts for part in parts])
        ends = np.concatenate([part.ends for part in parts])
        firsts = np.cumsum([0, *(len(part.data) for part in parts[:-1])])
        shifts = firsts.repeat([len(part.starts) for part in parts]) * (starts >= 0)
        return Spans(data, starts + shifts, ends + shifts)

    def piece(self, row: int) -> bytes:
        return self.data[self.starts[row] : self.ends[row]].tobytes()

    def take(self, rows: Ints | slice) -> Spans:
        return Spans(self.data, self.starts[rows], self.ends[rows])

    def column(self) -> pa.BinaryArray:
        kinds = np.where(self.starts < 0, MISSING, PLAIN).astype(np.uint8)
        places = np.column_stack([self.starts, self.ends]).astype(np.int32)
        return copy_values(self.data, kinds, places)


class Found(NamedTuple):
    states: Bytes  # per message
    kinds: Bytes  # (names, messages)
    places: Int32s  # (names, messages, 2): where each value starts and ends, without quotes


def find_fields(messages: Spans, names: Sequence[str]) -> Found:
    """The name "a.b" is that of a key "a.b", and of "b" in "a". The last value but null counts."""
    count = len(messages.starts)
    found = Found(
        np.empty(count, np.uint8),
        np.zeros((len(names), count), np.uint8),
        np.zeros((len(names), count, 2), np.int32),
    )
    path = np.empty(int((messages.ends - messages.starts).max(initial=0)), np.uint8)
    stack = np.empty((MAX_DEPTH, 4), np.int64)
    letters, bounds = text_buffers(pa.array(names, pa.string()))
    _scan(*messages, letters, bounds, *found, path, stack)
    return found


def copy_values(data: Bytes, kinds: Bytes, places: Int32s, point: str = ".") -> pa.BinaryArray:
    """One field's values, unescaped, with `point` as the decimal mark of those that are numbers."""
    bounds = np.empty(len(kinds) + 1, np.int32)
    text = np.empty((places[:, 1] - places[:, 0]).sum(), np.uint8)
    _copy(data, kinds, places, ord(point), bounds, text)
    buffers = np.packbits(kinds > NULL, bitorder="little"), bounds, text[: bounds[-1]]
    return pa.Array.from_buffers(pa.binary(), len(kinds), list(map(pa.py_buffer, buffers)))


@inline
def _byte(data: Bytes, at: int, end: int) -> int:
    return int(data[np.uint64(at)]) if np.uint64(at) < np.uint64(end) else 0


@inline
def _after_spaces(data: Bytes, at: int, end: int) -> int:
    while _IS_SPACE[_byte(data, at, end)]:
        at += 1
    return at


@inline
def _after_digits(data: Bytes, start: int, end: int) -> int:
    at = start
    while _ZERO <= _byte(data, at, end) <= _ZERO + 9:
        at += 1
    return at if at > start else -1


@inline
def _after_number(data: Bytes, at: int, end: int) -> int:
    at += _byte(data, at, end) == _MINUS
    at = at + 1 if _byte(data, at, end) == _ZERO else _after_digits(data, at, end)
    if _byte(data, at, end) == _POINT:
        at = _after_digits(data, at + 1, end)
    if _byte(data, at, end) | 0x20 == _E:
        sign = _byte(data, at + 1, end)
        at = _after_digits(data, at + 1 + (sign == _MINUS) + (sign == _PLUS), end)
    return at


@inline
def _after_word(data: Bytes, at: int, end: int, word: tuple[int, ...]) -> int:
    for letter in word:
        if letter:
            at = at + 1 if _byte(data, at, end) == letter else -1
    return at


@inline
def _utf16_unit(data: Bytes, at: int, end: int) -> int:
    """The value of the escape \\uXXXX at `at`, or less than 0."""
    unit = 0 if _byte(data, at, end) == _BACKSLASH and _byte(data, at + 1, end) == _U else -1
    for place in range(at + 2, at + 6):
        unit = unit << 4 | _HEX[_byte(data, place, end)]
    return unit


@kernel
def _escape(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The code point of the escape at `at`, and the place after it."""
    simple = _UNESCAPED[_byte(data, at + 1, end)]
    if simple:
        return simple, at + 2
    high = _utf16_unit(data, at, end)
    if not 0xD800 <= high < 0xE000:
        return high, at + 6 if high >= 0 else -1
    low = _utf16_unit(data, at + 6, end)
    is_pair = high < 0xDC00 <= low < 0xE000
    return 0x10000 + (high - 0xD800 << 10) + low - 0xDC00, at + 12 if is_pair else -1


@inline
def _after_string(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The place after the string that opens at `at`, and its kind."""
    at, kind = at + 1, PLAIN
    while True:
        while not _ENDS_RUN[_byte(data, at, end)]:
            at += 1
        byte = _byte(data, at, end)
        if byte != _BACKSLASH:
            return at + 1 if byte == _QUOTE else -1, kind
        at, kind = _escape(data, at, end)[1], ESCAPED


@kernel
def _unescape(data: Bytes, at: int, end: int, text: Bytes, size: int) -> int:
    """Append a valid string's UTF-8 to the first `size` bytes of `text`, and return the size."""
    while at < end:
        if data[at] != _BACKSLASH:
            text[size], at, size = data[at], at + 1, size + 1
            continue
        code, at = _escape(data, at, end)
        more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
        text[size] = (0xFF80 >> more & 0xFF if more else 0) | code >> 6 * more
        for place in range(1, more + 1):
            text[size + place] = 0x80 | code >> 6 * (more - place) & 0x3F
        size += more + 1
    return size


@inline
def _append(data: Bytes, at: int, end: int, kind: int, text: Bytes, size: int) -> int:
    if kind == ESCAPED:
        return _unescape(data, at, end, text, size)
    for place in range(end - at):
        text[np.uint64(size + place)] = data[np.uint64(at + place)]
    return size + end - at


@inline
def _name_number(path: Bytes, size: int, names: Bytes, bounds: Int32s) -> int:
    for number in range(len(bounds) - 1):
        if bounds[number + 1] - bounds[number] == size:
            same = 0
            while same < size and names[bounds[number] + same] == path[same]:
                same += 1
            if same == size:
                return number
    return -1


@kernel
def _scan(
    data: Bytes,
    starts: Ints,
    ends: Ints,
    names: Bytes,
    bounds: Int32s,
    states: Bytes,
    kinds: Bytes,
    places: Int32s,
    path: Bytes,
    stack: Ints,
) -> None:
    """`stack` has, per open bracket, its place, its closer, its field and the size of its path."""
    for row in range(len(starts)):
        end = max(ends[row], 0)
        at = _after_spaces(data, max(starts[row], 0), end)
        states[row] = BLANK if at == end else MALFORMED
        if _byte(data, at, end) != _OPEN_OBJECT:
            continue
        depth, field, size = 0, -1, 0  # `size` is -1 inside a list, where nothing has a name
        while at >= 0:
            start, byte, kind = at, _byte(data, at, end), MISSING
            if byte == _QUOTE:
                at, kind = _after_string(data, at, end)
            elif byte == _OPEN_OBJECT or byte == _OPEN_LIST:  # noqa: SIM109
                if depth == MAX_DEPTH:
                    states[row] = TOO_DEEP
                    break
                size = -1 if byte == _OPEN_LIST else size
                if depth and size >= 0:
                    path[size], size = _POINT, size + 1
                stack[depth, 0], stack[depth, 1] = at, byte + 2
                stack[depth, 2], stack[depth, 3] = field, size
                at, depth = at + 1, depth + 1
            elif byte == _NULL[0]:
                at, kind = _after_word(data, at, end, _NULL), NULL
            elif byte > _ZERO + 9:
                at, kind = _after_word(data, at, end, _TRUE if byte == _TRUE[0] else _FALSE), PLAIN
            else:
                at, kind = _after_number(data, at, end), NUMBER
            quoted = byte == _QUOTE
            while at >= 0:  # note the value, and any brackets that close after it
                if kind != MISSING and field >= 0 and (kind != NULL or not kinds[field, row]):
                    kinds[field, row] = kind
                    places[field, row, 0] = at if kind == NULL else start + quoted
                    places[field, row, 1] = at - quoted
                at = _after_spaces(data, at, end)
                if not depth or _byte(data, at, end) != stack[depth - 1, 1]:
                    break
                at, depth, kind, quoted = at + 1, depth - 1, NESTED, False
                start, field = stack[depth, 0], stack[depth, 2]
            if not depth:
                states[row] = VALID if at == end else MALFORMED
                break
            if kind != MISSING:
                at = _after_spaces(data, at + 1, end) if _byte(data, at, end) == _COMMA else -1
            field, size = -1, stack[depth - 1, 3]
            if stack[depth - 1, 1] == _CLOSE_OBJECT:
                if _byte(data, at, end) != _QUOTE:
                    break
                after, kind = _after_string(data, at, end)
                if size >= 0 and after >= 0:
                    size = _append(data, at + 1, after - 1, kind, path, size)
                    field = _name_number(path, size, names, bounds)
                at = _after_spaces(data, after, end)
                at = _after_spaces(data, at + 1, end) if _byte(data, at, end) == _COLON else -1


@kernel
def _copy(
    data: Bytes, kinds: Bytes, places: Int32s, point: int, bounds: Int32s, text: Bytes
) -> None:
    size = bounds[0] = 0
    for row in range(len(kinds)):
        size = _append(data, places[row, 0], places[row, 1], kinds[row], text, size)
        bounds[row + 1] = size
        if kinds[row] == NUMBER and point != _POINT:
            for place in range(bounds[row], size):
                text[place] = point if text[place] == _POINT else text[place]
