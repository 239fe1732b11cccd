"""Runs history through the pipeline once, for the alerts of many settings."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamdet.config.schema import Config
from streamdet.core.arrays import Ints
from streamdet.core.batch import Batch
from streamdet.core.errors import ConfigError
from streamdet.offline.evaluation.evaluator import Evaluator
from streamdet.offline.replay import Replay
from streamdet.offline.tuning import (
    MIN_SCORES,
    RadiusRange,
    ScoreTrial,
    ScoreTuning,
    Trial,
    Tuning,
    find_radius_range,
)
from streamdet.pipeline.pipeline import Pipeline

_NONE = np.empty(0, np.int64)
_DISTANCE_SHARES = (0.1, 0.25, 0.5, 0.75)  # never none, since it finds what is new
_OPENING_WARMUPS = 5  # with groups, so that the largest is likely to have had its own


class Tuned(NamedTuple):
    trials: list[Trial]
    score_trials: list[ScoreTrial]  # none unless the model has been fitted
    other_alerts: dict[str, int]  # by detector; they do not depend on the radius
    notes: list[str]  # on what kept the model silent, or the budget from being met
    pipeline: Pipeline

    def table(self) -> pa.Table:
        rows = msgspec.to_builtins([*self.trials, *self.score_trials])
        names = dict.fromkeys(name for row in rows for name in row)
        return pa.table({name: [row.get(name) for row in rows] for name in names})

    @property
    def scales(self) -> dict[str, float]:
        """Those of the only group, as they were before any change of unit was mended."""
        (group,) = self.pipeline.groups.values()
        mended = group.window.context.calibration.mended if group.window else {}
        return group.summary().scales | {name: before for name, (before, _) in mended.items()}


def tune(
    config: Config,
    replay: Replay,
    evaluator: Evaluator,
    radii: Sequence[float],
    budget: float | None,
) -> Tuned:
    distance, model = config.distance, config.model
    with replay:
        if not distance and not model:
            raise ConfigError(
                "tune is for the radius or the model, so the config needs one of them"
            )
        opening, radius_range = _read_opening(config, replay.batches) if distance else ([], None)
        smallest = min(radii, default=radius_range.smallest if radius_range else 1.0)
        loosest = replace(
            config,
            distance=distance and replace(distance, radius=smallest),
            model=model and replace(model, min_score=min(model.min_score, MIN_SCORES[0])),
            audit=None,
        )
        pipeline = Pipeline(loosest, ())
        tuning, score_tuning = Tuning(config, evaluator), ScoreTuning(config, evaluator)
        # The warm-up's notice would mislead: its radius is only the least of those tried.
        batches = chain(opening, replay.batches)
        for step in replay.steps(pipeline, batches, logging.WARNING, evaluator.known):
            for each in (evaluator, tuning, score_tuning):
                each.add(step)
    if pipeline.counts.accepted:
        evaluator.known.check_found(evaluator.frauds)
    fixed, labels = tuning.other_records(), pipeline.summary().labels
    others = np.unique(np.concatenate([_NONE, *fixed.values()]))
    notes = list(labels.notes) if labels else []
    tuned = Tuned([], [], {name: len(each) for name, each in fixed.items()}, notes, pipeline)
    by_radius = tuning if distance and radius_range else None
    by_score = score_tuning if model and labels and labels.fits else None
    radius = least = None
    if budget is not None and (by_radius or by_score):
        if not evaluator.days:
            raise ConfigError("--budget needs records whose times span a while")
        if len(others) <= (most := budget * evaluator.days):
            radius, least = _choose(by_radius, by_score, smallest, most, others)
        else:
            names = " and ".join(f"[{name}]" for name in fixed)
            notes.append(
                f"no choice keeps to the budget, as {len(others) / evaluator.days:,.1f} records a "
                f"day alert by {names} alone; raise the budget, or make that stricter"
            )
    by_model = by_score.records(least or model.min_score) if by_score and model else _NONE
    by_distance = _NONE
    if distance and radius_range:
        # Left to themselves, groups learn a radius each.
        current = radius_range.current if distance.radius or len(pipeline.groups) == 1 else 0
        tried = radii or tuning.spread(radius_range)
        tuned.trials.extend(tuning.trials(tried, current, radius, np.append(others, by_model)))
        by_distance = tuning.records(radius or radius_range.current)
    if by_score and model:
        trials = by_score.trials(model.min_score, least, np.append(others, by_distance))
        tuned.score_trials.extend(trials)
    return tuned


def _choose(
    by_radius: Tuning | None,
    by_score: ScoreTuning | None,
    smallest: float,
    most: float,
    others: Ints,
) -> tuple[float | None, float | None]:
    """The radius and the `min_score`. Together they share the budget so as to catch the most."""
    if not by_radius or not by_score:
        radius = by_radius.within(most, smallest, others) if by_radius else None
        return radius, by_score.within(most, others) if by_score else None
    frauds, choices = np.append(by_radius.frauds, by_score.frauds), []
    for share in _DISTANCE_SHARES:
        radius = by_radius.within(len(others) + share * (most - len(others)), smallest, others)
        alerted = np.union1d(others, by_radius.records(radius))
        alerted = np.union1d(alerted, by_score.records(least := by_score.within(most, alerted)))
        choices.append((np.isin(alerted, frauds).sum(), share, radius, least))
    return max(choices)[2:]


def _read_opening(
    config: Config, batches: Iterator[Batch]
) -> tuple[list[Batch], RadiusRange | None]:
    """Read batches until they show which radii to try."""
    opening: list[Batch] = []
    wanted = config.window.warmup_records * (_OPENING_WARMUPS if config.window.grouped else 1)
    for batch in batches:
        opening.append(batch)
        if (held := sum(map(len, opening))) >= wanted:
            cut = batch.slice(0, len(batch) - (held - wanted))
            if found := find_radius_range(config, [*opening[:-1], cut]):
                return opening, found
            wanted = 2 * held
    return opening, find_radius_range(config, opening)
