import doctest
import tracemalloc

import numpy as np
import pytest
from oracles import naive_outliers
from sklearn.neighbors import LocalOutlierFactor
from support import streams

from streamdet import LofWindow, lof_scores, top_lof
from streamdet.core import cores
from streamdet.density import index, window

pytestmark = pytest.mark.kernels


def tiny(rng, count, dimensions):
    """Distinct values whose squared differences round to 0."""
    points = streams.blobs(rng, count, dimensions)
    points[rng.random(count) < 0.1] *= 1e-170
    return points


SHAPES = [*streams.SHAPES, tiny]


def assert_is_top(found, expected, count, first=0):
    """Scores within rounding of each other may come in either order, but equal ones may not."""
    numbers, scores = found
    np.testing.assert_allclose(scores, expected[numbers - first], rtol=1e-9)
    np.testing.assert_allclose(scores, np.sort(expected)[::-1][:count], rtol=1e-9)
    ranks = list(zip(-scores, numbers, strict=True))
    assert ranks == sorted(set(ranks))


@pytest.mark.parametrize("duplicates", ["distinct", "textbook"])
@pytest.mark.parametrize("dimensions", [1, 2, 3, 5, 20, 64])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_tables_scores_equal_the_oracles(shape, dimensions, duplicates):
    rng = np.random.default_rng([dimensions, SHAPES.index(shape)])
    points, k = shape(rng, 400, dimensions), int(rng.choice([1, 3, 10, 31, 70]))
    expected = naive_outliers.lof(points, k, duplicates)
    np.testing.assert_allclose(
        lof_scores(points, k, duplicates), expected, rtol=1e-9, equal_nan=False
    )
    assert_is_top(top_lof(points, 12, k, duplicates), expected, 12)


