"""Runs history through the pipeline once, for the alerts of many settings."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from streamdet.config.schema import Config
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

_OPENING_WARMUPS = 5  # with groups, so that the largest is likely to have had its own


class Tuned(NamedTuple):
    trials: list[Trial]
    score_trials: list[ScoreTrial]  # none unless the model has been fitted
    other_alerts: dict[str, int]  # by detector; they do not depend on the radius
    pipeline: Pipeline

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
    tuned = Tuned([], [], tuning.other_alerts(), pipeline)
    if pipeline.counts.accepted:
        evaluator.known.check_found(evaluator.frauds)
    if distance and radius_range:
        chosen = None if budget is None else tuning.within(budget, smallest)
        # Left to themselves, groups learn a radius each.
        current = radius_range.current if distance.radius or len(pipeline.groups) == 1 else 0
        tuned.trials.extend(tuning.trials(radii or tuning.spread(radius_range), current, chosen))
    if model and (labels := pipeline.summary().labels) and labels.fits:
        chosen = None if budget is None else score_tuning.within(budget)
        tuned.score_trials.extend(score_tuning.trials(model.min_score, chosen))
    return tuned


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
