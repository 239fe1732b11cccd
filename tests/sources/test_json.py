"""The JSON kernels against the standard library's parser."""

import json
import random

import numpy as np
import pytest
from oracles.json_fields import NAMES, fields_of

from streamdet.core.batch import InputSchema
from streamdet.sources.json_parser import JsonParser
from streamdet.sources.json_scan import Spans

pytestmark = pytest.mark.kernels
SCALARS = [
    None,
    True,
    False,
    0,
    -7,
    2**70,
    1.5,
    -2e-300,
    "",
    "é\U0001f4b3\u20ac",
    'a"\\/\b\f\n\r\t',
]


def some_value(rng, depth=0):
    if depth and (depth > 3 or rng.random() < 0.6):
        return rng.choice(SCALARS)
    if depth and rng.random() < 0.3:
        return [some_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    keys = rng.sample(["a", "b", "ab", "a.b", "é", "", '"'], rng.randrange(5))
    return {key: some_value(rng, depth + 1) for key in keys}


def some_message(rng):
    text = json.dumps(
        some_value(rng), ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1])
    )
    for _ in range(rng.choice([0, 0, 1, 2])):
        at, piece = (
            rng.randrange(len(text) + 1),
            rng.choice([*'{}[]",:\\0-.eE+ \0tu', "", "\\ud83d"]),
        )
        text = text[:at] + piece + text[at + rng.randrange(2) :]
    return text.encode()


@pytest.mark.parametrize("seed", range(3))
def test_each_message_gives_its_own_fields_or_is_refused(seed):
    rng = random.Random(seed)
    messages = [some_message(rng) for _ in range(5000)]
    rows = JsonParser(InputSchema((), NAMES)).parse_messages(Spans.of(messages), np.arange(5000))
    expected = {row: fields_of(each) for row, each in enumerate(messages) if each.strip()}
    assert [row for row, _ in rows.unparsed] == [row for row in expected if not expected[row]]
    found = zip(*(rows.columns[name].to_pylist() for name in NAMES), strict=True)
    assert dict(zip(rows.positions.tolist(), found, strict=True)) == {
        row: fields for row, fields in expected.items() if fields
    }
    assert 1000 < len(rows.unparsed) < 3000


def test_lines_end_in_any_of_three_ways_and_numbers_take_the_decimal_mark():
    parser = JsonParser(InputSchema(("a",), decimal=","))
    rows, _ = parser.parse(b'{"a":1.50}\r\n\n{"a":"1.000,5"}\r{"a":\n{"a":2}\n', final=True)
    assert rows.columns["a"].to_pylist() == [b"1,50", b"1.000,5", b"2"]
    assert (rows.positions.tolist(), rows.unparsed[0][0], parser.line) == ([1, 3, 5], 4, 6)
