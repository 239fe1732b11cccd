import doctest
import tracemalloc
from datetime import timedelta

import numpy as np
import pytest
from oracles import naive_outliers
from support import streams

from streamdet import DistanceWindow

pytestmark = pytest.mark.kernels


def compare(rng, points, times, window, twin, rule, largest, share_checked=1.0):
    """Feed both in random batches, through `extend` or `judge`, and compare all that they say."""
    verdicts = set()
    for start, end in streams.cuts(rng, len(points), largest):
        batch = points[start:end], None if times is None else times[start:end]
        flags = window.judge(*batch) if rng.random() < 0.5 else window.extend(*batch)
        for number in range(start, end):
            twin.arrive(0.0 if times is None else times[number])
            if flags is not None and rng.random() < share_checked:
                least = naive_outliers.needed(len(twin.members), **rule)
                expected = naive_outliers.is_outlier(points, twin.members, number, 1.0, least)
                assert flags[number - start] == expected, number
                verdicts.add(bool(expected))
        assert len(window) == len(twin.members)
        if rng.random() < 0.7:
            found = window.outliers().tolist()
            if rng.random() < share_checked:
                least = naive_outliers.needed(len(twin.members), **rule)
                assert found == naive_outliers.outliers(points, twin.members, 1.0, least), end
                verdicts |= {number in found for number in twin.members[-50:]}
    assert verdicts


def any_rule(rng):
    return [
        {"min_neighbors": int(rng.choice([1, 3, 10, 40]))},
        {"fraction": float(rng.choice([0.9, 0.97, 1 - 1 / 30]))},
        {"min_neighbors": 4, "fraction": 0.95},
    ][rng.integers(3)]


@pytest.mark.parametrize("dimensions", [1, 2, 3, 4, 5, 13, 64])
@pytest.mark.parametrize("shape", streams.SHAPES)
def test_count_windows_equal_brute_force(shape, dimensions):
    rng = np.random.default_rng([dimensions, streams.SHAPES.index(shape)])
    size, delay = int(rng.choice([60, 350, 700])), int(rng.choice([0, 0, 1, 90, 5000]))
    rule = any_rule(rng)
    window = DistanceWindow(radius=1.0, size=size, delay=delay, **rule)
    twin = naive_outliers.Window(size, delay_records=delay)
    compare(rng, shape(rng, 1700, dimensions), None, window, twin, rule, 400, 0.6)


@pytest.mark.parametrize("seed", range(42))
def test_time_windows_equal_brute_force(seed):
    rng = np.random.default_rng(seed)
    points = streams.SHAPES[seed % 7](rng, 2200, int(rng.choice([1, 2, 3, 6])))
    duration, delay = rng.choice([40, 400]), rng.choice([0, 0, 3, 150, 3000])
    least, most = int(rng.choice([0, 1, 80])), int(rng.choice([200, 100_000]))
    rule = any_rule(rng)
    window = DistanceWindow(
        radius=1.0, duration=duration, delay=delay, min_records=least, max_records=most, **rule
    )
    twin = naive_outliers.Window(most, duration, least, delay_time=delay)
    compare(rng, points, streams.bursty_times(rng, 2200), window, twin, rule, 200, 0.6)


def test_a_count_window_takes_a_delay_in_time():
    rng = np.random.default_rng(0)
    rule = {"min_neighbors": 5}
    window = DistanceWindow(radius=1.0, size=200, delay=timedelta(minutes=2), **rule)
    twin = naive_outliers.Window(200, delay_time=120)
    compare(
        rng, streams.blobs(rng, 2000, 2), streams.bursty_times(rng, 2000), window, twin, rule, 99
    )


