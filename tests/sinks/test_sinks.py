"""Rotated files, and rates."""

import gzip
import os
import shutil
from pathlib import Path

import pytest
from support.daemons import SETTINGS
from support.product import MARCH, alerted, as_csv, payments

from streamdet.sinks.file import FileSink
from streamdet.storage.journal import Entry


def compress(path):
    Path(f"{path}.1.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


def archive(path):
    (path.parent / "old").mkdir()
    path.rename(path.parent / "old" / "2026-03-01.jsonl")


def copy_and_truncate(path):
    (path.parent / "old").mkdir()
    shutil.copy(path, path.parent / "old" / "out.jsonl-20260301")
    os.truncate(path, 0)


@pytest.mark.parametrize("earlier", [0, 20])
@pytest.mark.parametrize(
    "rotate",
    [lambda path: path.rename(path.with_name("other")), compress, archive, copy_and_truncate],
)
def test_a_sink_file_rotated_after_a_crash_gets_no_event_again(tmp_path, rotate, earlier):
    entries = [Entry("alert", 0, None, b'{"n":%d}' % number) for number in range(200)]
    outlet, marks = FileSink(str(tmp_path / "out.jsonl")), [{}]
    if earlier:
        marks.append(outlet.send(entries[:earlier], {}, marks.append).mark)
    outlet.send(entries[earlier:153], marks[-1], marks.append)  # a crash loses this one's mark
    rotate(tmp_path / "out.jsonl")
    FileSink(str(tmp_path / "out.jsonl")).send(entries[earlier:], marks[-1], marks.append)
    assert (tmp_path / "out.jsonl").read_bytes().split() == [each.body for each in entries[153:]]


@pytest.mark.parametrize(("seconds_apart", "sent"), [(86_400, 200), (1, 60)])
def test_a_rate_is_no_coarser_than_the_times_and_a_storm_has_its_worst(
    daemon, web, seconds_apart, sent
):
    honest = [
        (MARCH + n // 500 * seconds_apart, c, a) for n, (_, c, a) in enumerate(payments(1000))
    ]
    amounts = [9000.0 + number for number in range(199)]
    amounts.insert(150, 5e6)
    flood = [(MARCH + 86_400, f"new{n}", amount) for n, amount in enumerate(amounts)]
    daemon.configure(
        sinks=f'[[sink]]\ntype = "webhook"\nurl = "{web.url}"\n',
        settings=SETTINGS + "radius = 9.0\n",
    )
    daemon.append("a.csv", as_csv(honest + flood))
    daemon.start().until(lambda: daemon.read() == 1200)
    daemon.stop()
    events = web.accepted()
    assert len(alerted(events)) == sent
    assert sum(event.get("count", 1) for event in events) == 200
    if sent < 200:
        assert [each["record_id"] for each in events[-1]["alerts"]] == [
            str(number) for number in [1150, *range(1199, 1190, -1)]
        ]
