"""Distance outliers and LOF as scikit-learn estimators. They need the `sklearn` extra."""

import warnings
from abc import abstractmethod
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from streamdet.core.arrays import Floats, Ints
from streamdet.core.points import positive_number, whole_number
from streamdet.density.index import Index
from streamdet.density.locations import Locations
from streamdet.density.outsiders import score_outsiders
from streamdet.density.window import MAX_NEIGHBORS
from streamdet.distance.batch.block import Block
from streamdet.distance.lattice import MAX_RADIUS
from streamdet.distance.radius import learn_radius
from streamdet.distance.threshold import checked_threshold

try:
    from sklearn.base import BaseEstimator, OutlierMixin
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("the estimators need scikit-learn; install streamdet[sklearn]") from error

__all__ = ["DistanceOutliers", "LocalOutlierFactor"]

_USUAL_MIN_NEIGHBORS, _USUAL_FRACTION = 5, 0.998
_RADIUS_SAMPLE = 5000
_HUGE = 1e300  # in place of an infinite factor
_USUAL_OFFSET = -1.5  # scikit-learn's, for contamination="auto"


def _is_for_new_rows(detector: _Detector) -> bool:
    if not detector.novelty:
        raise AttributeError("new rows are judged with novelty=True; for fitted ones, fit_predict")
    return True


def _is_for_fitted_rows(detector: _Detector) -> bool:
    if detector.novelty:
        raise AttributeError("fit_predict needs novelty=False; for new rows, use fit and predict")
    return True


class _Detector(OutlierMixin, BaseEstimator):  # type: ignore[misc]
    """Owns the fitted rows. A pickle holds those and not their index, so it outlives upgrades."""

    novelty: bool
    offset_: float

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn from the (n, d) rows `X`. `y` is ignored."""
        if not isinstance(self.novelty, bool | np.bool_):
            raise ValueError(f"novelty must be True or False, not {self.novelty!r}")
        self._points = self._checked(X, ensure_min_samples=2, copy=True)
        self._index = self._fit(self._points)
        self.n_samples_fit_ = len(self._points)
        return self

    @available_if(_is_for_fitted_rows)  # type: ignore[untyped-decorator]
    def fit_predict(self, X: ArrayLike, y: object = None) -> Ints:
        """Fit, and return -1 for each outlier among the rows and 1 for the others."""
        return self.fit(X)._fitted_labels()

    @available_if(_is_for_new_rows)  # type: ignore[untyped-decorator]
    def score_samples(self, X: ArrayLike) -> Floats:
        """The negated outlier score of each new row, so lower is odder."""
        return -self._scores(self._new_points(X))

    @available_if(_is_for_new_rows)  # type: ignore[untyped-decorator]
    def decision_function(self, X: ArrayLike) -> Floats:
        """`score_samples` less `offset_`, which is below 0 for an outlier."""
        return -self._scores(self._new_points(X)) - self.offset_

    @available_if(_is_for_new_rows)  # type: ignore[untyped-decorator]
    def predict(self, X: ArrayLike) -> Ints:
        """-1 for each new row that is an outlier, and 1 for the others."""
        return self._labels(self._new_points(X))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_index"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if hasattr(self, "n_samples_fit_"):
            self._index = self._indexed(np.require(self._points, requirements="W"))

    def _new_points(self, X: ArrayLike) -> Floats:
        check_is_fitted(self, "n_samples_fit_")
        return self._checked(X, reset=False)

    def _checked(self, X: ArrayLike, **checks: object) -> Floats:
        points: Floats = validate_data(self, X, dtype=np.float64, order="C", **checks)
        return np.require(points, requirements="W")  # or kernels would be compiled again

    @abstractmethod
    def _fit(self, points: Floats) -> Any:
        """Set the public attributes, and return the points' index."""

    @abstractmethod
    def _indexed(self, points: Floats) -> Any: ...

    @abstractmethod
    def _fitted_labels(self) -> Ints: ...

    @abstractmethod
    def _labels(self, points: Floats) -> Ints: ...

    @abstractmethod
    def _scores(self, points: Floats) -> Floats: ...


