"""`streamdet tune`."""

import json
import re

import pytest
from support.daemons import SETTINGS

from streamdet.config.load import load_config


@pytest.mark.parametrize(
    "settings",
    [
        SETTINGS,
        SETTINGS.replace("[window]", '[window]\nby = "fraud"'),
        SETTINGS + '[alerts]\ncooldown = "2h"\n[[mute]]\nvalue = "c7"\n',
        SETTINGS.replace("warmup = 1000\n", "").replace("[window]", '[window]\nby = "fraud"')
        + '[alerts]\nbudget = "20/h"\n',
    ],
    ids=["plain", "groups", "cooldown", "early alerts and a budget"],
)
def test_tune_counts_what_replay_then_gives(export, tmp_path, settings):
    (tmp_path / "c.toml").write_text(settings)
    tuned = export("tune", "p.csv", "-c", "c.toml", "--budget", 200, "--write", "--out", "t.jsonl")
    assert tuned.returncode == 0, tuned.stderr
    trials = list(map(json.loads, (tmp_path / "t.jsonl").read_text().splitlines()))
    (chosen,) = [trial for trial in trials if trial["chosen"]]
    assert len(trials) >= 20
    assert 150 < chosen["per_day"] <= 200
    assert len(export("replay", "p.csv", "-c", "c.toml").events) == chosen["alerts"]
    written = (tmp_path / "c.toml").read_text()
    assert ("scale = " in written) == ("fraud" not in settings.split("[window]")[1][:20])
    assert "# copied into alerts" in written
    for trial in trials[::9]:
        (tmp_path / "d.toml").write_text(
            re.sub("radius = .*", f"radius = {trial['radius']}", written)
        )
        assert len(export("replay", "p.csv", "-c", "d.toml").events) == trial["alerts"]


def test_tune_without_a_config_writes_one(export, tmp_path):
    shown = export("tune", "p.csv", "--radii", "2.5", "--label", "fraud", "--write").stdout.decode()
    assert re.search(r"radius +alerts +a day +with others +precision +recall +amount limit", shown)
    assert load_config(tmp_path / "streamdet.toml").distance.radius == 2.5
