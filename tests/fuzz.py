"""Fuzzes one of the project's parsers with atheris: `fuzz.py TARGET SECONDS`.

A target takes any bytes. It may refuse them with the project's own error, and in no other way.
"""

import contextlib
import logging
import sys
import tempfile
import tomllib
import zlib
from pathlib import Path

DEFAULT = Path(__file__).with_name("support").joinpath("default.toml").read_bytes()
WORDS = b"""
[filter] [dedupe] [audit] [alerts] [[mute]] [[sink]] [http] [metrics] [source] [state] in not_in
min max last every memory cooldown value field until type path url max_rate listen token groups
shard scope by count sum distinct since_last speed rarity time_of_day log scale radius length true
nan inf
EUR CR DR e308 1e999 , . - ( ) $ 000 jan dec pm am utc T Z + : / 0001 9999 1st 29 60 ; | { } null
"""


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
    from streamdet.sources.times import NO_TIME, read_times, time_formats

    column = pa.array(data.split(b"\n"), pa.binary())
    for form in {*time_formats(column), "day-first", "spreadsheet"}:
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


SEEDS = {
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


if __name__ == "__main__":
    import atheris

    target = {each.__name__: each for each in SEEDS}[sys.argv[1]]
    logging.disable()
    light = ["streamdet.sources", "streamdet.pipeline", "tomllib"]
    # numba cannot compile instrumented code.
    with atheris.instrument_imports(include=light, exclude=["streamdet.sources.files.csv_framing"]):
        for seed in SEEDS[target]:
            survive(target, seed)
    with tempfile.TemporaryDirectory() as folder:
        for number, seed in enumerate(SEEDS[target]):
            Path(folder, str(number)).write_bytes(seed)
        words = Path(folder, "words")
        words.write_text("".join(f'"{word.decode()}"\n' for word in WORDS.split()))
        limits = [f"-max_total_time={sys.argv[2]}", "-timeout=20", "-rss_limit_mb=2000"]
        options = [sys.argv[0], folder, *limits, f"-dict={words}", "-len_control=0"]
        atheris.Setup(options, lambda data: survive(target, data))
        atheris.Fuzz()
