import numpy as np
import pyarrow as pa
import pytest
from oracles import naive_features
from oracles.naive_pipeline import DAY, Clock, Means
from support import streams
from support.product import MARCH, YEAR_2099, as_batch_with, config_with, payments, run_pipeline
from support.restarts import KINDS, run_with_restarts

from streamdet.core.errors import ConfigError
from streamdet.features.keys import hash_texts
from streamdet.pipeline.pipeline import Pipeline

FEATURES = {
    "amount": None,
    "versus_card": None,
    "count": {"count": "10m"},
    "sum": {"field": "amount", "abs": True, "sum": "10m"},
    "distinct": {"field": "shop", "distinct": "10m"},
    "gap": {"since_last": "10m"},
    "speed": {"speed": ["lat", "lon"]},
    "rare": {"field": "shop", "rarity": True},
    "rare_for_card": {"field": "shop", "rarity": True, "by": "card"},
    "log": {"field": "amount", "log": True},
    "hour": {"time_of_day": True},
}


def rich_records(rng, count):
    """With late records, blanks, a busy card, and a spell in 2099 that stream time follows."""
    times = MARCH + streams.bursty_times(rng, count) * 5 - (rng.random(count) < 0.1) * 400
    times[[900, 1500, 1501, 1502]] = YEAR_2099
    return [
        (
            int(time),
            rng.choice([None, "busy", f"c{rng.integers(60)}"], p=[0.02, 0.2, 0.78]),
            round(rng.normal(20, 30), 2),
            rng.choice([None, *"abcdefg"]),
            None if rng.random() < 0.2 else (rng.uniform(-90, 90), rng.uniform(-180, 180)),
        )
        for time in times
    ]


def rich_batch(records):
    places = np.array([place or (np.nan, np.nan) for *_, place in records])
    return as_batch_with(
        [record[:3] for record in records],
        text_shop=pa.array([record[3] for record in records], pa.string()),
        number_lat=places[:, 0],
        number_lon=places[:, 1],
    )


def values_of(config, batch, cuts):
    pipeline = Pipeline(config, ())
    runs = [run for cut in cuts for _, run in pipeline.process(batch.slice(*cut)).records]
    order = np.argsort(np.concatenate([run.batch.sequence() for run in runs]))
    values = np.concatenate([run.values for run in runs])[order].tolist()
    return [dict(zip(config.features, row, strict=True)) for row in values]


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(4))
def test_every_feature_equals_the_oracle_under_any_cut(seed):
    rng, most = np.random.default_rng(seed), [20, 10_000][seed % 2]
    records, clock, stamps, returns = rich_records(rng, 3200), Clock(DAY), [], set()
    for number, record in enumerate(records):
        if clock.tick(record[0]):
            returns.add(number)
        stamps.append(clock.now)
    assert returns
    window = {"length": 200, "by": "shop"} if seed == 3 else {"length": 300}
    config = config_with(features=FEATURES, window=window, history={"max_entities": most})
    found = values_of(config, rich_batch(records), streams.cuts(rng, len(records), 500))
    expected = naive_features.features(records, stamps, returns, 600, most)
    for name in config.features.keys() - (
        {"sum"} if seed == 3 else set()
    ):  # a sum is a group's own
        own, true = ([row[name] for row in rows] for rows in (found, expected))
        assert own == pytest.approx(true, rel=1e-9, abs=1e-9), name


@pytest.mark.kernels
@pytest.mark.usefixtures("small_pages")
@pytest.mark.parametrize("seed", range(3))
def test_every_feature_is_restored(tmp_path, seed):
    rng = np.random.default_rng(seed)
    history = {"max_entities": [20, 10_000][seed % 2]}
    window = {"length": 300, "by": "shop"} if seed else {"length": 300}
    config = config_with(features=FEATURES, window=window, history=history)
    batch, cuts = rich_batch(rich_records(rng, 3200)), streams.cuts(rng, 3200, 300)
    events = run_with_restarts(tmp_path, config, batch, cuts, lambda: rng.random() < 0.4)
    assert sum(event["type"] == "alert" for event in events) > 20
    assert events == run_pipeline(config, batch, kinds=KINDS)[0]


