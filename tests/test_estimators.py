import doctest
import pickle
import subprocess
import sys

import numpy as np
import pytest
from oracles import naive_outliers as naive
from sklearn import neighbors
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator
from support import streams

from streamdet import estimators
from streamdet.estimators import DistanceOutliers, LocalOutlierFactor

pytestmark = pytest.mark.kernels
SHAPES = [streams.blobs, streams.ties, streams.repeats]


@pytest.mark.filterwarnings("ignore:n_neighbors")
@pytest.mark.parametrize("novelty", [False, True])
@pytest.mark.parametrize("kind", [DistanceOutliers, LocalOutlierFactor])
def test_scikit_learns_checks_pass(kind, novelty):
    results = check_estimator(kind(novelty=novelty), on_skip=None)
    assert sum(each["status"] == "passed" for each in results) > 40


@pytest.mark.parametrize(
    ("dimensions", "k", "share"), [(2, 20, "auto"), (4, 5, 0.05), (70, 40, 0.5)]
)
def test_lof_equals_scikit_learns_without_ties(dimensions, k, share):
    points = streams.blobs(np.random.default_rng(k), 900, dimensions)
    fitted, new = points[:600], points[590:]  # ten are among the fitted
    ours, theirs = (
        kind(k, contamination=share, novelty=True).fit(fitted)
        for kind in (LocalOutlierFactor, neighbors.LocalOutlierFactor)
    )
    assert ours.negative_outlier_factor_ == pytest.approx(theirs.negative_outlier_factor_, 1e-7)
    assert ours.decision_function(new) == pytest.approx(theirs.decision_function(new), abs=1e-6)
    assert ours.predict(new).tolist() == theirs.predict(new).tolist()
    labels = [clone(each).set_params(novelty=False).fit_predict(fitted) for each in (ours, theirs)]
    assert labels[0].tolist() == labels[1].tolist()


@pytest.mark.parametrize("seed", range(9))
def test_new_rows_score_as_by_brute_force_with_ties_and_repeats(seed):
    rng = np.random.default_rng(seed)
    points = SHAPES[seed % 3](rng, 500, rng.choice([2, 4, 9]))
    fitted, new = points[:400], points[400:]
    k = min(int(rng.choice([1, 7, 33])), len(np.unique(fitted, axis=0)) - 2)
    scores = LocalOutlierFactor(k, novelty=True).fit(fitted).score_samples(new)
    assert -scores == pytest.approx(naive.lof(fitted, k, new=new), 1e-12)

    reaches = np.array([np.sort(naive.squared_distances(fitted, each))[k - 1] for each in new])
    radius = float(np.sqrt(np.sort(reaches)[70])) or 1.0  # with a row on the border
    detector = DistanceOutliers(radius, k, novelty=True).fit(fitted)
    assert -detector.score_samples(new) == pytest.approx(np.sqrt(reaches) / radius)
    is_outlier = (reaches > radius * radius).tolist()
    assert (detector.predict(new) == -1).tolist() == is_outlier
    assert (detector.decision_function(new) < 0).tolist() == is_outlier
    labels = DistanceOutliers(radius, k).fit_predict(fitted)
    assert np.flatnonzero(labels == -1).tolist() == naive.brute_force(fitted, radius, k)[0]


def test_more_ties_than_a_list_holds_are_all_neighbours():
    corners = np.vstack([np.eye(40), -np.eye(40), [[1.0, 0.5] + [0] * 38]])
    score = (
        LocalOutlierFactor(3, novelty=True).fit(corners).score_samples(centre := np.zeros((1, 40)))
    )
    assert -score == pytest.approx(naive.lof(corners, 3, new=centre), 1e-12)


@pytest.mark.parametrize("copies", [3, 50])
def test_an_outlier_among_a_few_repeated_prices_is_found(copies):
    prices, new = np.array([*range(19)] * copies + [1e6])[:, None], np.array([[3], [3.2], [99]])
    assert LocalOutlierFactor().fit_predict(prices)[-1] == -1
    expected = np.minimum(naive.lof(prices, 20, "textbook", new), 1e300)
    scores = LocalOutlierFactor(novelty=True).fit(prices).score_samples(new)
    assert -scores == pytest.approx(expected)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_learnt_radius_flags_one_row_in_fifty_in_any_unit(unit):
    points = np.random.default_rng(0).normal(size=(3000, 2)) * unit
    detector = DistanceOutliers()
    assert (detector.fit_predict(points) == -1).sum() == 60
    assert (detector.min_neighbors_, detector.radius) == (6, None)


@pytest.mark.filterwarnings("ignore:n_neighbors")
@pytest.mark.parametrize("kind", [DistanceOutliers, LocalOutlierFactor])
def test_a_pickle_scores_alike_and_a_later_change_to_the_rows_does_not_reach_it(kind):
    points = streams.blobs(np.random.default_rng(0), 300, 2)
    detector, new = kind(novelty=True).fit(points), points[:50] + 0.1
    scores, points[:] = detector.score_samples(new), 0
    assert pickle.loads(pickle.dumps(detector)).score_samples(new).tolist() == scores.tolist()
    assert detector.fit(points).predict([[0, 0], [5, 5]]).tolist() == [1, -1]


@pytest.mark.parametrize(
    ("detector", "message"),
    [
        (DistanceOutliers(radius=0), "radius must be"),
        (DistanceOutliers(min_neighbors=50), "none of 50 rows can have 50"),
        (DistanceOutliers(fraction=0.999), "would need 0 neighbours"),
        (LocalOutlierFactor(0), "n_neighbors must be"),
        (LocalOutlierFactor(contamination=0.6), "contamination must be"),
        (LocalOutlierFactor(novelty="yes"), "novelty must be"),
    ],
)
def test_a_wrong_parameter_is_named(detector, message):
    with pytest.raises(ValueError, match=message):
        detector.fit(np.arange(100.0).reshape(50, 2))


def test_the_docstrings_hold_and_a_missing_extra_is_named():
    assert doctest.testmod(estimators) == (0, 2)
    code = "import sys; sys.modules['sklearn'] = None; import streamdet.estimators"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "install streamdet[sklearn]" in result.stderr
