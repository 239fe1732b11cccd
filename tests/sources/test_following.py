import gzip
import os
import shutil
import time

import numpy as np
import pyarrow as pa
import pytest
from support.exports import parquet

from streamdet.core.batch import InputSchema
from streamdet.sources.files import follow, followed_file, listing
from streamdet.sources.files import reader as files
from streamdet.sources.files.follow import FileSource


class Follower:
    """With `restarting`, every look at the folder starts from the saved positions alone."""

    def __init__(self, folder, restarting):
        self.folder, self.restarting = folder, restarting
        self.positions, self.source, self.rejects, self.names = {}, None, [], []
        self.patterns = ["*.log", "*.whole"]

    def poll(self):
        if self.source is None or self.restarting:
            if self.source:
                self.source.close()
            layout = InputSchema(("x",), ("id",)).with_default_formats()
            patterns = [str(self.folder / pattern) for pattern in self.patterns]
            self.source = FileSource(patterns, layout, "utf-8", self.positions)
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
                self.names += polled.batch.record_ids(None)
                positions = [row.position for row in polled.batch.rejected]
                self.rejects += zip(positions, polled.messages, strict=True)
        return ids

    def write(self, name, data, mode="ab"):
        with (self.folder / name).open(mode) as file:
            file.write(data.encode() if isinstance(data, str) else data)


@pytest.fixture(params=[False, True], ids=["running", "restarting"])
def follower(request, tmp_path, monkeypatch):
    monkeypatch.setattr(followed_file, "_UNCHANGED_SECONDS", 0)
    monkeypatch.setattr(listing, "QUIET_SECONDS", 0)
    made = Follower(tmp_path, request.param)
    yield made
    made.source.close()


running_only = pytest.mark.parametrize("follower", [False], indirect=True)


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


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
    monkeypatch.setattr(follow, "QUIET_SECONDS", -1)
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


def rows_as(kind, count, first=0):
    ids = [str(number) for number in range(first, first + count)]
    text = "id,x\n" + "".join(f"{id},{id}\n" for id in ids)
    return {
        "csv": text.encode(),
        "json": "".join(f'{{"id": "{id}", "x": 1}}\n' for id in ids).encode(),
        "gzip": gzip.compress(text.encode()),
        "parquet": parquet(pa.table({"id": ids, "x": ids})),
    }[kind]


@pytest.mark.parametrize("kind", ["csv", "json", "gzip", "parquet"])
@pytest.mark.parametrize("count", [1, 500])
def test_a_file_replaced_by_a_longer_copy_of_itself_goes_on(follower, kind, count):
    follower.write("a.log", rows_as(kind, count))
    assert len(follower.new()) == count
    for content, new in [(rows_as(kind, count + 1), 1), (rows_as(kind, 600, first=7), 600)]:
        follower.write(".a.log.Xy12", content)
        os.replace(follower.folder / ".a.log.Xy12", follower.folder / "a.log")
        assert len(follower.new()) == new


def test_a_file_that_is_written_anew_in_place_goes_on(follower, monkeypatch):
    monkeypatch.setattr(listing, "QUIET_SECONDS", 600)
    follower.write("a.log", rows_as("csv", 500))
    assert len(follower.new()) == 500
    longer = rows_as("csv", 501)
    for size in (0, 100, 2000):
        follower.write("a.log", longer[:size], "wb")
        assert follower.new() == []
    follower.write("a.log", longer, "wb")
    assert follower.new() == ["500"]


@running_only
@pytest.mark.parametrize("how", [os.unlink, lambda path: path.rename(f"{path.parent}-done")])
def test_a_file_that_is_taken_away_is_read_to_its_end(follower, how):
    follower.write("a.log", rows_as("csv", 10))
    follower.new()
    follower.write("a.log", "late,1\n" * 500)
    how(follower.folder / "a.log")
    assert (len(follower.new()), follower.source.health.lost) == (500, 0)