@pytest.mark.kernels
def test_where_measures_each_record_against_those_that_met_it():
    """It gets what it would among those alone, but counts itself only if it meets it too."""
    records = rich_records(np.random.default_rng(0), 1600)[:400]
    stamps = np.maximum.accumulate([record[0] for record in records]).tolist()
    records = [(stamp, *record[1:]) for stamp, record in zip(stamps, records, strict=True)]
    histories = ("count", "sum", "distinct", "gap", "speed", "rare", "rare_for_card")
    selective = {name: FEATURES[name] | {"where": {"amount": {"min": 20}}} for name in histories}
    ratio = {"field": "amount", "ratio_to": "mean", "where": {"amount": {"min": 20}}}
    config = config_with(features=selective | {"ratio": ratio}, window={"warmup": 50})
    found = values_of(config, rich_batch(records), [(0, 130), (130, 400)])
    start = np.median([record[2] for record in records[:50]])
    for number in range(0, 400, 3):
        time, card, amount, _, _ = record = records[number]
        met = [each for each in records[:number] if each[2] >= 20]
        times = [each[0] for each in (*met, record)]
        expected = naive_features.features([*met, record], times, (), 600, 10_000)[-1]
        if amount < 20:
            recent = [each for each in met if card and each[1] == card and each[0] > time - 600]
            expected["count"], expected["sum"] = len(recent), sum(each[2] for each in recent)
            expected["distinct"] = len({each[3] for each in recent} - {None})
        means = Means(start, 10_000)
        expected["ratio"] = [means.ratio(0, *each[1:3]) for each in (*met, record)][-1]
        for name in (*histories, "ratio"):
            assert found[number][name] == pytest.approx(expected[name], rel=1e-9, abs=1e-9), name


def test_a_count_stops_at_its_limit():
    config = config_with(features={"count": {"count": "1d"}}, window={"length": 100})
    batch = as_batch_with([(MARCH, "one", 5.0)] * 10_050)
    counts = [row["count"] for row in values_of(config, batch, [(0, 10_050)])]
    assert counts == [min(number, 10_000) for number in range(1, 10_051)]


def test_a_burst_is_explained_in_its_own_terms():
    records = payments(3000)
    records += [(records[-1][0] + second, "c1", 40.0) for second in range(12)]
    config = config_with(features={"burst": {"count": "1m"}}, window={"warmup": 2000})
    assert "card has 12 records within 1m" in run_pipeline(config, records)[0][-1]["summary"]


@pytest.mark.parametrize(
    ("length", "rounds", "published"),
    [
        (0, (2, 4), "a3817f04ba25a8e66df67214c7550293"),
        (1, (2, 4), "da87c1d86b99af44347659119b22fc45"),
        (0, (1, 3), "e77ebcb22788a5befd62db6add303001"),
        (1, (1, 3), "fc6f370460d3eda85e0573cc2b2ff063"),
    ],
)
def test_the_naive_siphash_gives_the_reference_vectors(length, rounds, published):
    """Their messages are control characters, which keys leave out, so the twin stands between."""
    words = naive_features.siphash(bytes(range(length)), bytes(range(16)), *rounds)
    assert np.array(words, "<u8").tobytes().hex() == published


def test_keys_are_siphash_1_3():
    texts, secret = ["4" * length for length in range(1, 20)], bytes(range(16))
    keys = hash_texts(pa.array([f" {text}\t" for text in texts]), secret).view(np.uint64)
    assert keys.tolist() == [naive_features.siphash(text.encode(), secret) for text in texts]


@pytest.mark.parametrize(
    ("feature", "cause"),
    [
        ({"count": "10m", "sum": "1h", "field": "amount"}, "has count and sum"),
        ({"count": "10m", "field": "amount"}, "takes no field"),
        ({"sum": "1h"}, "needs a field"),
        ({"count": "often"}, "is not a duration"),
        ({"speed": ["lat"]}, "length 2"),
        ({"time_of_day": "tan"}, "did you mean|there are"),
        ({"field": "shop", "rarity": True, "abs": True}, "needs a numeric field"),
    ],
)
def test_a_feature_that_makes_no_sense(feature, cause):
    with pytest.raises(ConfigError, match=cause):
        config_with(features={"odd": feature})
