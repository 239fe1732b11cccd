"""Scores a run against the records that are known to be fraud."""

from functools import cached_property

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from streamdet.config.schema import Config
from streamdet.core.arrays import Bools, Floats, Ints
from streamdet.core.batch import DAY
from streamdet.offline.evaluation.known_fraud import KnownFraud
from streamdet.offline.run_log import RunLog
lazy from streamdet.detectors.registry import detector_names
lazy from streamdet.pipeline.step import Step

_MAX_LULL_DAYS = 31


class Score(Struct):
    """Without labels, only the first two are known; without times, not the second."""

    alerts: int
    per_day: float | None
    precision: float | None = None
    recall: float | None = None
    limit: float | None = (
        None  # on the amount, which as many records reach, and any that tie with the last
    )
    limit_precision: float | None = None
    limit_recall: float | None = None


class DetectorScore(Score, kw_only=True):
    caught: int
    average_precision: float | None  # of its scores; a record without one ranks last
    money_caught: float | None  # the share of the frauds' amounts


class Quality(Struct):
    frauds: int
    days: float | None
    detectors: dict[str, DetectorScore]  # with several on, also "either"


class Evaluator:
    """Owns the labels and amounts of a run's records."""

    def __init__(self, config: Config, known: KnownFraud) -> None:
        self._config, self.known, self._log = config, known, RunLog(config)
        self.labelled = known.is_scored
        self._amounts: list[Floats] = [np.empty(0)]
        self._labels: list[Bools] = [np.empty(0, np.bool_)]
        self._days: set[int] = set()
        self._first, self._last = np.inf, -np.inf

    def add(self, step: Step) -> None:
        for _, records in step.records:
            times = records.stream_times
            days = times // DAY
            self._days.update(days[np.diff(days, prepend=days[0] - 1) != 0].tolist())
            self._first, self._last = min(self._first, times[0]), max(self._last, times[-1])
        if not self.labelled:
            return
        for records in self._log.add(step):
            self._labels.append(self.known.is_fraud(records.batch))
            if self._config.amount:
                self._amounts.append(np.nan_to_num(abs(records.batch.numbers(self._config.amount))))

    @property
    def days(self) -> float | None:
        """The days of stream time, less any long lull, which a mistyped year would make."""
        lulls = np.diff(sorted(self._days))
        days = (self._last - self._first) / DAY - lulls[lulls > _MAX_LULL_DAYS].sum()
        return float(days) if days > 0 else None

    @cached_property
    def frauds(self) -> int:
        return int(self._is_fraud.sum())

    def score(self, alerts: int, caught: int) -> Score:
        score = Score(alerts, self.days and alerts / self.days)
        if self.labelled:
            score.precision, score.recall = _share(caught, alerts), _share(caught, self.frauds)
        if self.labelled and self._config.amount and alerts:
            negated, running = self._by_amount
            reaching = int(negated.searchsorted(negated[alerts - 1], "right"))  # ties included
            score.limit, found = float(-negated[alerts - 1]), int(running[reaching - 1])
            score.limit_precision, score.limit_recall = (
                _share(found, reaching),
                _share(found, self.frauds),
            )
        return score

    def quality(self) -> Quality:
        self.known.check_found(self.frauds)
        names = detector_names(self._config)
        scores = {name: self._detector_score(name) for name in names}
        if len(names) > 1:
            scores["either"] = self._detector_score(None)
        return Quality(self.frauds, self.days, scores)

    @cached_property
    def _is_fraud(self) -> Bools:
        return np.concatenate(self._labels)

    @cached_property
    def _by_amount(self) -> tuple[Floats, Ints]:
        """The amounts from the largest down, negated; and the frauds among them so far."""
        negated = -np.concatenate(self._amounts)
        order = np.argsort(negated)
        return negated[order], self._is_fraud[order].cumsum()

    def _detector_score(self, name: str | None) -> DetectorScore:
        alerted, is_fraud, money = self._log.alerted(name), self._is_fraud, None
        caught = int(is_fraud[alerted].sum())
        if self._config.amount and (
            largest := (amounts := np.concatenate(self._amounts)[is_fraud]).max(initial=0)
        ):
            money = float((amounts[alerted[is_fraud]] / largest).sum() / (amounts / largest).sum())
        ranked = average_precision(self._log.scores(name), is_fraud) if name else None
        score = astuple(self.score(int(alerted.sum()), caught))
        return DetectorScore(*score, caught=caught, average_precision=ranked, money_caught=money)


def average_precision(scores: Floats, is_fraud: Bools) -> float | None:
    """The mean, over the frauds, of the precision among all that score at least as high."""
    if not is_fraud.any():
        return None
    negated = np.where(np.isnan(scores), np.inf, -scores)
    everyone, frauds = np.sort(negated), np.sort(negated[is_fraud])
    return float(
        np.mean(frauds.searchsorted(frauds, "right") / everyone.searchsorted(frauds, "right"))
    )


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
