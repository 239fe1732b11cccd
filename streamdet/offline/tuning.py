"""The distance alerts of every radius, from one run.

A window's contents do not depend on the radius. So a run at the smallest radius, which notes how
far each flagged record's M-th nearest is, tells what any larger one would flag.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from streamdet.alerts.builder import entity_keys
from streamdet.alerts.suppression import Suppressor
from streamdet.config.schema import Config, Distance
from streamdet.core.arrays import Bools, Floats, Ints
from streamdet.core.batch import Batch
from streamdet.core.errors import ConfigError
from streamdet.detectors.distance import radius_flagging
from streamdet.distance.lattice import MAX_RADIUS
from streamdet.features.keys import NO_SECRET
from streamdet.offline.evaluation.evaluator import Evaluator, Score
from streamdet.pipeline.group import Group
from streamdet.pipeline.pipeline import Pipeline

RADII = 20
_MAX_FLAGGED = 0.06  # of the warm-up, by the smallest radius
_MIN_ALERTS = 10  # by the largest


class Trial(Score, kw_only=True, tag="radius"):
    radius: float
    current: bool  # the config's, or the one that a replay would learn
    chosen: bool


class RadiusRange(NamedTuple):
    smallest: float
    current: float


class _Flagged(Struct):
    """What a cooldown or a mute needs to know of a flagged record."""

    group: str
    stream_time: int
    entity: str
    record: Mapping[str, str | None]


def find_radius_range(
    config: Config, distance: Distance, opening: Iterable[Batch]
) -> RadiusRange | None:
    """From the warm-up of the largest group among the first records."""
    pipeline, warmups = Pipeline(replace(config, lof=None, audit=None), ()), {}

    def follow(group: Group) -> None:
        def record(first: int, batch: Batch, stream_times: Ints, values: Floats | None) -> None:
            if values is not None and not first:
                warmups[group.name] = values

        group.on_records, group.divert = record, lambda batch, stream_times, squares: None

    pipeline.on_group = follow
    logging.disable(logging.WARNING)  # the run itself will say it all
    try:
        for batch in opening:
            pipeline.process(batch)
        pipeline.finish()
    finally:
        logging.disable(logging.NOTSET)
    group = max(pipeline.groups.values(), key=lambda group: group.arrived, default=None)
    if not group or not group.judging or not (current := group.judging.radius):
        return None
    points = group.extractor.points(warmups[group.name])
    smallest = radius_flagging(_MAX_FLAGGED, distance, points, current / 16)
    return RadiusRange(min(_rounded(smallest, round), current), current)


class Tuning:
    def __init__(self, config: Config, evaluator: Evaluator) -> None:
        self._config, self._evaluator = config, evaluator
        self._noisy = config.holds_back
        self._squares: list[Floats] = [np.empty(0)]
        self._labels: list[Bools] = [np.empty(0, np.bool_)]
        self._flagged: list[_Flagged] = []

    def follow(self, group: Group) -> None:
        group.on_records, group.divert = self._evaluator.record, partial(self._note, group.name)

    def spread(self, radius_range: RadiusRange) -> list[float]:
        """Radii in even ratios, up to one that flags next to nothing."""
        smallest, current = radius_range
        reaches = np.sqrt(np.sort(np.concatenate(self._squares))[-_MIN_ALERTS:][:1])
        largest = min(max([2 * current, *reaches]), 100 * current, MAX_RADIUS)
        radii = np.geomspace(smallest, largest, RADII)
        others = np.delete(radii, abs(np.log(radii / current)).argmin())
        return sorted({current, *(max(_rounded(radius, round), smallest) for radius in others)})

    def within(self, per_day: float, smallest: float) -> float:
        """The smallest radius of three digits that keeps to a budget."""
        if not (days := self._evaluator.days):
            raise ConfigError("--budget needs records whose times span a while")
        reaches = np.minimum(np.sqrt(np.concatenate(self._squares)), MAX_RADIUS / 2)
        candidates = sorted(
            {smallest, *(_rounded(r, math.ceil) for r in np.unique(reaches).tolist())}
        )
        low, high = 0, len(candidates) - 1
        while low < high:
            middle = (low + high) // 2
            fits = self._alerts(candidates[middle]).sum() <= per_day * days
            low, high = (low, middle) if fits else (middle + 1, high)
        return candidates[low]

    def trials(self, radii: Sequence[float], current: float, chosen: float | None) -> list[Trial]:
        labels, trials = np.concatenate(self._labels), []
        for radius in sorted({*radii, *filter(None, [chosen])}):
            alerts = self._alerts(radius)
            score = self._evaluator.score(int(alerts.sum()), int(labels[alerts].sum()))
            flags = {"current": radius == current, "chosen": radius == chosen}
            trials.append(Trial(*astuple(score), radius=radius, **flags))
        return trials

    def _alerts(self, radius: float) -> Bools:
        self._squares = [np.concatenate(self._squares)]
        alerts: Bools = self._squares[0] > radius * radius
        noises: dict[str, Suppressor] = defaultdict(lambda: Suppressor(self._config, NO_SECRET))
        for index in np.flatnonzero(alerts).tolist() if self._noisy else ():
            each = self._flagged[index]
            why = noises[each.group].reason_against(
                "distance", each.stream_time, each.entity, each.record
            )
            alerts[index] = not why
        return alerts

    def _note(self, group: str, batch: Batch, stream_times: Ints, squares: Floats) -> None:
        self._squares.append(squares.copy())
        self._labels.append(self._evaluator.is_fraud(batch))
        if self._noisy:
            fields = self._config.fields
            shown = zip(*(batch.shown_texts(field) for field in fields.shown), strict=True)
            rows = zip(stream_times.tolist(), entity_keys(batch, fields.entity), shown, strict=True)
            self._flagged += (
                _Flagged(group, stream_time, key, dict(zip(fields.shown, texts, strict=True)))
                for stream_time, key, texts in rows
            )


def _rounded(radius: float, whole: Callable[[float], int]) -> float:
    exponent = math.floor(math.log10(radius)) - 2
    return float(f"{whole(radius / 10.0**exponent)}e{exponent}")
