import codecs
import gzip
import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from support.exports import parquet

from streamdet.core.batch import InputSchema
from streamdet.core.errors import ConfigError, StreamdetError
from streamdet.sources.files import ordering
from streamdet.sources.files import reader as files
from streamdet.sources.files.reader import Files

pytestmark = pytest.mark.kernels
CLEAN = "id,time,amount\n008,2026-01-25 03:04:00,1234.5\n9,2026-02-03 15:00:00,-58\n"
EXPECTED = [("008", "2026-01-25T03:04:00", 1234.5), ("9", "2026-02-03T15:00:00", -58.0)]
JSON_LINES = "".join(
    json.dumps(dict(zip(("id", "time", "amount"), row, strict=True))) + "\n" for row in EXPECTED
)
TABLE = pa.table(
    {
        "id": pa.array(["008", "9"]).dictionary_encode(),
        "time": pa.array(np.array([row[1] for row in EXPECTED], "M8[ns]")).cast(
            pa.timestamp("ns", "Asia/Tokyo")
        ),
        "amount": [Decimal("1234.50"), Decimal(-58)],
    }
)
BAD_ROWS = [
    *(
        (f"x,2026-01-01,{amount}", f"amount '{amount}' is not a finite number")
        for amount in ["null", "NaN", "Infinity", "1e999", "n/a", "1.2.3", "--5", "12abc"]
    ),
    ("x,2026-01-01,", "amount is blank or missing"),
    ('x,2026-01-01,"12,5"', "amount '12,5' is not a finite number"),
    ("x,,5", "time is blank or missing"),
    ("x,2026-02-30,5", "time '2026-02-30' is not a time"),
    ("x,2026-01-01 25:00,5", "is not a time"),
    ("x,2026-01-01", "the row has 2 fields and the header has 3"),
    ("x,2026-01-01,5,6", "the row has 4 fields"),
    ('"x,2026-01-01,5', "a quote is opened and not closed"),
    ('x,2026-01-01,"5', "a quote is opened and not closed"),
    ("x,2026-01-01,\udca35", "set --encoding or source.encoding"),
    ("\udcff,2026-01-01,5", "set --encoding or source.encoding"),
]


@pytest.fixture
def read(tmp_path):
    """The records as (id, time, amount), their positions, and the rejects' reasons by position."""

    def read(content, encoding="utf-8", names=("id", "time", "amount"), **settings):
        path = tmp_path / "input"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        layout = InputSchema(numbers=names[2:], texts=names[:1], time=names[1], **settings)
        records, positions, rejects = [], [], {}
        for batch in Files([str(path)], layout, encoding):
            times = batch.times().view("M8[us]").astype(str).tolist()
            records += zip(
                batch.texts(names[0]).to_pylist(),
                [time.removesuffix(".000000") for time in times],
                batch.numbers(names[2]).tolist(),
                strict=True,
            )
            positions += batch.columns["position"].to_pylist()
            rejects |= {row.position: row.reason for row in batch.rejected}
        return records, positions, rejects

    return read


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("content", [CLEAN.encode(), JSON_LINES.encode(), parquet(TABLE)], ids=len)
def test_every_format_gives_the_same_records(read, content, compress):
    assert read(compress(content))[::2] == (EXPECTED, {})


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,\n  \n"),
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        "Card payments, by id\n\nExported today,,\n" + CLEAN,
        CLEAN.replace("id,time,amount", '"ID", Time ,AMOUNT'),
        CLEAN.replace("1234.5", '"£1,234.50"').replace("-58", "-£58.00"),
        CLEAN.replace("1234.5", "1 234.50 EUR").replace("-58", "(58.00)"),
        CLEAN.replace("1234.5", '"1.234,50 €"').replace("-58", '"58,00-"'),
        CLEAN.replace("1234.5", "1.2345E+03").replace("-58", "$-58"),
    ],
    ids=range(15),
)
def test_files_as_people_save_them(read, content):
    records, _, rejects = read(content)
    assert ([(id.strip(), *rest) for id, *rest in records], rejects) == (EXPECTED, {})


@pytest.mark.parametrize(
    "times",
    [
        ("2026-01-25T03:04:00Z", "2026-02-03T16:00:00+01:00"),
        ("2026-01-25T03:04", "2026-02-03T10:00:00.000000000-0500"),
        ("2026/01/25 03:04:00 UTC", "2026/2/3 15:00"),
        ("1769310240", "1770130800"),
        ("1769310240000", "1770130800000"),
        ("1769310240000000000", "1770130800000000000"),
        ("25.01.2026 03:04", "03.02.2026 15:00"),
        ("01/25/2026 3:04 AM", "02/03/2026 3:00 PM"),
        ("25-Jan-26 03:04", "03-Feb-26 15:00"),
        ('"January 25, 2026 3:04 am"', '"Tue, 3 Feb 2026 15:00:00 GMT"'),
        ("20260125030400", "20260203150000"),
        ("202601250304", "20260203150000000"),
    ],
)
def test_times_as_people_write_them(read, times):
    content = "id,time,amount\n008,{},1234.5\n9,{},-58\n".format(*times)
    assert read(content)[::2] == (EXPECTED, {})


