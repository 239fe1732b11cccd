"""Fits the model. The same `Fit`, scores and rows always give the same one."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct
lazy import lightgbm

from streamdet.alerts.findings import Cause
from streamdet.core.arrays import Float32s, Floats, Ints
from streamdet.core.errors import StreamdetError
from streamdet.core.events import Notice
from streamdet.features.keys import key_words
from streamdet.storage.archive import Archive

SUSPECT = 0.01  # the score from which a record is seldom left out of the sample
_SAMPLE, _MAX_SUSPECTS = 30_000, 10_000
_YOUNG_WEIGHT = 0.2
_MAX_CATEGORIES = 64
_MIN_SUREST, _MIN_REPORTED = 30, 0.6
_TREES = 55
_SETTINGS = {
    "objective": "binary",
    "num_leaves": 15,
    "learning_rate": 0.15,
    "lambda_l2": 5,
    "feature_fraction": 0.5,
    "bin_construct_sample_cnt": 8000,
    "seed": 0,
    "num_threads": 1,
    "deterministic": True,
    "force_row_wise": True,
    "verbose": -1,
}


class Fit(Struct):
    """What is fixed when a fit starts. The integers are the ledger's record numbers."""

    cause: Cause  # the first record that it will score
    start: int
    end: int
    settled_before: int  # nearly all the frauds that will be reported among these have been
    young_from: int  # many frauds among these have not
    frauds: list[int]
    honest: list[int]  # by their labels


class Fitted(Struct):
    """A model, as it is stored."""

    cause: Cause
    trees: str  # LightGBM's text
    inputs: list[str]
    categories: dict[str, list[int]]  # by field, the keys of its values; these inputs come last
    sampled: float  # the share of the other records that it saw
    reported: float  # the share of fraud that is thought to get a label
    frauds: int
    records: int

    @property
    def names(self) -> list[str]:
        return [*self.inputs, *(f"{field}.value" for field in self.categories)]


class Suspects(NamedTuple):
    """The records that an earlier model gave at least `SUSPECT`."""

    numbers: Ints
    scores: Float32s


def fit_model(
    fit: Fit, suspects: Suspects, archive: Archive, keys: Sequence[str]
) -> Fitted | Notice:
    """`keys` are the fields that may serve as categories. A failure comes back as a notice."""
    frauds = np.array(fit.frauds)
    numbers, weights, sampled = _sample(fit, suspects.numbers)
    rows, is_fraud = archive.take(numbers), np.isin(numbers, frauds)
    # After a change to the config, an input counts once half of the frauds have it.
    of_frauds = rows.filter(is_fraud)
    known = [name for name in rows.schema.names if 2 * of_frauds[name].null_count <= len(frauds)]
    inputs = [name.removeprefix("input:") for name in known if name.startswith("input:")]
    values = {key: _values_of(rows, key) for key in keys if f"key:{key}" in known}
    categories = {key: own for key, own in values.items() if 1 < len(own) <= _MAX_CATEGORIES}
    data = lightgbm.Dataset(
        matrix(rows, inputs, categories),
        is_fraud.astype(np.float32),
        weight=weights,
        categorical_feature=list(range(len(inputs), len(inputs) + len(categories))),
    )
    try:
        trees = lightgbm.train(_SETTINGS, data, _TREES).model_to_string()
    except lightgbm.basic.LightGBMError as error:  # it would fail again after each restart
        return Notice(logging.ERROR, f"a fit failed, so the model stays as it was: {error}")
    reported, records = _reported_share(fit, suspects), fit.end - fit.start
    return Fitted(fit.cause, trees, inputs, categories, sampled, reported, len(frauds), records)


def matrix(rows: pa.RecordBatch, inputs: list[str], categories: dict[str, list[int]]) -> Float32s:
    """An input that the rows lack is NaN, and so is a category that is new."""
    columns = np.full((len(inputs) + len(categories), len(rows)), np.nan, np.float32)
    present = set(rows.schema.names)
    places = [place for place, name in enumerate(inputs) if f"input:{name}" in present]
    if places:
        known = rows.select([f"input:{inputs[place]}" for place in places])
        columns[places] = known.to_tensor(null_to_nan=True, row_major=False).to_numpy().T
    for column, (field, values) in zip(columns[len(inputs) :], categories.items(), strict=True):
        own, order = key_words(rows, field), np.argsort(values)
        codes = order[np.minimum(np.searchsorted(values, own, sorter=order), len(values) - 1)]
        column[:] = np.where(np.take(values, codes) == own, codes, np.nan)
    return columns.T


