"""Runs history through the pipeline once, for the alerts of many radii."""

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
from streamdet.offline.tuning import RadiusRange, Trial, Tuning, find_radius_range
from streamdet.pipeline.pipeline import Pipeline

_OPENING_WARMUPS = 5  # with groups, so that the largest is likely to have had its own


class Tuned(NamedTuple):
    trials: list[Trial]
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
    with replay:
        if not (distance := config.distance):
            raise ConfigError("tune is for the radius, so the config needs [distance]")
        opening, radius_range = _read_opening(config, replay.batches)
        smallest = min(radii, default=radius_range.smallest if radius_range else 1.0)
        at_smallest = replace(config, distance=replace(distance, radius=smallest), audit=None)
        pipeline, tuning = Pipeline(at_smallest, ()), Tuning(config, evaluator)
        # The warm-up's notice would mislead: its radius is only the least of those tried.
        for step in replay.steps(pipeline, chain(opening, replay.batches), logging.WARNING):
            evaluator.add(step)
            tuning.add(step)
    if not radius_range:
        return Tuned([], {}, pipeline)
    chosen = None if budget is None else tuning.within(budget, smallest)
    # Left to themselves, groups learn a radius each.
    current = radius_range.current if distance.radius or len(pipeline.groups) == 1 else 0
    evaluator.check_ids()
    trials = tuning.trials(radii or tuning.spread(radius_range), current, chosen)
    return Tuned(trials, tuning.other_alerts(), pipeline)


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