@pytest.mark.parametrize("seed", range(32))
def test_a_window_equals_the_oracle_after_every_slide(seed):
    rng = np.random.default_rng(seed)
    points = SHAPES[seed % 8](rng, 550, int(rng.choice([1, 2, 3, 6])))
    times, k = streams.bursty_times(rng, 550), int(rng.choice([2, 5, 12, 30]))
    duplicates = ["distinct", "textbook"][seed // 8 % 2]
    duration = 150 if seed >= 16 else None
    extent = (
        {"duration": duration, "min_records": 4, "max_records": 220} if duration else {"size": 220}
    )
    lof, twin = (
        LofWindow(k, 7, duplicates=duplicates, **extent),
        naive_outliers.Window(220, duration, 4),
    )
    for start, end in streams.cuts(rng, len(points), 90):
        lof.extend(points[start:end], times[start:end])
        for time in times[start:end]:
            twin.arrive(time)
        if twin.members:
            expected = naive_outliers.lof(points[twin.members], k, duplicates)
            assert_is_top(lof.top(), expected, 7, twin.members[0])
            np.testing.assert_allclose(lof.scores(), expected, rtol=1e-9, equal_nan=False)


@pytest.mark.parametrize("dimensions", [1, 2, 4])
@pytest.mark.parametrize("shape", [streams.blobs, streams.drift, streams.sparse])
@pytest.mark.parametrize("rounding", [None, 2])
def test_small_slides_repair_a_large_window_to_the_bit(shape, dimensions, rounding):
    """Most leaves are left alone here, and no bound may fall below a score."""
    rng = np.random.default_rng(dimensions)
    points = shape(rng, 13_000, dimensions)
    points = points.round(rounding) if rounding else points
    lof = LofWindow(5, 10, 12_000)
    lof.extend(points[:12_000])
    for start, end in streams.cuts(rng, 120, 20):
        lof.extend(points[12_000 + start : 12_000 + end])
        numbers, scores = lof.top()
        afresh = lof_scores(points[end : 12_000 + end], 5)
        np.testing.assert_array_equal(lof.scores(), afresh)
        np.testing.assert_array_equal(numbers - end, np.argsort(-afresh, kind="stable")[:10])
        np.testing.assert_array_equal(scores, afresh[numbers - end])
        kept, locations = lof._lof.index, lof._lof.locations
        assert (kept.bounds[kept.slot_of[locations.window] // 32] >= afresh).all()
    assert lof.pruned > 0 or shape is streams.sparse


def test_scores_equal_scikit_learns_and_do_not_depend_on_threads(monkeypatch):
    points = streams.blobs(np.random.default_rng(0), 20_000, 3)
    monkeypatch.setattr(index, "_WORK_PER_THREAD", 100)
    monkeypatch.setattr(cores, "core_count", lambda: 5)
    scores = lof_scores(points, 10)
    theirs = -LocalOutlierFactor(10).fit(points).negative_outlier_factor_
    np.testing.assert_allclose(scores, theirs, rtol=1e-6)  # it adds 1e-10 to each mean distance
    monkeypatch.setattr(cores, "core_count", lambda: 1)
    np.testing.assert_array_equal(lof_scores(points[::-1], 10)[::-1], scores)


def column(values):
    return np.array(values, float)[:, None]


def test_repeated_prices():
    prices = column([9.99] * 25 + [10.0, *np.linspace(20, 60, 40), 5000])
    scores = lof_scores(prices, 20)
    assert scores[[66, 25, 0]].round(5).tolist() == [396.98204, 1.36781, 1.36797]
    assert top_lof(prices, 1, 20)[0].tolist() == [66]
    assert lof_scores(prices, 20, "textbook")[[0, 25]].tolist() == [1, np.inf]


def test_ties_make_the_order_of_rows_irrelevant():
    expected = np.array([1.06790, 1.06790, 1.01339, 0.87302, 1.01339, 1.06790, 1.06790])
    order = np.random.default_rng(0).permutation(7)
    assert lof_scores(column(order + 1), 3).round(5).tolist() == expected[order].tolist()


def test_the_outlier_that_the_papers_bound_prunes():
    rows, scores = top_lof(column([0, 10, 10.1, 10.2]), 1, 2)
    assert (rows.tolist(), scores.round(9).tolist()) == ([0], [58.625])
    assert doctest.testmod(window) == (0, 1)


def test_of_13_tied_records_the_first_10_are_the_top():
    points = column([*range(100), *[500] * 13])[np.random.default_rng(0).permutation(113)]
    assert top_lof(points, 10, 20)[0].tolist() == np.flatnonzero(points == 500)[:10].tolist()


@pytest.mark.parametrize("count", [0, 1, 10, 12])
def test_too_few_locations_have_no_scores(count):
    lof = LofWindow(neighbors=10, size=100)
    lof.extend(np.ones((count, 2)))
    assert len(lof_scores(np.ones((count, 2)))) == len(lof.top()[0]) == len(lof.scores()) == 0


@pytest.mark.parametrize(("prices", "duplicates"), [(1, "textbook"), (50, "distinct")])
def test_a_million_repeats_take_linear_memory(prices, duplicates):
    points = np.random.default_rng(0).integers(prices, size=(1_000_000, 1)) * 9.99
    points[77] = 1e4
    top_lof(points[:1000], 1, 10, duplicates)
    tracemalloc.start()
    rows, _ = top_lof(points, 1, 10, duplicates)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (rows.tolist(), peak < 100 * len(points)) == ([77], True)


def test_bad_input_is_refused_and_changes_nothing():
    lof = LofWindow(2, 1, 10)
    lof.extend(column([0, 10, 10.1, 10.2]))
    for points, cause in [([[np.nan]], "NaN"), ([[1, 2]], "columns"), ([1], "shape")]:
        with pytest.raises(ValueError, match=cause):
            lof.extend(points)
    assert (len(lof), lof.top()[0].tolist()) == (4, [0])
    for settings in [{"duplicates": "x"}, {"neighbors": 0}, {"top": 0}, {"neighbors": 10}]:
        with pytest.raises(ValueError, match=r"must be|never"):
            LofWindow(**{"neighbors": 2, "size": 10, **settings})
