"""The distance alerts of every radius, and the model's of every `min_score`, from one run.

A window's contents do not depend on the radius. So a run at the smallest radius, which notes how
far each flagged record's M-th nearest is, tells what any larger one would flag.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple, replace

from streamdet.alerts.findings import Flagged
from streamdet.alerts.suppression import Suppressions, Suppressor
from streamdet.config.schema import Config
from streamdet.core.arrays import Bools, Floats, Ints
from streamdet.core.batch import Batch
from streamdet.detectors.distance import radius_flagging
from streamdet.detectors.registry import MODEL
from streamdet.distance.lattice import MAX_RADIUS
from streamdet.features.keys import NO_SECRET
from streamdet.offline.evaluation.evaluator import Evaluator, Score
from streamdet.offline.run_log import places_of
from streamdet.pipeline.pipeline import Pipeline
from streamdet.pipeline.step import Step

RADII = 20
MIN_SCORES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_MAX_FLAGGED = 0.06  # of the warm-up, by the smallest radius
_MIN_ALERTS = 10  # by the largest


class Trial(Score, kw_only=True, tag="radius"):
    radius: float
    current: bool  # the config's, or the one that a replay would learn
    chosen: bool
    all_per_day: float | None  # records that any detector alerts


class ScoreTrial(Score, kw_only=True, tag="min_score"):
    min_score: float
    current: bool
    chosen: bool
    all_per_day: float | None


class RadiusRange(NamedTuple):
    smallest: float
    current: float


def find_radius_range(config: Config, opening: Iterable[Batch]) -> RadiusRange | None:
    """Choose radii from the warm-up of the largest group among the first records."""
    pipeline = Pipeline(
        replace(config, lof=None, rules=(), audit=None, model=None, labels=None), ()
    )
    steps = [*map(pipeline.process, opening), pipeline.finish()]
    warmups = {name: run.values for step in steps for name, run in step.records if not run.first}
    group = max(pipeline.groups.values(), key=lambda group: group.arrived, default=None)
    if not group or not group.window or not config.distance:
        return None
    calibration = group.window.state().calibration_at(0)
    assert calibration.radius
    points, current = calibration.points(warmups[group.name]), calibration.radius
    smallest = radius_flagging(config.distance, points, _MAX_FLAGGED, current / 16)
    return RadiusRange(min(_rounded(smallest, round), current), current)


class Tuning:
    """Owns the records that a run at the smallest radius has flagged."""

    def __init__(self, config: Config, evaluator: Evaluator) -> None:
        self._config, self._evaluator = config, evaluator
        self._by_distance: list[Flagged] = []
        self._others: list[Flagged] = []

    @cached_property
    def _squares(self) -> Floats:
        return np.concatenate([np.empty(0), *(each.findings.squares for each in self._by_distance)])

    @cached_property
    def _repeats(self) -> Ints:
        """Pairs of places among the findings: a record's in the warm-up, and at its end."""
        places, pairs, start = dict[tuple[str, int], int](), [], 0
        warming = {each.group for each in self._by_distance if not each.is_new.all()}
        for group, found, _, _, _, is_new, *_ in self._by_distance:
            if group in warming:
                for place, number in enumerate(found.numbers.tolist(), start):
                    if (earlier := places.setdefault((group, number), place)) < place:
                        pairs.append((earlier, place))
                if not is_new.all():
                    warming.remove(group)
            start += len(is_new)
        return np.array(pairs, np.int64).reshape(-1, 2)

    def add(self, step: Step) -> None:
        for each in step.flagged:
            if each.findings.squares is not None:
                self._by_distance.append(each)
            elif each.findings.detector != MODEL:
                self._others.append(each.only(each.is_new))

    def other_records(self) -> dict[str, Ints]:
        """By detector, the places of the records that alert whatever the radius."""
        places = defaultdict[str, list[Ints]](list)
        for each, alerts in zip(
            self._others, _unsuppressed(self._config, self._others), strict=True
        ):
            places[each.findings.detector].append(_places(self._config, [each])[alerts])
        return {name: np.concatenate(parts) for name, parts in places.items()}

    @property
    def frauds(self) -> Ints:
        return self._places[_labels(self._by_distance, self._evaluator)]

    def records(self, radius: float) -> Ints:
        return self._places[self._alerts(radius)]

    @cached_property
    def _places(self) -> Ints:
        return _places(self._config, self._by_distance)

    def spread(self, radius_range: RadiusRange) -> list[float]:
        """Radii in even ratios, up to one that flags next to nothing."""
        smallest, current = radius_range
        reaches = np.sqrt(np.sort(self._squares)[-_MIN_ALERTS:][:1])
        largest = min(max([2 * current, *reaches]), 100 * current, MAX_RADIUS)
        radii = np.geomspace(smallest, largest, RADII)
        others = np.delete(radii, abs(np.log(radii / current)).argmin())
        return sorted({current, *(max(_rounded(radius, round), smallest) for radius in others)})

    def within(self, most: float, smallest: float, others: Ints) -> float:
        """The smallest radius of three digits at which, with `others`, at most so many alert."""
        reaches = np.minimum(np.sqrt(self._squares), MAX_RADIUS / 2)
        candidates = sorted(
            {smallest, *(_rounded(r, math.ceil) for r in np.unique(reaches).tolist())}
        )
        return _least_within(candidates, self.records, most, others)

    def trials(
        self, radii: Sequence[float], current: float, chosen: float | None, others: Ints
    ) -> list[Trial]:
        labels, trials = _labels(self._by_distance, self._evaluator), []
        for radius in sorted({*radii, *filter(None, [chosen])}):
            alerts = self._alerts(radius)
            score = self._evaluator.score(int(alerts.sum()), int(labels[alerts].sum()))
            flags = {"current": radius == current, "chosen": radius == chosen}
            rate = _per_day(self._places[alerts], others, self._evaluator)
            trials.append(Trial(*astuple(score), radius=radius, all_per_day=rate, **flags))
        return trials

    def _alerts(self, radius: float) -> Bools:
        """Which of the records flagged by distance would have had an alert at this radius."""
        alerts: Bools = self._squares > radius * radius
        early, late = self._repeats.T
        alerts[late] &= ~alerts[early]
        return _raised(self._config, self._by_distance, alerts)


