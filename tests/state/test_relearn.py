"""`streamdet relearn` deletes no intact record."""

import pytest
from support.daemons import FILE_SINK, SETTINGS, traffic
from support.product import alerted, as_csv, command, payments

HEADER, *ROWS = as_csv(traffic(4000)).splitlines(keepends=True)


def webhook(web, more=""):
    return f'{FILE_SINK}[[sink]]\ntype = "webhook"\nurl = "{web.url}/hook"\n{more}\n'


@pytest.mark.parametrize("factor", [100, 0.01])
def test_without_adapt_a_change_of_unit_is_told_floods_no_webhook_and_waits_for_relearn(
    daemon, web, factor
):
    honest = payments(9000, seconds_apart=0.1)
    records = [
        (int(t), card, amount * (factor if n >= 3000 else 1))
        for n, (t, card, amount) in enumerate(honest)
    ]
    records[8500] = (*records[8500][:2], 5000 * factor)
    header, *rows = as_csv(records).splitlines(keepends=True)
    daemon.configure(
        sinks=webhook(web), settings=SETTINGS.replace("[window]", "[window]\nadapt = false")
    )
    daemon.append("a.csv", header + "".join(rows[:6000]))
    assert daemon.start().until_read(6000).metrics()["drift_ratio:amount"] > 50
    assert "amount" in [event["feature"] for event in daemon.events() if event["type"] == "drift"]
    assert daemon.stop() == 0
    sent = web.accepted()
    assert len(sent) < 400
    assert sum(event.get("count", 1) for event in sent) == len(alerted(daemon.events()))
    assert command("relearn", "-c", "c.toml", cwd=daemon.folder).returncode == 0
    daemon.append("a.csv", "".join(rows[6000:]))
    later = [
        number for number in alerted(daemon.start().until_read(9000).events()) if number >= 6000
    ]
    assert 8500 in later
    assert len(later) < 15


def test_relearn_without_drift_keeps_the_window(daemon):
    daemon.append("a.csv", HEADER + "".join(ROWS))
    daemon.start().until_read(4000)
    assert "in use" in command("relearn", "-c", "c.toml", cwd=daemon.folder).stderr
    daemon.stop()
    assert b"history are kept" in command("relearn", "-c", "c.toml", cwd=daemon.folder).stdout
    assert daemon.start().until_ready().metrics()["waiting_records"] == 3000


def stored(daemon, column):
    pages = sorted((daemon.folder / "state" / "pages").iterdir())
    result = command("scan", "state", "--columns", column, "--top", 1, cwd=daemon.folder)
    assert pages
    return result.stderr


def test_relearn_after_a_new_feature_keeps_every_record_and_history(stopped):
    more = SETTINGS.replace("[window]", 'seen = { count = "30d", scale = 1e6 }\n[window]')
    stopped.configure(settings=more)
    assert command("relearn", "-c", "c.toml", cwd=stopped.folder).returncode == 0
    assert "read 24,128," in stored(stopped, "seen")
    stopped.append("a.csv", "huge,2026-03-03T13:00:00,c1,shop,9e6\n")
    alerts = [e for e in stopped.start().until_read(24_129).events() if e["type"] == "alert"]
    earlier = sum(card == "c1" for _, card, _ in traffic(24_128))
    assert [(e["record_id"], e["features"]["seen"]["value"]) for e in alerts] == [
        ("huge", earlier + 1)
    ]
    assert stopped.metrics()["window_records"] == 1500


def test_relearn_after_damage_keeps_the_intact_records(daemon):
    header, *rows = as_csv(traffic(19_000)).splitlines(keepends=True)
    daemon.append("a.csv", header)
    daemon.start()
    for start, end in [(0, 9000), (9000, 18_000), (18_000, 19_000)]:
        daemon.append("a.csv", "".join(rows[start:end]))
        daemon.until_read(end)
    daemon.stop()
    max((daemon.folder / "state" / "pages").iterdir()).unlink()
    assert command("relearn", "-c", "c.toml", cwd=daemon.folder).returncode == 0
    assert "read 10,000," in stored(daemon, "amount")
    before = alerted(daemon.events())
    daemon.append("a.csv", "19000,2026-03-03T00:00:00,c1,shop,9e9\n")
    assert alerted(daemon.start().until_read(19_001).events()) == [*before, 19_000]
