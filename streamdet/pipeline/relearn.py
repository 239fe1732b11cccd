"""Learns the stored groups' scales and radii again, from their newest records."""

from collections.abc import Iterator

from streamdet.core.batch import Batch
from streamdet.core.errors import ConfigError, StreamdetError, quote
from streamdet.features.extractor import field_values, learn
from streamdet.pipeline.checkpoint import Checkpoint
from streamdet.pipeline.config import Config
from streamdet.pipeline.distance_detector import choose_radius
from streamdet.pipeline.drift import BLOCK, DRIFTED, drift_factor
from streamdet.pipeline.group_store import SavedGroup, records_of, saved_groups
from streamdet.pipeline.pipeline import Pipeline
from streamdet.pipeline.stored_rows import Rows, from_stored
from streamdet.storage.pages import DamagedState


def relearn(checkpoint: Checkpoint, config: Config, fresh: bool) -> Iterator[str]:
    """Inside a transaction. Says what it does with each group."""
    groups, pipeline = saved_groups(checkpoint.database), checkpoint.without_groups(config, ())
    if not groups and not fresh:
        raise StreamdetError("the state holds no records yet, so there is nothing to learn from")
    for name, saved in groups.items():
        if fresh:
            outcome = _restart(pipeline, name, saved, None, "as asked")
        elif saved.meaning.by != config.window.by:
            raise ConfigError("window.by has changed; add --fresh to drop the stored records")
        else:
            outcome = _relearn(checkpoint, pipeline, name, saved)
        pipeline.touched.add(name)
        checkpoint.save(pipeline)
        del pipeline.groups[name]
        yield f"group {quote(name)}: {outcome}" if name else outcome


def _relearn(checkpoint: Checkpoint, pipeline: Pipeline, name: str, saved: SavedGroup) -> str:
    config, group = pipeline.config, pipeline.group(name)
    first = saved.arrived - config.window.warmup_records if saved.judging else 0
    newest = [part for _, part in records_of(checkpoint.database, name).read(first, strict=False)]
    rows = from_stored(newest, config, checkpoint.origins, group.secret)
    if newest and not rows:
        raise ConfigError(
            "the features use a field that the stored records lack; check its spelling, or add "
            "--fresh to drop those records and warm up again"
        )
    try:
        checkpoint.stores[name].restore(saved, checkpoint.origins)
    except ConfigError:
        return _restart(pipeline, name, saved, rows and rows.batch, "the features have changed")
    except DamagedState:
        return _restart(pipeline, name, saved, rows and rows.batch, "stored records are damaged")
    if not group.judging or not rows:
        return "the warm-up has not ended, so nothing has been learnt yet"
    if group.judging.drift.drifting:
        # The entities' means are in the old unit too, and would spoil their ratios for good.
        return _restart(pipeline, name, saved, _since_change(config, rows), "a feature has drifted")
    group.extractor.learnt = learn(group.extractor.learnt.starting_means, rows.values)
    points = group.extractor.points(rows.values)
    # The group is only saved from here on, so its detectors need not follow.
    group.judging.radius = choose_radius(config.distance, points)
    kept = "the window and entity history are kept"
    return f"learnt from {len(points):,} records: {group.describe_learnt()}; {kept}"


def _since_change(config: Config, rows: Rows) -> Batch:
    """The newest records, back to where their fields begin to look different."""
    batch, step = rows.batch, BLOCK // 10
    start = max(0, len(batch) - step)
    columns = [field_values(feature, batch) for feature in config.features.values()]
    now = [learn([], column[start:, None]) for column in columns]
    while start and all(
        drift_factor(column[max(0, start - step) : start], usual.typical[0], usual.spreads[0])
        <= DRIFTED
        for column, usual in zip(columns, now, strict=True)
    ):
        start = max(0, start - step)
    # The oldest step that passed may still hold some records from before.
    return batch.slice(min(start + step, len(batch) - step) if start else 0, len(batch))


def _restart(
    pipeline: Pipeline, name: str, saved: SavedGroup, batch: Batch | None, why: str
) -> str:
    pipeline.groups.pop(name, None)
    group = pipeline.group(name)
    group.alerts = saved.alerts
    if batch is not None and not saved.judging:
        # These have not been judged yet, so they go back into the warm-up.
        group.primed, group.warmup.target = saved.primed, max(group.warmup.target, len(batch) + 1)
        group.process(batch)
    elif batch is not None:
        group.prime(batch)
        group.end_priming()
    start = f"{why}: the window and entity history start again from {group.arrived:,} records"
    return f"{start}; {group.describe_learnt() if group.judging else 'warming up'}"