@pytest.mark.parametrize(
    ("rows", "setting", "value", "expected"),
    [
        ("1,02/03/2026,5\n", "time_format", "day-first", ("1", "2026-03-02T00:00:00", 5)),
        ("1,02/03/2026,5\n", "time_format", "month-first", ("1", "2026-02-03T00:00:00", 5)),
        ("1,46023.5,5\n", "time_format", "spreadsheet", ("1", "2026-01-01T12:00:00", 5)),
        ('1,2026-01-01,"1,234"\n', "decimal", ".", ("1", "2026-01-01T00:00:00", 1234)),
        ('1,2026-01-01,"1,234"\n', "decimal", ",", ("1", "2026-01-01T00:00:00", 1.234)),
    ],
)
def test_what_is_ambiguous_is_never_guessed(read, rows, setting, value, expected):
    with pytest.raises(ConfigError, match=rf"fields\.{setting}"):
        read("id,time,amount\n" + rows)
    assert read("id,time,amount\n" + rows, **{setting: value})[0] == [expected]


def test_a_late_row_settles_the_whole_column(read, monkeypatch):
    monkeypatch.setattr(files, "_PIECE_BYTES", 4096)
    records, _, _ = read("id;time;amount\n" + "1;02/03/2026;1.234\n" * 3000 + "2;13/03/2026;7,5\n")
    assert set(records) == {("1", "2026-03-02T00:00:00", 1234), ("2", "2026-03-13T00:00:00", 7.5)}


@pytest.mark.parametrize("piece_bytes", [7, 300, 1 << 20])
def test_a_bad_row_is_rejected_with_its_line_and_spoils_no_other(read, monkeypatch, piece_bytes):
    monkeypatch.setattr(files, "_PIECE_BYTES", piece_bytes)
    lines, good, bad = ["id,time,amount"], {}, {}
    for row, reason in BAD_ROWS:
        for id, written in [("a", "a"), ('b,"', '"b,"""'), ("c\r\nd", '"c\r\nd"')]:
            good[len(lines) + 1] = (id, "2026-01-01T00:00:00", 2.5)
            lines += f"{written},2026-01-01,2.5".split("\r\n")
        lines += ["", row]
        bad[len(lines)] = reason
    records, positions, rejects = read("\r\n".join(lines).encode(errors="surrogateescape"))
    assert dict(zip(positions, records, strict=True)) == good
    assert list(rejects) == list(bad)
    for line, reason in bad.items():
        assert reason in rejects[line]


def test_bad_json_lines_are_rejected_one_by_one(read):
    good = '{"id": %s, "time": "2026-01-01", "amount": %s, "new": [1]}'
    lines = [
        good % (1234567890123456789012, 1),
        "garbage",
        "",
        "[1]",
        good % (1.5, '"2.5"'),
        good % (3, "true"),
        good % (4, "null"),
        good % (5, "1e999"),
        good % (6, "[" * 10_000 + "]" * 10_000),
        good % (7, 1) + good % (8, 1),
        good % (1234567890123456789, 10**30),
    ]
    records, positions, rejects = read("\n".join(lines))
    assert [(id, amount) for id, _, amount in records] == [
        ("1234567890123456789012", 1),
        ("1.5", 2.5),
        ("1234567890123456789", 1e30),
    ]
    assert (positions, list(rejects)) == ([1, 5, 11], [2, 4, 6, 7, 8, 9, 10])
    assert "limit" in rejects[9]


def test_json_lines_are_known_after_a_bad_first_line(read):
    records, _, rejects = read('unt": 5}\n' + JSON_LINES)
    assert (records, list(rejects)) == (EXPECTED, [1])


def test_two_stray_quotes_do_not_swallow_the_rows_between(read):
    rows = ['"Joe,2026-01-01,1', "b,2026-01-01,2", '55",2026-01-01,3']
    records, _, rejects = read("\n".join(["id,time,amount", *rows]))
    assert ([amount for _, _, amount in records], list(rejects)) == ([2, 3], [2])


def test_wrapped_and_blank_headings(read):
    content = CLEAN.replace("amount", '"gross\namount",').replace("1234.5", "1234.5,note")
    assert read(content, names=("id", "time", "gross amount")) == (EXPECTED, [3, 4], {})


def test_one_bad_amount_does_not_change_how_the_others_are_read(read):
    assert read("id,time,amount\na,2026-01-01,20.125\nb,2026-01-01,n/a")[0][0][2] == 20.125
    lines = [
        f'{{"id": "a", "time": "2026-01-01", "amount": {value}}}' for value in (20.125, '"n/a"')
    ]
    assert read("\n".join(lines), decimal=",")[0][0][2] == 20.125
    assert read(parquet(TABLE), decimal=",")[0] == EXPECTED