@pytest.mark.parametrize(
    ("shape", "dimensions", "size"),
    [(streams.sparse, 2, 250_000), (streams.drift, 1, 30_000), (streams.drift, 7, 12_000)],
)
def test_large_windows_equal_brute_force_on_a_sample(shape, dimensions, size):
    """Large enough for several districts and regions, and for cells to be recut mid-call."""
    rng = np.random.default_rng(size)
    points = shape(rng, 3 * size, dimensions)
    window = DistanceWindow(radius=1.0, min_neighbors=6, size=size)
    verdicts = set()
    for end in range(size // 4, len(points), size // 4):
        flags = window.judge(points[end - size // 4 : end])
        found = window.outliers()
        for number in [*rng.integers(max(0, end - size), end, 20), *rng.permutation(found)[:20]]:
            close = (
                naive_outliers.squared_distances(points[max(0, end - size) : end], points[number])
                <= 1
            )
            assert (close.sum() <= 6) == (number in found)
            verdicts.add(number in found)
        for row in [*rng.integers(len(flags), size=10), *np.flatnonzero(flags)[-10:]]:
            number = end - len(flags) + row
            before = points[max(0, number + 1 - size) : number]
            assert flags[row] == (
                (naive_outliers.squared_distances(before, points[number]) <= 1).sum() < 6
            )
    assert verdicts == {True, False}


@pytest.mark.parametrize("radius", [5e-324, 1e-170, 1e-3, 1e160, 1.7e308])
def test_any_radius_follows_the_rounded_test(radius):
    rng = np.random.default_rng(1)
    points = rng.choice([0, 1e-200, 1e-162, 3e-162, 1e-3, 1e155, -1e160, 1e308], (300, 2))
    window = DistanceWindow(radius=radius, min_neighbors=6, size=300)
    window.extend(points)
    assert window.outliers().tolist() == naive_outliers.outliers(
        points, list(range(300)), radius, 6
    )


@pytest.mark.parametrize("value", [65536.5, 2**32 + 0.5, 1e18, 1e300])
def test_a_huge_value_among_zeros_is_flagged(value):
    window = DistanceWindow(radius=1, min_neighbors=5, size=1000)
    window.extend(np.zeros((500, 1)))
    assert window.judge([[value], [0]]).tolist() == [True, False]
    assert window.outliers().tolist() == [500]


@pytest.mark.parametrize(
    ("radius", "pair"),
    [
        (1.0, [[0.35, 0], [1.10, 0]]),
        (0.4, [[0.6], [1.0]]),
        (0.4, [[0.6, 0, 0, 0], [1.0, 0, 0, 0]]),
    ],
)
def test_neighbours_that_the_papers_layers_miss(radius, pair):
    window = DistanceWindow(radius=radius, min_neighbors=1, size=2)
    window.extend(pair)
    assert window.outliers().tolist() == []


def test_fraction_is_read_as_a_decimal():
    """In floats, 100,000 * (1 - 0.9999) is 9; a pile of 10 has 9 neighbours each, and needs 10."""
    window = DistanceWindow(radius=1, fraction=0.9999, size=100_000)
    window.extend(np.repeat([[0.0], [50.0]], [99_990, 10], axis=0))
    assert window.outliers().tolist() == list(range(99_990, 100_000))


@pytest.mark.parametrize("prices", [1, 50])
def test_a_million_repeats_take_linear_memory(prices):
    points = np.random.default_rng(0).integers(prices, size=(1_000_000, 1)) * 9.99
    window = DistanceWindow(radius=1, min_neighbors=50, size=len(points))
    window.judge(points[:1000])
    window.outliers()
    tracemalloc.start()
    flags = window.judge(points[1000:])
    found = window.outliers()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not flags[10_000:].any()
    assert found.tolist() == []
    assert peak < (3 * 8 + 64) * len(points)


def test_memory_is_flat_on_a_drifting_stream():
    rng = np.random.default_rng(0)
    window = DistanceWindow(radius=1, min_neighbors=5, size=20_000)
    peaks = []
    for period in range(5):
        if period == 1:
            tracemalloc.start()
        tracemalloc.reset_peak()
        for step in range(40):
            window.extend(rng.normal((period * 40 + step) * 20, 3, (2000, 2)))
            window.outliers()
        peaks.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
    assert peaks[-1] < 1.2 * peaks[2]


@pytest.mark.parametrize(
    ("points", "times", "cause"),
    [
        ([[0, 0], [np.nan, 0]], [5, 6], "row 1 of points is NaN"),
        ([[np.inf, 0]], [5], "infinite"),
        ([[10**400, 0]], [5], "real numbers"),
        ([[1j, 0]], [5], "real numbers"),
        ([["a", "b"]], [5], "real numbers"),
        ([[0, 0], [0]], [5, 6], "real numbers"),
        ([0, 0], [5], r"shape \(n, d\)"),
        ([[0, 0, 0]], [5], "earlier ones had 2"),
        ([[0, 0]], None, "needs times"),
        ([[0, 0]], [5, 6], "shape"),
        ([[0, 0]], [1], "never fall"),
        ([[0, 0], [0, 0]], [6, 5], "never fall"),
        ([[0, 0]], [np.nan], "times is NaN"),
    ],
)
@pytest.mark.parametrize("method", ["extend", "judge"])
def test_bad_input_leaves_the_window_as_it_was(method, points, times, cause):
    window = DistanceWindow(radius=1, min_neighbors=1, duration=60)
    window.extend([[0, 0], [9, 9]], times=[1, 2])
    with pytest.raises(ValueError, match=cause):
        getattr(window, method)(points, times=times)
    window.extend([[9, 9], [5, 5]], times=[2, 3])
    assert window.outliers().tolist() == [0, 3]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"radius": 0}, "radius"),
        ({"radius": float("nan")}, "radius"),
        ({"size": None}, "either size"),
        ({"duration": 5}, "either size"),
        ({"size": 2.5}, "whole number"),
        ({"delay": -1}, "delay"),
        ({"min_neighbors": None}, "min_neighbors, fraction or both"),
        ({"min_neighbors": None, "fraction": 0.9999}, "0 neighbours"),
        ({"fraction": 1.0}, "between 0 and 1"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        DistanceWindow(**{"radius": 1, "min_neighbors": 2, "size": 100, **settings})


def test_any_array_like_is_taken():
    points = np.array([[0, 0], [0, 1], [5, 5]])
    frozen = points.astype(float)
    frozen.flags.writeable = False
    for form in [points, points.tolist(), np.asfortranarray(points, np.float32), frozen]:
        window = DistanceWindow(radius=1, min_neighbors=1, duration=60)
        assert window.judge([], times=[]).tolist() == window.outliers().tolist() == []
        window.extend(form, times=np.array([0, 1, 2], "datetime64[m]"))
        assert window.outliers().tolist() == [2]


def test_the_docstring_example():
    from streamdet.distance import window

    assert doctest.testmod(window) == (0, 3)
