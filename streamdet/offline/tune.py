"""Runs history through the pipeline once, for the alerts of many radii."""

from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from streamdet.config.schema import Config
from streamdet.core.errors import ConfigError
from streamdet.offline.evaluation.evaluator import Evaluator
from streamdet.offline.replay import Arrivals, Progress, Readable
from streamdet.offline.tuning import Trial, Tuning, find_radius_range
from streamdet.pipeline.pipeline import Pipeline

_OPENING_WARMUPS = 5  # with groups, so that the largest is likely to have had its own


class Tuned(NamedTuple):
    trials: list[Trial]
    pipeline: Pipeline


def tune(
    config: Config,
    history: Readable,
    evaluator: Evaluator,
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
        radius_range = None
        while not radius_range and (batch := next(batches, None)) is not None:
            opening.append(batch)
            if (held := sum(map(len, opening))) >= wanted:
                cut = batch.slice(0, len(batch) - (held - wanted))
                radius_range, wanted = (
                    find_radius_range(config, distance, [*opening[:-1], cut]),
                    2 * held,
                )
        radius_range = radius_range or find_radius_range(config, distance, opening)
        smallest = min(radii, default=radius_range.smallest if radius_range else 1.0)
        tuning = Tuning(config, evaluator)
        pipeline = Pipeline(
            replace(config, distance=replace(distance, radius=smallest), audit=None), ()
        )
        pipeline.on_group, given.pipeline = tuning.follow, pipeline
        for batch in chain(opening, batches):
            pipeline.process(batch)
        pipeline.finish()
    if not radius_range:
        return Tuned([], pipeline)
    chosen = None if budget is None else tuning.within(budget, smallest)
    # Left to themselves, groups learn a radius each.
    current = radius_range.current if distance.radius or len(pipeline.groups) == 1 else 0
    evaluator.check_ids()
    return Tuned(tuning.trials(radii or tuning.spread(radius_range), current, chosen), pipeline)
