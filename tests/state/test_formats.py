"""State that earlier versions stored. A folder in `states/` is never changed once it is released.

Run as a script, it stores one for the current format. Version 0.1.0 also left `1-killed`, when it
was killed while it wrote to its sink with LOF's slides still to do; `1-lone`, with the settings
`LONE`; and `1-twins`, with SHOP in place of kiosk.
"""

import json
import shutil
import signal
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from support.daemons import Daemon, alerts_in, messages
from support.product import MARCH, STREAMDET, command

from streamdet.state.migrations import FORMAT_VERSION

STATES = Path(__file__).parents[1] / "states"
SETTINGS = """
[fields]
id = "id"
time = "time"
entity = "card"
[features]
amount = { field = "amount" }
versus_card = { field = "amount", ratio_to = "mean" }
shops = { field = "merchant", distinct = "1h" }
gap = { since_last = "1h", scale = 3600.0 }
rare = { field = "merchant", rarity = true, scale = 9.0 }
[window]
length = 200
by = "merchant"
[dedupe]
[distance]
min_neighbors = 5
delay = "2m"
[lof]
neighbors = 10
[alerts]
cooldown = "1h"
"""
LONE = SETTINGS.replace('by = "merchant"', "")
# With small pages and early snapshots, so that a small folder has some of everything.
THRIFTY = """
from streamdet.cli.main import main
from streamdet.state import history_store
from streamdet.storage import record_log
history_store._MIN_SNAPSHOT_GAP, record_log.PAGE_ROWS = 300, 300
main()
"""
STORED = 600
COUNTED = ("records_total", "alerts_total", "suppressed", "entities", "window_records", "groups")


def lines(start, end):
    """Without a random generator, whose numbers could change. Some ids come again later."""
    records = [
        (MARCH + 9 * n, f"c{n * 5 % 8}", 500.0 + 40 * n if n % 37 == 0 else 20 + n * n % 3001 / 100)
        for n in range(1200)
    ]
    values = messages(records)
    values[::10] = [value.replace(b"shop", b"kiosk") for value in values[::10]]
    values[700:705] = values[100:105]
    return b"".join(value + b"\n" for value in values[start:end])


def read(daemon, name, start, end, launcher=STREAMDET, settings=SETTINGS):
    daemon.configure(settings=settings)
    daemon.append(name, lines(start, end))
    daemon.start(launcher).until_read(end).until(lambda: not daemon.metrics()["lof_waiting_slides"])
    metrics = daemon.until_read(end).metrics()
    assert daemon.stop() == 0
    return {name: value for name, value in metrics.items() if name.startswith(COUNTED)}


def flagged(daemon):
    """The alerts in the journal, suppressed or not."""
    with closing(sqlite3.connect(daemon.folder / "state" / "state.db")) as database:
        events = [json.loads(body) for (body,) in database.execute("SELECT body FROM events")]
    return [
        event.get("alert", event) for event in events if event["type"] in ("alert", "suppressed")
    ]


def frauds_in(alerts):
    """The spanning features of the frauds after the stored records, by record."""
    return {
        int(each["record_id"]): [
            each["features"][name]["value"] for name in ("shops", "gap", "rare")
        ]
        for each in alerts
        if int(each["record_id"]) in range(629, 1200, 37) and each["detector"] == "distance"
    }


def without_alerts(counts):
    """Format 1 has learnt other scales, so its mildest alerts differ."""
    return {name: count for name, count in counts.items() if "alerts" not in name}


@pytest.mark.parametrize("stored", sorted(STATES.glob("[0-9]")), ids=lambda path: path.name)
def test_stored_state_opens_and_carries_on(daemons, stored):
    resumed, fresh = daemons(), daemons()
    shutil.copytree(stored, resumed.folder / "state")
    read(fresh, "a.jsonl", 0, STORED)
    read(resumed, "b.jsonl", STORED, 650)
    read(fresh, "b.jsonl", STORED, 650)
    counts, expected = (read(each, "b.jsonl", 650, 1200) for each in (resumed, fresh))
    assert without_alerts(counts) == without_alerts(expected)
    assert counts["records_total:duplicate"] == 5
    assert counts["suppressed_alerts_total"] > 0
    assert frauds_in(flagged(resumed)) == frauds_in(flagged(fresh))
    assert len(frauds_in(flagged(fresh))) > 10
    if stored.name == str(FORMAT_VERSION):
        assert counts == expected
        assert sorted(map(str, flagged(resumed))) == sorted(map(str, flagged(fresh)))
    old, new = (each.start().until_read(1200).alerts(record_id="37") for each in (resumed, fresh))
    assert {alert["time"] for alert in old} == {alert["time"] for alert in new} != set()
    assert 'class="row quiet' in resumed.ask(f"/entity?id={old[0]['entity_key']}")[2]
    assert b"37 was flagged" in command("explain", 37, "-c", "c.toml", cwd=resumed.folder).stdout


