"""A mended change of unit, through restarts, reloads and the commands that look back."""

import tomllib
from contextlib import closing

import msgspec
import pytest
from support.daemons import SETTINGS, alerts_in
from support.product import alerted, as_batch, as_csv, command, config_with, payments, run_pipeline
from support.restarts import KINDS, run_with_restarts

from streamdet.pipeline.pipeline import Pipeline
from streamdet.state.checkpoint import Checkpoint
from streamdet.state.folders import open_folder

RECORDS = [
    (time, card, amount * (100 if 2000 <= n < 5000 else 1) * (30 if n % 450 == 7 else 1))
    for n, (time, card, amount) in enumerate(payments(8000, cards=50))
]
TABLES = {
    "window": {"length": 1500, "slide": 400, "warmup": 900},
    "features": {"spent": {"field": "amount", "sum": "1h"}, "burst": {"count": "1h", "scale": 9.0}},
    "distance": {"delay": "20m"},
    "lof": {"neighbors": 8},
}


@pytest.mark.parametrize("size", [700, 3100])
def test_slides_that_wait_through_mends_and_restarts_give_the_same_events(
    tmp_path, small_pages, size
):
    """LOF is never let finish before a restart, until the input has ended."""
    config, batch, raised = (
        config_with(**TABLES, state={"retain_records": 0}),
        as_batch(RECORDS),
        [],
    )
    with closing(open_folder(tmp_path)) as database:
        for start in range(0, 8000, size):
            pipeline, _ = (checkpoint := Checkpoint(database, config)).restore(KINDS)
            step = pipeline.process(batch.slice(start, min(start + size, 8000)))
            with database.transaction():
                checkpoint.save(pipeline, step)
            raised += step.events
        pipeline, step = Checkpoint(database, config).restore(KINDS)
    raised += pipeline.run_jobs(step).events + pipeline.run_jobs(pipeline.finish()).events
    events = msgspec.to_builtins([each.event for each in raised])
    expected, unbroken = run_pipeline(config, RECORDS, kinds=KINDS)
    assert sorted(events, key=str) == sorted(expected, key=str)
    assert unbroken.summary().mends == 2


def test_no_record_of_a_mends_block_is_judged_again():
    events, _ = run_pipeline(config_with(**TABLES), RECORDS[:4990], kinds=KINDS)
    mend = next(place for place, event in enumerate(events) if "factor" in event)
    assert set(alerted(events[mend:])) == {4057, 4507, 4957}


@pytest.mark.parametrize(
    ("before", "after", "is_mended"),
    [
        (None, None, True),
        (40.0, 40.0, True),
        (40.0, None, True),
        (40.0, 55.0, False),
        (None, 55.0, False),
    ],
)
def test_a_mend_outlives_a_reload_unless_the_scale_is_edited(tmp_path, before, after, is_mended):
    first, second = (
        config_with(
            window=TABLES["window"], features={"amount": {"field": "amount", "scale": scale}}
        )
        for scale in (before, after)
    )
    run_with_restarts(tmp_path, first, RECORDS, [(0, 4500)], None)
    with closing(open_folder(tmp_path)) as database:
        scale = Checkpoint(database, second).restore(KINDS)[0].summary().scales["amount"]
    assert scale == (pytest.approx(4000, rel=0.15) if is_mended else after)


def test_the_daemon_mends_and_explain_tune_and_relearn_follow(daemon):
    def run(*arguments):
        result = command(*arguments, "-c", "c.toml", cwd=daemon.folder)
        assert result.returncode == 0, result.stderr
        return result

    header, *rows = as_csv(RECORDS[:5000]).splitlines(keepends=True)
    daemon.append("a.csv", header + "".join(rows[:4300]))
    metrics = daemon.start().until_read(4300).metrics()
    assert (metrics["unit_mends_total"], metrics["drift_ratio:amount"]) == (1, 1)
    assert daemon.log().count("changed its unit") == 1
    assert daemon.stop() == 0
    alerts = {alert["record_id"]: alert for alert in alerts_in(daemon.events())}
    for record in ("1807", "3999", "4057"):
        for files in ([], ["in/a.csv"]):
            (told,) = run("explain", record, *files, "--json").events
            assert (told["score"], told["nearest"]) == (
                alerts[record]["score"],
                alerts[record]["nearest"],
            )

    assert b"learnt from 1,300 records" in run("relearn").stdout
    daemon.configure(
        settings=SETTINGS.replace("[window]", 'burst = { count = "1h", scale = 9.0 }\n[window]')
    )
    assert b"rebuilt from 1,300" in run("relearn").stdout
    daemon.append("a.csv", "".join(rows[4300:]))
    assert [n for n in alerted(daemon.start().until_read(5000).events()) if n >= 4300] == [
        4507,
        4957,
    ]

    run("tune", "in/a.csv", "--radii", "1", "--write")
    written = tomllib.loads((daemon.folder / "c.toml").read_text())
    assert 30 < written["features"]["amount"]["scale"] < 50


def test_the_first_record_that_a_restart_needs_never_goes_back():
    """Or it would lie in a page that has been deleted."""
    pipeline, batch, firsts = Pipeline(config_with(**TABLES), KINDS), as_batch(RECORDS), []
    for start in range(0, 8000, 100):
        step = pipeline.process(batch.slice(start, start + 100))
        if start < 3000:
            pipeline.run_jobs(step)
        if window := pipeline.groups[""].window:
            firsts.append(window.state().first)
    assert firsts == sorted(firsts)
