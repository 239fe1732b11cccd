from pathlib import Path

import pytest
from support.product import DEFAULT_CONFIG, config_with

from streamdet.config.endpoints import check_addresses
from streamdet.config.load import load_config
from streamdet.config.units import parse_span
from streamdet.core.errors import ConfigError

MANY_FEATURES = "[features]\n" + "".join(f'f{n} = {{ field = "x" }}\n' for n in range(10_000))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("fraction", "fracton", "unknown key 'distance.fracton'; did you mean 'fraction'"),
        ("[window]", "[windows]", "unknown key 'windows'; did you mean 'window'"),
        ("ratio_to", "ratio", "'features.versus_card.ratio'; did you mean 'ratio_to'"),
        ('"mean"', '"means"', "ratio_to cannot be 'means'; did you mean 'mean'"),
        ('field = "amount", abs = true }', "abs = true }", "features.amount needs a field"),
        ("0.998", '"high"', "distance.fraction: expected number, got text"),
        ("0.998", "1.5", "distance.fraction: expected number < 1"),
        ("fraction = 0.998", "radius = nan", "distance.radius"),
        ('"1d"', '"1 day"', "distance.delay = '1 day' is not a duration"),
        ("slide = 1000", "slide = 0", "window.slide must be 1 to"),
        ('time = "time"', "", "distance.delay is a duration, so fields.time"),
        ("length = 10000", "length = 5", "can never hold"),
        (', ratio_to = "mean"', "", "needs a history"),
        ("[features]", MANY_FEATURES, "10,002 entries; the limit is 64"),
        ("[features]", "[features", "not a TOML file"),
        ("[features]", "x = " + "[" * 10_000 + "\n[features]", "not a TOML file"),
        ("[features]", "#" * 2_000_000 + "\n[features]", "at most 1 MB"),
        ("[features]", '[[sink]]\ntype = "file"\n[features]', "path"),
        ("[features]", '[source]\nencoding = "klingon"\n[features]', "source.encoding"),
    ],
    ids=range(19),
)
def test_a_bad_config_says_what_is_wrong(tmp_path, old, new, message):
    path = tmp_path / "config.toml"
    path.write_text(DEFAULT_CONFIG.replace(old, new, 1))
    with pytest.raises(ConfigError, match=message):
        load_config(path)


def test_durations():
    seconds = [
        parse_span("key", text).microseconds / 1e6 for text in ["90s", "1h30m", "0.1 d", "5ms"]
    ]
    assert seconds == [90, 5400, 8640, 0.005]


@pytest.mark.parametrize("path", sorted((Path(__file__).parents[2] / "configs").glob("*.toml")))
def test_the_sample_configs_load(path):
    assert load_config(path).features


def test_a_sink_under_a_deep_glob_would_be_read_back():
    ends = {
        "source": {"paths": ["in/**/*.jsonl"]},
        "sink": [{"type": "file", "path": "in/a/b/o.jsonl"}],
    }
    with pytest.raises(ConfigError, match="would read the sink"):
        check_addresses(config_with(**ends))