def test_rows_that_went_unread_are_counted_as_lost(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(followed_file, "_PIECE_BYTES", 4000)
    follower = Follower(tmp_path, restarting=True)
    follower.write("a.log", "id,x\n" + "ab,1\n" * 1299)
    assert len(follower.poll().batch) == 799
    os.unlink(tmp_path / "a.log")
    follower.poll()
    assert (follower.source.health.lost, caplog.records[-1].levelname) == (500, "ERROR")


@pytest.mark.parametrize("line_break", ["\n", "\r\n"])
def test_a_last_line_without_a_break_is_read_after_a_quiet_minute(follower, caplog, line_break):
    path = follower.folder / "a.log"
    follower.write("a.log", f"id,x{line_break}a,1{line_break}b")
    age(path, 61)
    assert (follower.new(), follower.source.health.lag) == (["a"], 1)
    follower.write("a.log", ",5")
    assert (follower.new(), follower.source.health.lag) == ([], 3)
    age(path, 61)
    assert (follower.new(), follower.source.health.lag) == (["b"], 0)
    follower.write("a.log", f"{line_break}c,5")
    age(path, 61)
    assert (follower.new(), caplog.text) == (["c"], "")
    follower.write("a.log", f"000{line_break}d,1{line_break}")
    grown = follower.poll().batch
    assert (grown.numbers("x").tolist(), grown.starts_with_reread) == ([5000, 1], True)
    assert follower.names + grown.record_ids(None) == [f"a.log:{n}" for n in (2, 3, 4, 4, 5)]
    assert caplog.records[-1].levelname == "ERROR"


def test_files_of_one_name_have_distinct_ids(follower):
    follower.patterns = ["*/tx.log"]
    for folder in "ab":
        (follower.folder / folder).mkdir()
        follower.write(f"{folder}/tx.log", "id,x\na,1\n")
    follower.new()
    assert sorted(follower.names) == ["a/tx.log:2", "b/tx.log:2"]


def test_an_inode_that_is_used_again_does_not_bring_back_the_old_name(tmp_path):
    follower = Follower(tmp_path, restarting=True)
    follower.write("a.log", "id,x\n")
    follower.new()
    os.rename(tmp_path / "a.log", tmp_path / "b.log")  # as if deleted, and its inode used again
    follower.write("b.log", "b,1\n")
    follower.new()
    follower.source.close()
    assert follower.names == ["b.log:2"]


def test_two_volumes_may_share_an_inode(follower, monkeypatch):
    class OnOwnVolume:
        def __init__(self, status):
            self.status, self.st_dev, self.st_ino = status, status.st_ino, 12

        def __getattr__(self, name):
            return getattr(self.status, name)

    for name in ("stat", "fstat"):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *a, real=real, **k: OnOwnVolume(real(*a, **k)))
    for turn in "12":
        for name in "ab":
            follower.write(f"{name}.log", "id,x\n" * (turn == "1") + f"{name}{turn},1\n")
        assert sorted(follower.new()) == [f"a{turn}", f"b{turn}"]


def test_rotations_that_nobody_saw_are_read(tmp_path):
    follower = Follower(tmp_path, restarting=True)
    follower.write("a.log.9", "id,x\nancient,1\n")
    age(tmp_path / "a.log.9", 99)
    follower.write("a.log", "id,x\na,1\n")
    assert follower.new() == ["a"]
    follower.write("a.log", "b,1\n")
    os.rename(tmp_path / "a.log", tmp_path / "a.log.2")
    for seconds, name, row in [
        (3, "a.log.2", ""),
        (2, "a.log.1", "id,x\nc,1\n"),
        (1, "a.log", "id,x\nd,1\n"),
    ]:
        follower.write(name, row)
        age(tmp_path / name, seconds)
    assert follower.new() == ["b", "c", "d"]
    follower.source.close()


