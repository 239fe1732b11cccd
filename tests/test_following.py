import gzip
import os
import shutil

import pyarrow as pa
import pytest
from test_reading import parquet

from streamdet.core.batch import Layout, Origins
from streamdet.sources import files, follow, followed_file
from streamdet.sources.follow import FileSource


class Follower:
    """With `restarting`, every look at the folder starts from the saved positions alone."""

    def __init__(self, folder, restarting):
        self.folder, self.restarting = folder, restarting
        self.positions, self.source, self.rejects = {}, None, []

    def poll(self):
        if self.source is None or self.restarting:
            if self.source:
                self.source.close()
            layout = Layout(("x",), ("id",)).settled()
            patterns = [str(self.folder / "*.log"), str(self.folder / "*.whole")]
            self.source = FileSource(patterns, layout, "utf-8", Origins(), self.positions)
        self.source._next_look = 0  # on a busy machine it would not look again so soon
        polled = self.source.poll(0)
        if polled:
            self.positions = {k: v for k, v in (self.positions | polled.positions).items() if v}
        return polled

    def new(self):
        ids = []
        while polled := self.poll():
            if polled.batch is not None:
                ids += polled.batch.texts("id").to_pylist()
                positions = [row.position for row in polled.batch.rejected]
                self.rejects += zip(positions, polled.messages, strict=True)
        return ids

    def write(self, name, data, mode="ab"):
        with (self.folder / name).open(mode) as file:
            file.write(data.encode() if isinstance(data, str) else data)


@pytest.fixture(params=[False, True], ids=["running", "restarting"])
def follower(request, tmp_path, monkeypatch):
    monkeypatch.setattr(followed_file, "_SETTLE_SECONDS", 0)
    made = Follower(tmp_path, request.param)
    yield made
    made.source.close()


@pytest.mark.parametrize(
    "content",
    [
        '\ufeffTitle\r\nid;x\r\na;1\r\n\r\n"b\r\nc";2\r\nbad\r\nd;3\r\n',
        '\n\n{"id": "a", "x": 1}\n\n\n{"id": "b\\r\\nc", "x": 2}\nbad\n{"id": "d", "x": 3}\n',
    ],
    ids=["csv", "json"],
)
def test_a_file_that_grows_a_byte_at_a_time_is_read_once(follower, content):
    ids = follower.new()
    for byte in content.encode():
        follower.write("a.log", bytes([byte]))
        ids += follower.new()
    assert (ids, follower.rejects) == (["a", "b\r\nc", "d"], [(7, b"bad")])


@pytest.mark.parametrize("how", ["rename", "rename within the glob", "copy and truncate"])
def test_rotation_loses_and_repeats_no_line(follower, how):
    follower.write("a.log", "id,x\na,1\n")
    assert follower.new() == ["a"]
    follower.write("a.log", "b,1\n")
    rotated = "a.1.log" if "glob" in how else "a.log.1"
    (shutil.copy if "copy" in how else os.rename)(
        follower.folder / "a.log", follower.folder / rotated
    )
    follower.write("a.log", "x,id\n1,c\n1,d\n1,e\n", "wb")
    assert follower.new() == ["b", "c", "d", "e"]
    follower.write(rotated, "late,1\n")
    assert follower.new() == ["late"]


def test_a_rotated_files_last_line_needs_no_line_break(follower, monkeypatch):
    follower.write("a.log", "id,x\na,1\nb,1")
    assert follower.new() == ["a"]
    monkeypatch.setattr(follow, "_ROTATED_QUIET_SECONDS", -1)
    os.rename(follower.folder / "a.log", follower.folder / "old")
    assert follower.new() == ["b"]
    assert all(place["gone_at"] for place in follower.positions.values())


@pytest.mark.parametrize("content", ["id,x\nc,1\n", "id,x\nc,1\nd,1\n", "id,x\nc,1\nd,1\ne,1\n"])
def test_a_truncated_or_replaced_file_is_reported_and_read_from_its_start(
    follower, content, caplog
):
    follower.write("a.log", "id,x\na,1\nb,1\n")
    assert follower.new() == ["a", "b"]
    follower.write("a.log", content, "wb")
    assert follower.new() == [line[0] for line in content.splitlines()[1:]]
    assert caplog.text.count("was truncated or replaced") == 1


def test_a_file_replaced_by_a_longer_copy_of_itself_goes_on(follower):
    follower.write("a.log", "id,x\na,1\n")
    assert follower.new() == ["a"]
    follower.write("tmp", "id,x\na,1\nb,1\n")
    os.replace(follower.folder / "tmp", follower.folder / "a.log")
    assert follower.new() == ["b"]


@pytest.mark.parametrize("kind", ["gzip", "parquet"])
def test_a_whole_file_is_read_once_it_is_all_there(follower, monkeypatch, kind):
    monkeypatch.setattr(files, "_PIECE_BYTES", 2000)
    ids = [str(number * 7919) for number in range(2000)]
    text = "id,x\n" + "".join(f"{id},1\n" for id in ids)
    data = (
        gzip.compress(text.encode()) if kind == "gzip" else parquet(pa.table({"id": ids, "x": ids}))
    )
    follower.write("a.whole", data[: len(data) // 2])
    first = follower.new()
    assert "cut short" in str(follower.source.health.problems)
    follower.write("a.whole", data[len(data) // 2 :])
    assert first + follower.new() == ids
    assert (follower.source.health.problems, follower.source.health.lag) == ({}, 0)


def test_a_file_that_is_away_for_a_while_is_not_read_again(follower):
    name = os.fsdecode(b"m\xe4rz.log")
    follower.write(name, "id,x\na,1\n")
    assert follower.new() == ["a"]
    away = follower.folder.rename(f"{follower.folder}-away")
    assert follower.new() == []
    away.rename(follower.folder)
    follower.write(name, "b,1\n")
    assert follower.new() == ["b"]


def test_a_file_with_other_columns_is_a_problem_and_stops_no_other(follower, caplog):
    follower.write("a.log", "id,y\na,1\n")
    follower.write("b.log", "id,x\nb,1\n")
    assert follower.new() == ["b"]
    assert "no column 'x'" in str(follower.source.health.problems)


def test_a_line_past_the_limit_is_skipped(follower):
    follower.write("a.log", "id,x\na,1\n" + "z" * 20_000_000 + "\nb,1\n")
    assert (follower.new(), [line for line, _ in follower.rejects]) == (["a", "b"], [3])


def test_only_plain_numbers_are_taken_unless_the_config_says_how(follower):
    follower.write("a.log", 'id,x\na,"1,234"\nb, 1.5e1 \n')
    assert (follower.new(), follower.rejects) == (["b"], [(2, b'a,"1,234"')])
