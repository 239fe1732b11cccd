"""`streamdet explain`."""

from support.daemons import SETTINGS, messages
from support.exports import FRAUDS, RECORDS
from support.product import DEFAULT_CONFIG, as_csv, command


def explained(run, *arguments):
    result = run("explain", *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return result.events


def test_explain_from_a_file_and_from_state_agree_with_the_alerts(daemon):
    def run(*arguments):
        return command(*arguments, "-c", "c.toml", cwd=daemon.folder)

    muted, delay = RECORDS[FRAUDS[20]][1], SETTINGS.replace('"1d"', '"20m"')
    daemon.configure(settings=delay + f'[lof]\nneighbors = 10\n[[mute]]\nvalue = "{muted}"\n')
    daemon.append("a.jsonl", b"\n".join(messages(RECORDS)) + b"\n")
    daemon.start().until_read(3000).until(lambda: not daemon.metrics()["lof_waiting_slides"])
    alerts = {e["record_id"]: e for e in daemon.events() if e.get("detector") == "distance"}
    for number in (FRAUDS[2], FRAUDS[20], FRAUDS[-1], 2500):
        (stored,) = explained(run, number)
        assert [stored] == explained(run, number, "in/a.jsonl")
        assert stored["flagged"] == (str(number) in alerts)
        assert (stored["distance"], stored["lof"] > 0) == (stored["score"], True)
        assert (stored["score"] > 1) == (number in FRAUDS)
        for key in ("score", "features", "nearest") if stored["flagged"] else ():
            assert stored[key] == alerts[str(number)][key]
    assert f"suppressed because card {muted} is muted" in run("explain", FRAUDS[20]).stdout.decode()
    assert b"2500 was not flagged" in run("explain", 2500).stdout
    assert "no retained record has the id" in run("explain", "nobody").stderr


def test_explain_says_why_a_row_was_never_judged(tmp_path):
    rules = '[dedupe]\n[filter]\nmerchant = "shop"\n'
    (tmp_path / "c.toml").write_text(DEFAULT_CONFIG + rules)
    odd = "7,2026-03-02,c1,shop,5\nx,2026-03-02,c1,kiosk,5\ny,2026-03-02,c1,shop,n/a\n"
    (tmp_path / "p.csv").write_text(as_csv(RECORDS[:100]) + odd)

    def run(*arguments):
        return command(*arguments, "p.csv", "-c", "c.toml", cwd=tmp_path)

    assert "repeats an id" in explained(run, 7)[1]["reasons"][0]
    assert explained(run, "x")[0]["reasons"] == [
        "not judged: filter.merchant leaves it out, as merchant is kiosk"
    ]
    for name in ("p.csv:104", "y"):
        assert "amount 'n/a' is not a finite number" in explained(run, name)[0]["reasons"][0]
    assert "no record has the id" in run("explain", "z").stderr