@pytest.mark.parametrize("held_open", [0, 50])
def test_deleting_many_files_costs_one_look_at_their_folder(tmp_path, monkeypatch, held_open):
    follower, calls = Follower(tmp_path, restarting=False), []
    for number in range(400):
        follower.write(f"tx.{number}.log", f"id,x\n{number},1\n")
    monkeypatch.setattr(follow.resource, "getrlimit", lambda _: (4 * held_open + 4,) * 2)
    follower.poll()
    follower.source._next_look = np.inf
    while follower.source.poll(0):
        pass
    for number in range(0, 400, 2):
        os.unlink(tmp_path / f"tx.{number}.log")
    follower.write("tx.1.log", "next,1\n")
    monkeypatch.setattr(os, "stat", lambda path, real=os.stat: calls.append(path) or real(path))
    assert follower.poll().batch.texts("id").to_pylist() == ["next"]
    monkeypatch.undo()
    follower.source.close()
    assert len(calls) <= 3 * 200


@running_only
def test_files_that_come_and_go_leave_a_bounded_memory(follower, monkeypatch):
    monkeypatch.setattr(follow, "_REMEMBERED_FILES", 5)
    monkeypatch.setattr(follow, "QUIET_SECONDS", -1)
    for number in range(30):
        follower.write(f"{number}.log", f"id,x\n{number},1\n")
        assert follower.new() == [str(number)]
        os.unlink(follower.folder / f"{number}.log")
    assert len(follower.positions) <= 8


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


def test_a_truncated_file_with_a_long_header_is_read_without_waiting(follower, monkeypatch):
    monkeypatch.setattr(listing, "QUIET_SECONDS", 600)
    header = "id,x," + ",".join(f"column{number}" for number in range(200)) + "\n"
    old, new = (header + f"{name},1{',' * 200}\n" * count for name, count in [("a", 99), ("b", 20)])
    follower.write("a.log", old)
    assert len(follower.new()) == 99
    follower.write("a.log", new, "wb")
    assert follower.new() == ["b"] * 20


@running_only
def test_two_rotations_between_two_looks_lose_no_file(follower):
    follower.write("a.log", "id,x\na,1\n")
    assert follower.new() == ["a"]
    os.rename(follower.folder / "a.log", follower.folder / "a.log.2")
    age(follower.folder / "a.log.2", 2)
    follower.write("a.log.1", "id,x\nb,1\n")
    age(follower.folder / "a.log.1", 1)
    follower.write("a.log", "id,x\nc,1\n")
    assert follower.new() == ["b", "c"]
    assert follower.new() == []


@pytest.mark.parametrize("forgotten", [False, True])
@pytest.mark.parametrize("kind", ["csv", "gzip"])
def test_a_file_that_is_deleted_and_slowly_copied_back_goes_on(
    follower, monkeypatch, kind, forgotten
):
    monkeypatch.setattr(listing, "QUIET_SECONDS", 600)
    monkeypatch.setattr(follow, "QUIET_SECONDS", -1 if forgotten else 600)
    follower.write("a.log", rows_as(kind, 500))
    assert len(follower.new()) == 500
    os.unlink(follower.folder / "a.log")
    assert follower.new() == []
    longer = rows_as(kind, 501)
    for size in (0, 100, 2000) if kind == "csv" else ():
        follower.write("a.log", longer[:size], "wb")
        assert (follower.new(), follower.source.health.lag) == ([], size)
    follower.write("a.log", longer, "wb")
    assert follower.new() == ["500"]


@running_only
def test_a_packed_file_that_is_replaced_while_it_is_read_is_read_once(follower, monkeypatch):
    monkeypatch.setattr(files, "_PIECE_BYTES", 4000)
    follower.write("a.log", rows_as("gzip", 5000))
    first = follower.poll().batch.texts("id").to_pylist()
    assert 0 < len(first) < 5000
    follower.write("next", rows_as("gzip", 5001))
    os.replace(follower.folder / "next", follower.folder / "a.log")
    assert first + follower.new() + follower.new() == list(map(str, range(5001)))


def test_other_rows_moved_over_a_file_are_reported_once(follower, caplog):
    follower.write("a.log", "id,x\na,1\n")
    assert follower.new() == ["a"]
    follower.write("next", "id,x\nb,1\nc,1\n")
    os.replace(follower.folder / "next", follower.folder / "a.log")
    assert follower.new() + follower.new() == ["b", "c"]
    assert caplog.text.count("was truncated or replaced") == 1
