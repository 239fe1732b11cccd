"""Each stated limit, passed by far, under a cap on memory and processor time."""

import gzip
import resource
import subprocess
import zipfile

import pytest
from support.product import DEFAULT_CONFIG, STREAMDET

HEADER = b"id,time,card,merchant,amount\n"
ROW = b"1,2026-03-01,c,m,5\n"
FEATURES = "".join(f'f{n} = {{ field = "amount" }}\n' for n in range(10_000))


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (90, 90))  # enough to compile the kernels


def long_line(path):
    with gzip.open(path, "wb", 1) as file:
        file.writelines([HEADER, ROW, *[b"x" * 10**6] * 100, b"\n", ROW])


def bulging_workbook(path):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        archive.writestr("xl/workbook.xml", "")
        archive.infolist()[0].file_size = 3 << 30


def far_corner(path):
    import openpyxl

    book = openpyxl.Workbook()
    for row in (HEADER, ROW):
        book.active.append(row.decode().strip().split(","))
    book.active["XFD1048576"] = "x"
    with path.open("wb") as file:
        book.save(file)


@pytest.mark.parametrize(
    ("settings", "data", "told"),
    [
        (DEFAULT_CONFIG, long_line, "longer than the limit of 16 MB"),
        (None, long_line, "longer than the limit of 16 MB"),
        (DEFAULT_CONFIG, b'{"amount":' + b"[" * 10_000 + b"]" * 10_000 + b"}\n", "1,000 levels"),
        (DEFAULT_CONFIG, HEADER + b'1,2026-03-01,c,"' + b"m\n" * 10**6, "quote is opened"),
        (DEFAULT_CONFIG, b"title\n" * 10**6 + HEADER + ROW, "there is no column"),
        (None, (b"1," * 200_000 + b"1\n") * 5, "limit of 2,000 columns"),
        (DEFAULT_CONFIG, bulging_workbook, "limit of 2 GB"),
        (DEFAULT_CONFIG, far_corner, "million cells"),
        (
            DEFAULT_CONFIG.replace("[features]", f"[features]\n{FEATURES}"),
            HEADER,
            "the limit is 64",
        ),
        (DEFAULT_CONFIG + "#" * 10**7, HEADER, "at most 1 MB"),
        (DEFAULT_CONFIG + "x = " + "[" * 10**5, HEADER, "not a TOML file"),
    ],
    ids=[
        "line",
        "guessed",
        "json",
        "row",
        "title",
        "columns",
        "zip",
        "sheet",
        "features",
        "config",
        "toml",
    ],
)
def test_a_limit_is_named(tmp_path, settings, data, told):
    data(tmp_path / "in") if callable(data) else (tmp_path / "in").write_bytes(data)
    (tmp_path / "c.toml").write_text(settings or "")
    arguments = [*STREAMDET, "replay", "in", "--out", "out", *["-c", "c.toml"] * bool(settings)]
    result = subprocess.run(
        arguments, cwd=tmp_path, capture_output=True, text=True, preexec_fn=capped
    )
    assert told in result.stderr
    assert result.returncode in (0, 1, 2)
