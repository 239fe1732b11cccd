"""Fuzzes one of the project's parsers with seeded mutations: `fuzz.py TARGET SECONDS [SEED]`.

A target takes any bytes. It may refuse them with the project's own error, and in no other way.
"""

import contextlib
import logging
import os
import random
import sys
import tempfile
import time
import tomllib
import zlib
from pathlib import Path

from kafka.errors import CorruptRecordError
from support import record_batches as batches

DEFAULT = Path(__file__).with_name("support").joinpath("default.toml").read_bytes()
WORDS = b"""
[filter] [dedupe] [audit] [alerts] [[mute]] [[sink]] [http] [metrics] [source] [state] in not_in
min max last every memory cooldown value field until type path url max_rate listen token groups
shard scope by count sum distinct since_last speed rarity time_of_day log scale radius length true
nan inf
EUR CR DR e308 1e999 , . - ( ) $ 000 jan dec pm am utc T Z + : / 0001 9999 1st 29 60 ; | { } null
"""
EDGES = [bytes([n]) for n in b'\0\1\2\x7f\x80\xff{}[]",:\\ \n\r0e-.'] + [
    b"\xff" * 9,
    b"\\u",
    b"\\ud800",
]


def amounts(data):
    import pyarrow as pa

    from streamdet.sources.numbers import decimal_marks, read_numbers

    column = pa.array(data.split(b"\n"), pa.binary())
    for decimal in (".", ",", "plain"):
        assert len(read_numbers(column, decimal)) == len(column)
    decimal_marks(column, len(data) % 2)


def dates(data):
    import pyarrow as pa

    from streamdet.alerts.text import iso_times
    from streamdet.sources.times import NO_TIME, read_times, time_readings

    column = pa.array(data.split(b"\n"), pa.binary())
    for form in {*time_readings(column), "day-first", "spreadsheet"}:
        times = read_times(column, form)
        assert all(len(text) in (20, 27) for text in iso_times(times[times != NO_TIME]))


def quantities(data):
    from streamdet.config.units import parse_memory, parse_span
    from streamdet.core.errors import ConfigError
    from streamdet.core.masking import mask_cards
    from streamdet.sources.spec import SourceConfig, parse_time

    text = data.decode(errors="replace")
    for parse in (
        parse_memory,
        parse_span,
        parse_time,
        lambda _, s: SourceConfig(shard=s).reads(0),
    ):
        with contextlib.suppress(ConfigError):
            parse("key", text)
    assert len(mask_cards(text)) <= 2 * len(text)


def config(data):
    from streamdet.config.endpoints import check_addresses
    from streamdet.config.load import parse_config

    try:
        tables = tomllib.loads(data.decode())
    except ValueError:
        return
    parsed = parse_config(tables)
    check_addresses(parsed)
    assert parsed.digest
    assert parsed.input_schema.names or not parsed.features


def framing(data):
    """Every line of a file is a record, a reject, or part of one; and any column may be guessed."""
    from streamdet.core.batch import InputSchema
    from streamdet.sources.files.reader import Files
    from streamdet.sources.infer.profile import profile
    from streamdet.sources.infer.roles import find_roles

    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        batches = list(
            Files([file.name], InputSchema((), others=True), memory=64 * (7 + len(data) % 90))
        )
    lines = [line for batch in batches for line in batch.columns["position"].to_pylist()]
    lines += [row.position for batch in batches for row in batch.rejected]
    assert len(set(lines)) == len(lines)
    assert all(1 <= line <= len(data.splitlines()) for line in lines)
    find_roles(profile(batches)[0], {}, True)


def pages(data):
    """Any change to a page is noticed."""
    import pyarrow as pa

    from streamdet.storage.pages import decode_page, encode_page

    records = pa.record_batch({"a": [1.5, 2.5]})
    sound, checksum = encode_page(records)
    place = zlib.crc32(data) % len(sound)
    changed = sound.to_pybytes()[:place] + data + sound.to_pybytes()[place + len(data) :]
    assert decode_page(changed, checksum, "page") == records


