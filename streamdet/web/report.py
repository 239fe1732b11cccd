"""What the reports of `replay`, `scan` and `tune` share: one file each, with nothing to load."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import pyarrow as pa

from streamdet.offline.table_files import encode_table
from streamdet.pipeline.counts import Counts
from streamdet.sources.files.reader import path_text
from streamdet.web.render import page
from streamdet.web.rows import Row

MAX_WRITTEN_OUT = 200  # rows; the script makes the others when they are asked for
MAX_LISTED = 100_000
_MAX_IN_WORKBOOK = 20_000  # rows; a larger one would take many seconds
_TYPES = {
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".csv": "text/csv;charset=utf-8",
}
_OPTIONAL: dict[str, Any] = {
    "figures": {},
    "rate": None,
    "pictures": [],
    "curves": None,
    "tables": {},
    "note": "",
    "rows": None,
    "detectors": [],
    "settings": {},
}


def report(
    title: str, inputs: Sequence[str], findings: Sequence[str], table: pa.Table, **parts: Any
) -> str:
    """The first of the `findings` is the headline. `table` is what the buttons save."""
    suffixes = list(_TYPES)[len(table) > _MAX_IN_WORKBOOK :]
    saves = {suffix: _download(table, suffix) for suffix in suffixes}
    # A mailed file need not show one's folders.
    names = [path_text(PurePath(path).name) for path in inputs]
    if len(names) > 3:
        names = [*names[:2], f"and {len(names) - 2:,} more"]
    rows: Sequence[Row] = parts.get("rows") or []
    return page(
        "report",
        "report",
        **_OPTIONAL | parts,
        title=title,
        inputs=names,
        findings=findings,
        saves=saves,
        written_out=MAX_WRITTEN_OUT,
        slots=[row.slots() for row in rows],
    )


def _download(table: pa.Table, suffix: str) -> str:
    return f"data:{_TYPES[suffix]};base64,{base64.b64encode(encode_table(table, suffix)).decode()}"


def figures_of(counts: Counts, more: Mapping[str, int]) -> dict[str, int]:
    left_out = {"duplicates": counts.duplicate, "filtered": counts.filtered}
    figures = {"rows read": counts.read, "accepted": counts.accepted, "rejected": counts.rejected}
    return {**figures, **{name: count for name, count in left_out.items() if count}, **more}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def cut_short(listed: int, total: int) -> Iterator[str]:
    if listed < total:
        yield f"This report lists the {listed:,} oddest of {total:,}; --out writes them all."