class DistanceOutliers(_Detector):
    """A row is an outlier if fewer than M others lie within `radius`. Scale the columns first.

    M is `min_neighbors`, or floor(n * (1 - fraction)) for n fitted rows; given both, the larger;
    given neither, as with 5 and 0.998. A radius that is left out is learnt, so that about 2% of
    the fitted rows are outliers. A score is the distance to the M-th nearest, over the radius.

    Without `novelty`, use `fit_predict`. With it, use `fit`, and `predict`, `decision_function`
    or `score_samples` on new rows. Fitting sets `radius_`, `min_neighbors_` (M) and `offset_` (-1).

    >>> DistanceOutliers(1.0, min_neighbors=2).fit_predict([[0.0], [0.5], [0.9], [7.0]]).tolist()
    [1, 1, 1, -1]
    """

    def __init__(
        self,
        radius: float | None = None,
        min_neighbors: int | None = None,
        *,
        fraction: float | None = None,
        novelty: bool = False,
    ) -> None:
        self.radius, self.min_neighbors = radius, min_neighbors
        self.fraction, self.novelty = fraction, novelty

    def _fit(self, points: Floats) -> Block:
        count, least, fraction = len(points), self.min_neighbors, self.fraction
        if least is None and fraction is None:
            least, fraction = min(_USUAL_MIN_NEIGHBORS, count - 1), _USUAL_FRACTION
        if (needed := checked_threshold(least, fraction, count).at(count)) >= count:
            raise ValueError(f"none of {count:,} rows can have {needed:,} neighbours among them")
        is_learnt = self.radius is None
        self.radius_ = (
            _radius_for(points, needed) if is_learnt else positive_number("radius", self.radius)
        )
        self.min_neighbors_, self.offset_ = needed, -1.0
        return self._indexed(points)

    def _indexed(self, points: Floats) -> Block:
        return Block(points, self.radius_, self.min_neighbors_ + 1)

    def _fitted_labels(self) -> Ints:
        self._index.count(self._points, counts := np.zeros(len(self._points), np.int64), own=True)
        return np.where(counts > self.min_neighbors_, 1, -1)

    def _labels(self, points: Floats) -> Ints:
        # The block counts to M + 1, as for a fitted row, which finds itself.
        self._index.count(points, counts := np.ones(len(points), np.int64))
        return np.where(counts > self.min_neighbors_, 1, -1)

    def _scores(self, points: Floats) -> Floats:
        squares, radius = self._index.squared_reaches(points, self.min_neighbors_), self.radius_
        scores: Floats = np.sqrt(squares) / radius
        # Rounding must not take a score to the other side of 1.
        is_outlier = squares > radius * radius
        scores[is_outlier & (scores <= 1)] = np.nextafter(1, 2)
        scores[~is_outlier & (scores > 1)] = 1
        return scores


def _radius_for(points: Floats, needed: int) -> float:
    rows = np.random.default_rng(0).permutation(len(points))[:_RADIUS_SAMPLE]
    squares = Block(points, 0, needed + 1).squared_reaches(points[rows], needed + 1)
    reaches = np.minimum(np.sqrt(squares), MAX_RADIUS)
    least = float(reaches[reaches > 0].min()) / 2 if reaches.any() else 1.0
    return learn_radius(
        lambda share, floor: max(float(np.quantile(reaches, 1 - share)), floor), least
    )


class LocalOutlierFactor(_Detector):
    """A row is an outlier if it is much less densely surrounded than its `n_neighbors` nearest.

    `contamination` is the share of outliers among the fitted rows; with "auto", those with a
    factor above 1.5 are. Distance is Euclidean. Unlike in scikit-learn, copies of a row count once
    towards `n_neighbors`, and all that tie for last are neighbours, so repeats give no huge factor.
    With no more than `n_neighbors` + 1 different rows, each copy counts.

    Without `novelty`, use `fit_predict`. With it, use `fit`, and `predict`, `decision_function`
    or `score_samples` on new rows. Fitting sets `negative_outlier_factor_`, with the shape (n,),
    `offset_` and `n_neighbors_`.

    >>> LocalOutlierFactor(2).fit_predict([[0.0], [10.0], [10.1], [10.2]]).tolist()
    [-1, 1, 1, 1]
    """

    def __init__(
        self, n_neighbors: int = 20, *, contamination: float | str = "auto", novelty: bool = False
    ) -> None:
        self.n_neighbors, self.contamination, self.novelty = n_neighbors, contamination, novelty

    def _fit(self, points: Floats) -> Index:
        wanted, share = (
            whole_number("n_neighbors", self.n_neighbors, 1, MAX_NEIGHBORS),
            self.contamination,
        )
        if share != "auto" and not (isinstance(share, Real) and 0 < float(share) <= 0.5):
            raise ValueError(
                f'contamination must be "auto", or above 0 and up to 0.5, not {share!r}'
            )
        self.n_neighbors_ = min(wanted, len(points) - 1)
        if wanted > len(points):
            complaint = f"n_neighbors ({wanted}) is greater than the number of rows ({len(points)})"
            warnings.warn(f"{complaint}, so it is taken as {self.n_neighbors_}", stacklevel=3)
        index = self._indexed(points)
        self.negative_outlier_factor_ = factors = -np.minimum(index.scores(), _HUGE)
        self.offset_ = (
            _USUAL_OFFSET if share == "auto" else float(np.quantile(factors, float(share)))
        )
        return index

    def _indexed(self, points: Floats) -> Index:
        (locations := Locations(points.shape[1], 0)).slide(0, points)
        # With so few different rows, each would be every other's neighbour unless copies count.
        counts_copies = len(locations.occupied()) <= self.n_neighbors_ + 1
        return Index(locations, self.n_neighbors_, textbook=counts_copies, sliding=False)

    def _fitted_labels(self) -> Ints:
        return np.where(self.negative_outlier_factor_ < self.offset_, -1, 1)

    def _labels(self, points: Floats) -> Ints:
        return np.where(-self._scores(points) < self.offset_, -1, 1)

    def _scores(self, points: Floats) -> Floats:
        return np.minimum(score_outsiders(self._index, points), _HUGE)