def json_objects(data):
    """A message gives the fields that the standard library finds, or both refuse it."""
    import numpy as np
    from oracles.json_fields import NAMES, fields_of

    from streamdet.core.batch import InputSchema
    from streamdet.sources.json_parser import JsonParser
    from streamdet.sources.json_scan import Spans

    for message in (data, data.decode(errors="ignore").encode()):
        rows = JsonParser(InputSchema((), NAMES)).parse_messages(Spans.of([message]), np.arange(1))
    found = tuple(rows.columns[name][0].as_py() for name in NAMES) if len(rows.positions) else None
    assert found == fields_of(message)


def record_batches(data):
    """Even with a right checksum, a batch is damage or has the records that kafka-python finds."""
    from kafka.record import MemoryRecords

    from streamdet.sources.kafka.record_batches import RecordBatches

    for each in (data, batches.with_checksum(data.ljust(21))):
        fetched = RecordBatches(each, [(0, 1)], 2**40)
        messages = fetched.unpack(1).messages
    keys, values = (part.column().to_pylist() for part in (messages.keys, messages.values))
    with contextlib.suppress(CorruptRecordError):  # it refuses a header's name that is no UTF-8
        theirs = list(MemoryRecords(each).next_batch()) if values else []
        assert [(r.offset, r.key, r.value) for r in theirs] == list(
            zip(messages.offsets.tolist(), keys, values, strict=True)
        )


RECORDS = [
    batches.record(n, 9**n, b"k" * n or None, b"v" * 40 * n, [(b"h", b"x")] * n) for n in range(3)
]
SEEDS = {
    json_objects: [
        rb'{"a": {"b": {"a": [1, -0.5e+3, {"b": null}]}}, "b": "\u00e9\ud83d\udcb3\n", "\"": true}',
        '{"é":false,"a.b":12.50,"b":{"\\u00e9":"x"},"ab":{"":0}}'.encode(),
    ],
    record_batches: [
        *(batches.batch(5, 4, RECORDS, flags=codec) for codec in (0, 0, 0, 0, 1, 2, 3, 4)),
        batches.batch(5, 1, [batches.marker(False)], flags=48, producer=1),
    ],
    amounts: [b"1,234.50\n(58.00)", "-£5\n1.234,5 €\n3 CR\n1e9".encode()],
    dates: [
        b"2026-01-25T03:04:05.1+01:00",
        b"05-Oct-11\n01/25/2026 3:04 PM",
        b"20260125\n1767225600",
    ],
    quantities: [b"1h30m", b"64MiB", b"2/3", b"2026-03-01T12:00:00Z", b"1 4111 1111 1111 1111"],
    config: [DEFAULT, *(path.read_bytes() for path in Path(__file__).parents[1].glob("configs/*"))],
    framing: [
        b'Title\n\nid;date;amount\n1;2026-01-02;"1,5"\n2;"a\nb";3\n',
        b'{"amount":1,"a":{"b":[2]}}\n',
    ],
    pages: [b"\0"],
}


def survive(target, data):
    from streamdet.core.errors import StreamdetError

    with contextlib.suppress(StreamdetError):
        target(data)


def mutated(rng, data, seeds):
    for _ in range(rng.choice([1, 1, 2, 4, 8])):
        at, other = rng.randrange(len(data) + 1), rng.choice(seeds)
        start = rng.randrange(len(other))
        piece = rng.choice(
            [
                b"",
                rng.randbytes(1),
                rng.choice(EDGES),
                rng.choice(WORDS.split()),
                other[start:][:30],
            ]
        )
        data = data[:at] + piece + data[at + rng.choice([0, len(piece), len(piece), 1, 9]) :]
    return data


if __name__ == "__main__":
    os.environ["NUMBA_BOUNDSCHECK"] = "1"
    target = {each.__name__: each for each in SEEDS}[sys.argv[1]]
    rng, seeds = random.Random(int(sys.argv[3]) if sys.argv[3:] else 0), SEEDS[target]
    logging.disable()
    deadline, count, data = time.monotonic() + float(sys.argv[2]), 0, seeds[0]
    while time.monotonic() < deadline:
        data = mutated(rng, data if rng.random() < 0.3 else rng.choice(seeds), seeds)
        try:
            survive(target, data)
        except BaseException as error:
            error.add_note(f"the input was {data!r}")
            raise
        count += 1
    print(f"{sys.argv[1]}: {count:,} inputs, no finding")
