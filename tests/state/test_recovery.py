import re
import resource
import signal
import sqlite3
import sys
import tracemalloc
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from support import crash_at, streams
from support.daemons import FILE_SINK, SETTINGS, alerts_in, messages, traffic
from support.exports import unruly_payments
from support.kills import survive_kills
from support.product import (
    alerted,
    as_batch_with,
    as_csv,
    command,
    config_with,
    payments,
    run_pipeline,
)
from support.restarts import KINDS, run_with_restarts

from streamdet.core.errors import StreamdetError
from streamdet.state.checkpoint import Checkpoint
from streamdet.state.folders import open_folder


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(8))
def test_restarts_between_any_batches_change_no_event(tmp_path, small_pages, seed):
    rng = np.random.default_rng(seed)
    length, slide, delay = [(300, 70, 0), ("200s", "90s", "60s"), (300, 400, 90), ("5m", 99, 0)][
        seed % 4
    ]
    config = config_with(
        window={"length": length, "slide": slide, "warmup": 600, "min_records": 50},
        distance={"delay": delay},
        history={"max_entities": [25, 1000][seed // 4]},
        **({"lof": {"neighbors": 8, "top": 2, "min_score": 2.0}} if seed % 3 else {}),
    )
    records = unruly_payments(rng, 7000)
    records[3000:] = [(time, card, amount * 100) for time, card, amount in records[3000:]]
    cuts = streams.cuts(rng, len(records), 400)
    events = run_with_restarts(tmp_path, config, records, cuts, lambda: rng.random() < 0.3)
    assert {event["type"] for event in events} == set(KINDS)
    assert events == run_pipeline(config, records, kinds=KINDS)[0]


def test_disk_use_levels_off_with_ever_new_cards(tmp_path, small_pages):
    config = config_with(
        window={"length": 500}, distance={"delay": 0}, history={"max_entities": 500}
    )
    records = [(time, f"new{n}", amount) for n, (time, _, amount) in enumerate(payments(50_000))]
    sizes = []
    for first in (0, 25_000):
        cuts = [(start, start + 125) for start in range(first, first + 25_000, 125)]
        run_with_restarts(tmp_path, config, records, cuts, lambda: False, retain=1000)
        sizes.append(sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()))
    assert sizes[1] < 1.2 * sizes[0] < 600_000


def test_pages_open_without_streamdet(tmp_path, small_pages):
    records = payments(700)
    run_with_restarts(tmp_path, config_with(window={"warmup": 250}), records, [(0, 250)], None)
    (page,) = (tmp_path / "pages").iterdir()
    table = pa.ipc.open_file(page).read_all()
    assert table["number:amount"].to_pylist() == [amount for _, _, amount in records[:250]]
    assert table["origin"][0].as_py() == '["test","row",null,""]'


def test_state_from_a_newer_version_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.db")) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(StreamdetError, match=r"format 99.*upgrade"):
        open_folder(tmp_path)


@pytest.mark.parametrize("source", ["files", "kafka"])
def test_kills_lose_no_event_and_repeat_none(tmp_path, broker, source):
    events, expected = survive_kills(tmp_path, broker if source == "kafka" else None, kills=4)
    assert len(alerted(expected)) > 100
    assert events == expected


@pytest.fixture(scope="module")
def long_input(tmp_path_factory):
    """Several batches and pages long, and its alerts."""
    folder = tmp_path_factory.mktemp("long")
    data = b"".join(value + b"\n" for value in messages(traffic(36_000)))
    (folder / "a.jsonl").write_bytes(data)
    (folder / "c.toml").write_text(SETTINGS)
    return data, alerts_in(command("replay", "a.jsonl", "-c", "c.toml", cwd=folder).events)


@pytest.mark.parametrize("point", crash_at.POINTS)
def test_a_crash_inside_a_checkpoint_or_a_sink_write(daemon, long_input, point):
    data, expected = long_input
    daemon.append(
        "a.jsonl", data[: data.index(b"\n", len(data) // 2) + 1] if "sink" in point else data
    )
    daemon.start([sys.executable, crash_at.__file__, point, "1" if "sink" in point else "2"])
    assert daemon.process.wait(120) == -signal.SIGKILL
    (daemon.folder / "in" / "a.jsonl").write_bytes(data)
    assert alerts_in(daemon.start().until_read(36_000).events()) == expected


def test_a_full_disk_is_a_clear_error_and_loses_nothing(daemon, long_input):
    data, expected = long_input
    daemon.append("a.jsonl", data[:50_000])
    daemon.start().until(daemon.read)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (400_000, 400_000))
    daemon.append("a.jsonl", data[50_000:])
    assert daemon.process.wait(120) == 1
    assert re.fullmatch("error: .*(free space|too large).*", daemon.log().splitlines()[-1])
    assert alerts_in(daemon.start().until_read(36_000).events()) == expected


@pytest.mark.parametrize("damage", ["flip", "tear", "delete"])
def test_a_damaged_page_says_how_to_go_on(daemon, damage):
    daemon.append("a.csv", as_csv(traffic(12_000)))
    assert daemon.start().until_read(12_000).stop() == 0
    page = min((daemon.folder / "state" / "pages").iterdir())
    data = bytearray(page.read_bytes())
    data[len(data) // 2] ^= 1
    page.write_bytes(data if damage == "flip" else data[:1000])
    if damage == "delete":
        page.unlink()
    result = command("run", "-c", "c.toml", cwd=daemon.folder)
    assert result.returncode == 1
    assert f"{page.name} is damaged or missing" in result.stderr
    assert command("relearn", "-c", "c.toml", cwd=daemon.folder).returncode == 0
    before = daemon.events()
    daemon.append("a.csv", "x,2026-03-03T00:00:00,c1,shop,5\n")
    assert daemon.start().until_read(12_001).events() == before


def test_a_restart_judges_its_first_record_and_keeps_the_window_under_another_radius(daemon):
    daemon.append("a.csv", as_csv(payments(3000)))
    assert daemon.start().until_read(3000).stop() == 0
    daemon.configure(settings=SETTINGS + "radius = 20.0\n")
    daemon.append(
        "a.csv", "mild,2026-03-01T08:00:00,c1,s,500\nhuge,2026-03-01T08:00:01,c2,s,9000\n"
    )
    alert = daemon.start().until_read(3002).events()[-1]
    assert (alert["record_id"], daemon.log().count("warm-up ended")) == ("huge", 1)
    assert "of 1,000" in alert["summary"]
    assert "mild" not in str(daemon.events())


def test_other_features_say_what_to_do(daemon):
    daemon.append("a.csv", as_csv(payments(3000)))
    daemon.start().until_read(3000).stop()
    daemon.configure(settings=SETTINGS.replace("abs = true }", "abs = false }"))
    result = command("run", "-c", "c.toml", cwd=daemon.folder)
    assert (result.returncode, "streamdet relearn" in result.stderr) == (2, True)
    assert b"features have changed" in command("relearn", "-c", "c.toml", cwd=daemon.folder).stdout
    daemon.append("a.csv", "huge,2026-03-01T08:00:01,c2,s,9000\n")
    assert daemon.start().until_read(3001).events()[-1]["record_id"] == "huge"


def test_relearn_loses_neither_records_to_a_typo_nor_the_warm_ups_alerts(daemon):
    header, *rows = as_csv(traffic(1000)).splitlines(keepends=True)
    daemon.append("a.csv", header + "".join(rows[:500]))
    daemon.start().until_read(500).stop()
    daemon.configure(settings=SETTINGS.replace('field = "amount"', 'field = "amuont"'))
    assert command("relearn", "-c", "c.toml", cwd=daemon.folder).returncode == 2
    daemon.configure(settings=SETTINGS.replace("versus_card", "ratio"))
    assert command("relearn", "-c", "c.toml", cwd=daemon.folder).returncode == 0
    daemon.append("a.csv", "".join(rows[500:]))
    assert 96 in alerted(daemon.start().until_read(1000).events())


def test_history_primes_the_window_and_raises_nothing(daemon):
    records = traffic(5000)
    header, *rows = as_csv(records).splitlines(keepends=True)
    (daemon.folder / "history.csv").write_text(header + "".join(reversed(rows[:4000])))
    (daemon.folder / "all.csv").write_text(as_csv(records))
    daemon.configure(sinks=FILE_SINK + '[state]\nprime = ["history.csv"]\n')
    daemon.append("a.csv", header + "".join(rows[4000:]))
    found = alerts_in(daemon.start().until_read(1000).events(), without=("source", "id"))
    everything = command("replay", "all.csv", "-c", "c.toml", cwd=daemon.folder).events
    expected = alerts_in(everything, without=("source", "id"))
    assert found == [alert for alert in expected if int(alert["record_id"]) >= 4000] != []


@pytest.mark.parametrize("warmup", [10, 1000])
def test_a_trickle_in_many_groups_costs_little_disk_and_memory(tmp_path, warmup):
    groups, config = 10, config_with(window={"by": "shop", "warmup": warmup})
    batch = as_batch_with(traffic(groups * 160), text_shop=[str(n) for n in range(groups)] * 160)

    def used():
        database.run("PRAGMA wal_checkpoint(TRUNCATE)")
        disk = sum(path.stat().st_size for path in tmp_path.rglob("*"))
        return disk, tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes()

    with closing(open_folder(tmp_path)) as database:
        checkpoint = Checkpoint(database, config)
        pipeline, _ = checkpoint.restore(["alert"])
        for commit in range(160):
            if commit == 60:
                tracemalloc.start()
                before = used()
            step = pipeline.process(batch.slice(commit * groups, (commit + 1) * groups))
            with database.transaction():
                checkpoint.save(pipeline, step)
        disk, memory = (
            (now - then) / (100 * groups) for now, then in zip(used(), before, strict=True)
        )
        tracemalloc.stop()
    assert disk <= 600
    assert memory <= 2000
