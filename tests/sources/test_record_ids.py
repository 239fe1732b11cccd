"""Records without an id are known by their file and line."""

import json
import os

from support.daemons import SETTINGS
from support.product import as_csv, command, payments


def test_files_of_one_name_give_distinct_ids_and_one_folder_keeps_its_ids(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "tx.csv").write_text("amount\n" + "1.5\n2.5\n" * 50 + "900\n")
    both = command("replay", "a/tx.csv", tmp_path / "b/tx.csv", cwd=tmp_path).events
    assert [event["record_id"] for event in both] == ["a/tx.csv:102", "b/tx.csv:102"]
    assert both[0]["id"] != both[1]["id"]
    assert command("replay", "a/tx.csv", cwd=tmp_path).events[0]["record_id"] == "tx.csv:102"
    explained = command("explain", "b/tx.csv:102", "a/tx.csv", "b/tx.csv", "--json", cwd=tmp_path)
    assert [each["source"]["file"] for each in explained.events] == ["b/tx.csv"]


def test_a_line_that_grows_after_it_was_judged_is_no_duplicate(daemon):
    daemon.configure(settings=SETTINGS + "[dedupe]\n")
    daemon.append("a.csv", as_csv(payments(1000)) + "late,2026-03-01T03:00:00,c1,shop,50")
    os.utime(daemon.folder / "in" / "a.csv", (0, 0))
    daemon.start().until_read(1001)
    daemon.append("a.csv", "000\n")
    assert daemon.until_read(1002).events()[-1]["record_id"] == "late"
    assert "error" in [json.loads(line)["level"] for line in daemon.log().splitlines()]