def _values_of(rows: pa.RecordBatch, field: str) -> list[int]:
    """By first appearance, since the keys themselves depend on the folder's secret."""
    return list(pa.array(key_words(rows, field)).unique()[: _MAX_CATEGORIES + 1].to_pylist())


def _sample(fit: Fit, suspects: Ints) -> tuple[Ints, Floats, float]:
    """Return the rows, their weights, and the share of ordinary records among them."""
    rng, count = np.random.default_rng(fit.end), fit.end - fit.start
    share = min(1, _SAMPLE / count)
    drawn = fit.start + rng.choice(count, min(count, _SAMPLE), replace=False)
    # Honest records that look like fraud teach the most, so more of them are taken, to weigh less.
    telling = np.setdiff1d(np.union1d(suspects, np.array(fit.honest, np.int64)), fit.frauds)
    telling_share = max(min(1, _MAX_SUSPECTS / max(len(telling), 1)), share)
    taken = telling[rng.random(len(telling)) < telling_share]
    numbers = np.unique(np.concatenate([np.setdiff1d(drawn, telling), taken, fit.frauds]))
    weights = np.where(np.isin(numbers, taken), share / telling_share, 1.0)
    weights[(numbers >= fit.young_from) & ~np.isin(numbers, [*fit.frauds, *fit.honest])] *= (
        _YOUNG_WEIGHT
    )
    return numbers, weights, share


def _reported_share(fit: Fit, suspects: Suspects) -> float:
    """Earlier models' surest scores are all fraud, so what they lack in labels went unreported."""
    settled = suspects.numbers < fit.settled_before
    ranked = suspects.numbers[settled][np.argsort(-suspects.scores[settled], kind="stable")]
    ranked = ranked[~np.isin(ranked, fit.honest)]
    is_fraud = np.isin(ranked, fit.frauds)
    shares = []
    for count in np.count_nonzero(is_fraud) // np.array([4, 8]):
        if count >= _MIN_SUREST:
            share = float(is_fraud[:count].mean())
            shares.append(share + np.sqrt(share * (1 - share) / count))  # so as not to overdo it
    best = min(max(shares, default=1.0), 1.0)
    return float(best) if best >= _MIN_REPORTED else 1.0  # or else those models were just unsure


def load_lightgbm() -> None:
    """Import it now, so that a failure comes at the start and says what to do."""
    try:
        _ = lightgbm.Booster
    except OSError as error:
        remedy = "install OpenMP, as libgomp1 on Debian or libomp on macOS"
        raise StreamdetError(f"[model] cannot load LightGBM ({error}); {remedy}") from None


class Scorer:
    """Owns a fitted model's trees, read back from their text as after a restart."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted, self._trees = fitted, lightgbm.Booster(model_str=fitted.trees)

    def matrix(self, rows: pa.RecordBatch) -> Float32s:
        return matrix(rows, self.fitted.inputs, self.fitted.categories)

    def scores(self, inputs: Float32s) -> Floats:
        """Each record's chance of being fraud, reported or not."""
        margins = np.asarray(self._trees.predict(inputs, raw_score=True, num_threads=1))
        odds = np.exp(np.minimum(margins, 700)) * self.fitted.sampled
        # Divided by the share that is reported, but bent near 1 so that the order is kept.
        bend = [0, 0.9 * self.fitted.reported, 1]
        return np.asarray(np.interp(odds / (1 + odds), bend, [0, 0.9, 1]))

    def contributions(self, inputs: Float32s) -> Floats:
        """What each input adds to each record's log of the odds."""
        return np.asarray(self._trees.predict(inputs, pred_contrib=True, num_threads=1))[:, :-1]

    def importances(self) -> dict[str, float]:
        """Each input's share of the gain, the largest first."""
        gains = self._trees.feature_importance("gain")
        shares = zip(self.fitted.names, (gains / (gains.sum() or 1)).tolist(), strict=True)
        return dict(sorted(shares, key=lambda pair: -pair[1]))