def test_a_lone_group_of_format_1_hands_its_snapshot_on(daemons):
    resumed, fresh = daemons(), daemons()
    shutil.copytree(STATES / "1-lone", resumed.folder / "state")
    read(fresh, "a.jsonl", 0, STORED, settings=LONE)
    for start, end in [(STORED, 650), (650, 1200)]:
        for daemon in (resumed, fresh):
            read(daemon, "b.jsonl", start, end, settings=LONE)
    assert frauds_in(flagged(resumed)) == frauds_in(flagged(fresh)) != {}


def test_groups_of_format_1_that_differ_in_case_become_one_and_strand_no_record(daemon):
    shutil.copytree(STATES / "1-twins", daemon.folder / "state")
    counts = read(daemon, "b.jsonl", STORED, 1200)
    groups = {each["record_id"]: each["group"] for each in flagged(daemon)}
    assert (groups["370"], groups["666"], counts["groups:judging"]) == ("SHOP", "shop", 2)


def test_the_current_format_has_its_folder_and_a_newer_one_is_refused(daemon):
    shutil.copytree(STATES / str(FORMAT_VERSION), daemon.folder / "state")
    with closing(sqlite3.connect(daemon.folder / "state" / "state.db")) as database:
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    for arguments in (["run", "-c", "c.toml"], ["scan", "state", "--top", 1]):
        result = command(*arguments, cwd=daemon.folder)
        assert (result.returncode, "upgrade streamdet" in result.stderr) == (1, True)


def stored_format(folder):
    with closing(sqlite3.connect(folder / "state.db")) as database:
        return database.execute("PRAGMA user_version").fetchone()[0], list(database.iterdump())


def test_a_folder_that_the_release_left_in_mid_run_loses_and_repeats_no_alert(daemons):
    resumed, fresh = daemons(), daemons()
    shutil.copytree(STATES / "1-killed", resumed.folder, dirs_exist_ok=True)
    counts, expected = (read(each, "a.jsonl", 0, 1200) for each in (resumed, fresh))
    assert without_alerts(counts) == without_alerts(expected)
    sent = [(each["detector"], each["record_id"]) for each in alerts_in(resumed.events())]
    assert (
        len(set(sent)) == len(sent) == counts["alerts_total:lof"] + counts["alerts_total:distance"]
    )
    assert {("distance", "111"), ("lof", "222"), ("lof", "296")} <= set(sent)
    assert frauds_in(flagged(resumed)) == frauds_in(flagged(fresh))


KILLED_HALFWAY = """
import os, signal
from streamdet.cli.main import main
from streamdet.storage import database
calls, checksum = iter(range(40)), database.checksum
def dying(*values):
    if next(calls, None) is None:
        os.kill(os.getpid(), signal.SIGKILL)
    return checksum(*values)
database.checksum = dying
main()
"""


def test_only_a_finished_upgrade_changes_an_older_folder(daemon):
    state = shutil.copytree(STATES / "1", daemon.folder / "state")
    daemon.configure(settings=SETTINGS)
    before = stored_format(state)
    assert b"37 was flagged" in command("explain", 37, "-c", "c.toml", cwd=daemon.folder).stdout
    assert command("scan", state, "--group", "shop", "--top", 1).events
    assert b"state: ok" in command("run", "--check", "-c", "c.toml", cwd=daemon.folder).stdout
    assert daemon.start([sys.executable, "-c", KILLED_HALFWAY]).process.wait(60) == -signal.SIGKILL
    assert stored_format(state) == before
    assert daemon.start().until_read(STORED).stop() == 0
    assert stored_format(state)[0] == FORMAT_VERSION


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        maker = Daemon(Path(scratch))
        for start, end in [(0, 350), (350, STORED)]:
            read(maker, "a.jsonl", start, end, [sys.executable, "-c", THRIFTY])
        with closing(sqlite3.connect(maker.folder / "state" / "state.db")) as stored:
            stored.execute("VACUUM")
        shutil.copytree(maker.folder / "state", STATES / str(FORMAT_VERSION))