def test_dots_reach_into_nested_json_and_parquet(read):
    rows = [{"id": id, "at": {"utc": time}, "pay": {"sum": sum}} for id, time, sum in EXPECTED]
    for content in ["\n".join(map(json.dumps, rows)), parquet(pa.Table.from_pylist(rows))]:
        assert read(content, names=("id", "at.utc", "pay.sum"))[0] == EXPECTED


def test_a_fraction_after_many_whole_numbers_is_read(read):
    records, _, _ = read(
        "id,time,amount\n" + "1,2026-01-01 00:00:00,7\n" * 200_000 + "2,2026-01-01,1.5"
    )
    assert (len(records), records[-1][2]) == (200_001, 1.5)


def test_a_line_past_the_limit_is_rejected(read):
    header, first, second = CLEAN.splitlines(keepends=True)
    records, positions, rejects = read(header + first + "x" * 40_000_000 + "\n" + second)
    assert (records, positions) == (EXPECTED, [2, 4])
    assert rejects == {3: "the line is longer than the limit of 16 MB"}


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_read_once_named(read, encoding):
    content = CLEAN.replace("008", "café").encode(encoding)
    assert read(content, encoding)[0][0][0] == "café"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("amount", "amounts"), "no column 'amount'; did you mean 'amounts'"),
        (CLEAN.replace("amount", "amount,amount"), "2 columns are named 'amount'"),
        (codecs.BOM_UTF16_LE + CLEAN.encode("utf-16-le"), "--encoding utf-16"),
        (gzip.compress(CLEAN.encode())[:-12], "damaged or cut short"),
        (parquet(TABLE)[:-20], "damaged or cut short"),
        ('[\n {"id": 1}', "JSON array cannot be read"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_read_says_why(read, content, cause):
    with pytest.raises(StreamdetError, match=cause):
        read(content)


@pytest.mark.parametrize("seed", range(8))
def test_time_order_is_a_stable_sort_after_reversing_falling_files(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(files, "_PIECE_BYTES", 500)
    for name, rows in [("_RUN_ROWS", 200), ("_PIECE_ROWS", 16), ("_BATCH_ROWS", 50)]:
        monkeypatch.setattr(ordering, name, rows)
    rng = np.random.default_rng(seed)
    paths, expected = [], []
    for index in range(rng.integers(1, 4)):
        times = np.sort(rng.integers(200, size=900)) + index * rng.choice([0, 200])
        times = [times, times[::-1], rng.permutation(times)][(seed + index * seed) % 3].tolist()
        rows = [(time, f"{index}-{row}") for row, time in enumerate(times)]
        paths.append(tmp_path / f"{index}.csv")
        paths[-1].write_text("t,id,x\n" + "".join(f"{time},{id},1\n" for time, id in rows))
        expected += rows[::-1] if np.sign(np.diff(times)).sum() < 0 else rows
    order = ordering.TimeOrder()
    for batch in Files(list(map(str, paths)), InputSchema(("x",), ("id",), "t")):
        order.add(batch)
    ids = [id for batch in order for id in batch.texts("id").to_pylist()]
    order.close()
    assert ids == [id for _, id in sorted(expected, key=lambda row: row[0])]


@pytest.mark.parametrize(("depth", "accepted"), [(1000, 1), (1001, 0), (3_000_000, 0)])
@pytest.mark.parametrize("brackets", [("[", "]"), ('{"k":', "}")])
def test_the_limit_on_nesting_is_exact(read, depth, accepted, brackets):
    inner = brackets[0] * (depth - 1) + '"[[\\"{{"' + brackets[1] * (depth - 1)
    wide = json.dumps([[]] * 2000)
    line = f'{{"id": "a", "time": "2026-01-01", "amount": 1, "x": {inner}, "y": {wide}}}\n'
    records, _, rejects = read(JSON_LINES + line)
    assert len(records) == 2 + accepted
    assert ["limit of" in reason for reason in rejects.values()] == [True] * (1 - accepted)


def test_an_id_that_is_a_json_fraction_keeps_its_spelling(read):
    assert read('{"id": 1.50, "time": "2026-01-01", "amount": 1.50}')[0][0][::2] == ("1.50", 1.5)


def test_arrows_threads_are_given_no_python_object(tmp_path, monkeypatch):
    """One that frees such an object while the interpreter shuts down hangs the process."""
    given = []

    def spy(module, name):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, **k: given.append(a[0]) or real(*a, **k))

    spy(pa.csv, "read_csv")
    spy(pa.parquet, "ParquetFile")
    monkeypatch.setattr(pa, "py_buffer", None)
    (tmp_path / "plain").write_text("x\n1\n")
    (tmp_path / "quoted").write_text('x\n"1"\n')
    pa.parquet.write_table(pa.table({"x": [1]}), tmp_path / "parquet")
    paths = [str(tmp_path / name) for name in ("plain", "quoted", "parquet")]
    assert sum(map(len, Files(paths, InputSchema(("x",))))) == 3
    assert set(map(type, given)) == {pa.Buffer, pa.OSFile}
