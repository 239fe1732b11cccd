"""Damage to the database is noticed."""

import os
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from support.product import command

from streamdet.core.errors import StreamdetError
from streamdet.state.folders import open_folder
from streamdet.storage.journal import Entry, Journal


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("how", [os.unlink, lambda path: os.truncate(path, 0)])
def test_an_empty_database_beside_pages_is_refused(stopped, how):
    how(stopped.folder / "state" / "state.db")
    before = contents(stopped.folder)
    result = command("run", "--check", "-c", "c.toml", cwd=stopped.folder)
    assert (result.returncode, "restore the folder" in result.stderr) == (1, True)
    assert contents(stopped.folder) == before


def test_a_changed_radius_in_the_checkpoint_is_noticed(stopped):
    path = stopped.folder / "state" / "state.db"
    with closing(sqlite3.connect(path)) as database:
        database.execute("VACUUM")
    data = path.read_bytes()
    place = data.index(b'"radius":') + len(b'"radius":')
    path.write_bytes(data[:place] + b"9" + data[place + 1 :])
    result = command("run", "--check", "-c", "c.toml", cwd=stopped.folder)
    assert (result.returncode, "restore the folder from a backup" in result.stderr) == (1, True)


def test_any_changed_byte_of_the_database_is_harmless_or_noticed(tmp_path, caplog):
    def everything():
        with closing(open_folder(tmp_path)) as database:
            values = [database.load(kind) for kind in ("group", "position")]
            return values, Journal(database).read(0, ["alert"], 99)[0]

    with closing(open_folder(tmp_path)) as database:
        database.save("group", {"": {"radius": 1.07}, "EUR": [1, 2]})
        database.save("position", {"file:1": {"offset": 12345}})
        Journal(database).append([Entry("alert", n, "card", b'{"n":%d}' % n) for n in range(3)])
    expected, data = everything(), (tmp_path / "state.db").read_bytes()
    rng, noticed = np.random.default_rng(0), 0
    for place in rng.choice(np.flatnonzero(np.frombuffer(data, np.uint8)), 600).tolist():
        changed = bytes([data[place] ^ 1 << rng.integers(8)])
        (tmp_path / "state.db").write_bytes(data[:place] + changed + data[place + 1 :])
        caplog.clear()
        try:
            assert everything() == expected or "is damaged" in caplog.text, place
        except StreamdetError:
            noticed += 1
    assert noticed > 300
