"""Learns a stored group's scales and radius again, from its newest records."""

from streamdet.core.batch import Batch, Origins
from streamdet.core.errors import ConfigError, StreamdetError
from streamdet.features.extractor import field_values, learn
from streamdet.pipeline.checkpoint import Checkpoint
from streamdet.pipeline.config import Config
from streamdet.pipeline.distance_detector import choose_radius
from streamdet.pipeline.drift import BLOCK, DRIFTED, drift_factor
from streamdet.pipeline.group import Group
from streamdet.pipeline.stored_rows import Rows, from_stored
from streamdet.storage.pages import DamagedState


def relearn(checkpoint: Checkpoint, config: Config, fresh: bool) -> tuple[Group, str]:
    """The group to save, and what was done."""
    if fresh:
        return _restart(checkpoint, config, None, "as asked")
    saved, origins = checkpoint.saved(), Origins()
    if not saved or not saved.arrived:
        raise StreamdetError("the state holds no records yet, so there is nothing to learn from")
    first = saved.arrived - config.window.warmup_records if saved.judging else 0
    newest = [part for _, part in checkpoint.records.read(first, strict=False)]
    rows = from_stored(newest, config.layout, list(config.features), origins)
    if newest and not rows:
        raise ConfigError(
            "the features use a field that the stored records lack; check its spelling, or add "
            "--fresh to drop those records and warm up again"
        )
    try:
        group = checkpoint.restore(config, (), origins)
    except ConfigError:
        return _restart(checkpoint, config, rows and rows.batch, "the features have changed")
    except DamagedState:
        return _restart(checkpoint, config, rows and rows.batch, "stored records are damaged")
    if not group.judging or not rows:
        raise StreamdetError("the warm-up has not ended, so nothing has been learnt yet")
    if group.judging.drift.drifting:
        # The entities' means are in the old unit too, and would spoil their ratios for good.
        return _restart(checkpoint, config, _since_change(config, rows), "a feature has drifted")
    group.extractor.learnt = learn(group.extractor.learnt.starting_means, rows.values)
    points = group.extractor.points(rows.values)
    # The group is only saved from here on, so its detectors need not follow.
    group.judging.radius = choose_radius(config.distance, points)
    kept = "the window and entity history are kept"
    return group, f"learnt from {len(points):,} records: {group.describe_learnt()}; {kept}"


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
    checkpoint: Checkpoint, config: Config, batch: Batch | None, why: str
) -> tuple[Group, str]:
    group, saved = Group(config, ()), checkpoint.saved()
    checkpoint.follow(group)
    if batch is not None and saved and not saved.judging:
        # These have not been judged yet, so they go back into the warm-up.
        group.primed, group.warmup.target = saved.primed, max(group.warmup.target, len(batch) + 1)
        group.process(batch)
    elif batch is not None:
        group.prime([batch])
    start = f"{why}: the window and entity history start again from {group.arrived:,} records"
    return group, f"{start}; {group.describe_learnt() if group.judging else 'warming up'}"