class ScoreTuning:
    """Owns the records that the model has flagged in a run at the least `min_score`."""

    def __init__(self, config: Config, evaluator: Evaluator) -> None:
        self._config, self._evaluator = config, evaluator
        self._flagged: list[Flagged] = []

    def add(self, step: Step) -> None:
        self._flagged += (each for each in step.flagged if each.findings.detector == MODEL)

    @cached_property
    def _scores(self) -> Floats:
        return np.concatenate([np.empty(0), *(each.findings.scores for each in self._flagged)])

    @property
    def frauds(self) -> Ints:
        return self._places[_labels(self._flagged, self._evaluator)]

    def records(self, least: float) -> Ints:
        return self._places[self._alerts(least)]

    @cached_property
    def _places(self) -> Ints:
        return _places(self._config, self._flagged)

    def within(self, most: float, others: Ints) -> float:
        """The least `min_score` of four decimals at which, with `others`, at most so many alert."""
        candidates = np.arange(round(MIN_SCORES[0] * 10**4), 10**4 + 1) / 10**4
        return _least_within(candidates.tolist(), self.records, most, others)

    def trials(self, current: float, chosen: float | None, others: Ints) -> list[ScoreTrial]:
        labels, trials = _labels(self._flagged, self._evaluator), []
        for least in sorted({*MIN_SCORES, current, *filter(None, [chosen])}):
            alerts = self._alerts(least)
            score = self._evaluator.score(int(alerts.sum()), int(labels[alerts].sum()))
            flags = {"current": least == current, "chosen": least == chosen}
            rate = _per_day(self._places[alerts], others, self._evaluator)
            trials.append(ScoreTrial(*astuple(score), min_score=least, all_per_day=rate, **flags))
        return trials

    def _alerts(self, least: float) -> Bools:
        return _raised(self._config, self._flagged, self._scores >= least)


def _least_within(
    candidates: list[float], records: Callable[[float], Ints], most: float, others: Ints
) -> float:
    def fits(candidate: float) -> bool:
        return len(np.union1d(records(candidate), others)) <= most

    return candidates[min(bisect_left(candidates, True, key=fits), len(candidates) - 1)]


def _per_day(own: Ints, others: Ints, evaluator: Evaluator) -> float | None:
    return evaluator.days and len(np.union1d(own, others)) / evaluator.days


def _places(config: Config, flagged: Sequence[Flagged]) -> Ints:
    """A number for each finding that stands for its record."""
    scope = config.window.scope_of
    places = (places_of(scope(each.group), each.records.batch.sequence()) for each in flagged)
    return np.concatenate([np.empty(0, np.int64), *places])


def _labels(flagged: Sequence[Flagged], evaluator: Evaluator) -> Bools:
    frauds = (evaluator.known.is_fraud(each.records.batch) for each in flagged)
    return np.concatenate([np.empty(0, np.bool_), *frauds])


def _raised(config: Config, flagged: Sequence[Flagged], wanted: Bools) -> Bools:
    """Which of the wanted findings would become alerts, were there no others."""
    if not config.holds_back or not wanted.any():
        return wanted
    ends, raised = np.cumsum([len(each.times) for each in flagged]), wanted.copy()
    parts = zip(flagged, np.split(wanted, ends[:-1]), strict=True)
    raised[wanted] = np.concatenate(
        _unsuppressed(config, [each.only(own) for each, own in parts if own.any()])
    )
    return raised


def _unsuppressed(config: Config, flagged: Sequence[Flagged]) -> list[Bools]:
    by_scope, passed = defaultdict[str, list[int]](list), dict[int, list[str]]()
    for place, each in enumerate(flagged):
        by_scope[config.window.scope_of(each.group)].append(place)
    for places in by_scope.values():
        own, suppressor = (
            [flagged[place] for place in places],
            Suppressor(config, NO_SECRET),
        )
        passed |= dict(zip(places, suppressor.reasons(own, Suppressions()), strict=True))
    return [np.array([not reason for reason in passed[place]]) for place in range(len(flagged))]


def _rounded(radius: float, whole: Callable[[float], int]) -> float:
    exponent = math.floor(math.log10(radius)) - 2
    return float(f"{whole(radius / 10.0**exponent)}e{exponent}")
