"""Runs history through the pipeline once, for the alerts of many radii."""

from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from streamdet.config.schema import Config
from streamdet.core.errors import ConfigError
from streamdet.offline.evaluation.evaluator import Scorer
from streamdet.offline.replay import Arrivals, Progress, Readable
from streamdet.offline.tuning import Trial, Tuning, take_bearings
from streamdet.pipeline.pipeline import Pipeline

_OPENING_WARMUPS = 5  # with groups, so that the largest is likely to have had its own


class Tuned(NamedTuple):
    trials: list[Trial]
    pipeline: Pipeline


def tune(
    config: Config,
    history: Readable,
    scorer: Scorer,
    radii: Sequence[float],
    budget: float | None,
    time_order: bool,
    on_progress: Callable[[Progress], None],
) -> Tuned:
    if not (distance := config.distance):
        raise ConfigError("tune is for the radius, so the config needs [distance]")
    with closing(Arrivals(history, time_order, on_progress)) as given:
        batches, opening = iter(given), []
        wanted = config.window.warmup_records * (_OPENING_WARMUPS if config.window.grouped else 1)
        bearings = None
        while not bearings and (batch := next(batches, None)) is not None:
            opening.append(batch)
            if (held := sum(map(len, opening))) >= wanted:
                cut = batch.slice(0, len(batch) - (held - wanted))
                bearings, wanted = take_bearings(config, distance, [*opening[:-1], cut]), 2 * held
        bearings = bearings or take_bearings(config, distance, opening)
        smallest = min(radii, default=bearings.smallest if bearings else 1.0)
        tuning = Tuning(config, scorer)
        pipeline = Pipeline(
            replace(config, distance=replace(distance, radius=smallest), audit=None), ()
        )
        pipeline.on_group, given.pipeline = tuning.follow, pipeline
        for batch in chain(opening, batches):
            pipeline.process(batch)
        pipeline.finish()
    if not bearings:
        return Tuned([], pipeline)
    chosen = None if budget is None else tuning.within(budget, smallest)
    # Left to themselves, groups learn a radius each.
    current = bearings.current if distance.radius or len(pipeline.groups) == 1 else 0
    scorer.check_ids()
    return Tuned(tuning.trials(radii or tuning.spread(bearings), current, chosen), pipeline)
