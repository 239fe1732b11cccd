"""Learns the stored groups' scales and radii again, and deletes no record that is intact."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamdet.config.schema import Config
from streamdet.core.batch import Batch
from streamdet.core.errors import ConfigError, StreamdetError, quote
from streamdet.detectors.distance import choose_radius
from streamdet.features.extractor import Extractor, Learnt, field_values, learn
from streamdet.features.scaling import starting_mean
from streamdet.pipeline.drift import BLOCK, DRIFTED, drift_factor
from streamdet.pipeline.group import Group
from streamdet.pipeline.pipeline import Pipeline
from streamdet.pipeline.warmup import ENOUGH_RECORDS
from streamdet.state.checkpoint import Checkpoint
from streamdet.state.group_store import (
    FeatureSchema,
    SavedGroup,
    records_of,
    save_history,
    saved_groups,
)
from streamdet.state.stored_records import Rows, from_stored, with_features
from streamdet.storage.database import Database
from streamdet.storage.pages import DamagedState
from streamdet.storage.record_log import RecordLog


class _Retained(NamedTuple):
    """What is intact of a group's records."""

    total: int
    usable: int  # the newest, which have every field that the features need
    unbroken: int  # the newest, with none missing among or after them
    newest: Rows | None  # a warm-up's worth of the usable ones


def relearn(checkpoint: Checkpoint, config: Config, fresh: bool) -> Iterator[str]:
    """Inside a transaction. Says what it does with each group."""
    checkpoint.drop_damaged_ids()
    groups, pipeline = saved_groups(checkpoint.database), checkpoint.without_groups(config, ())
    if not groups and not fresh:
        raise StreamdetError("the state holds no records yet, so there is nothing to learn from")
    for name, saved in groups.items():
        if fresh:
            outcome = _warm_up_again(pipeline, name, saved, None, "as asked")
        elif saved.meaning.by != config.window.by:
            raise ConfigError("window.by has changed; add --fresh to drop the stored records")
        else:
            outcome = _relearn(checkpoint, pipeline, name, saved)
        pipeline.touched.add(name)
        checkpoint.save(pipeline)
        del pipeline.groups[name]
        yield f"group {quote(name)}: {outcome}" if name else outcome


def _relearn(checkpoint: Checkpoint, pipeline: Pipeline, name: str, saved: SavedGroup) -> str:
    config, group, database = pipeline.config, pipeline.group(name), checkpoint.database
    retained = _survey(database, group, saved)
    if retained.total and not retained.usable:
        raise ConfigError(
            "the features use a field that the stored records lack; check its spelling, or add "
            "--fresh to drop those records and warm up again"
        )
    drifted = bool(saved.judging and saved.judging.drifting)
    why = "a feature has drifted" if drifted else ""
    try:
        checkpoint.stores[name].restore(saved)
        deque(records_of(database, name).read(), 0)
    except ConfigError:
        why = "the features have changed"
    except DamagedState:
        why = "stored records are damaged"
    rows = retained.newest
    if why and (
        not rows or not saved.judging or retained.total < min(ENOUGH_RECORDS, saved.warmup)
    ):
        return _warm_up_again(pipeline, name, saved, rows and rows.batch, why)
    if not rows or not saved.judging:
        return "the warm-up has not ended, so nothing has been learnt yet"
    if why:
        # After a drift, the entities' means are in the old unit, and would spoil ratios for good.
        examples = _since_change(config, rows) if drifted else rows.batch
        used = len(examples) if drifted else retained.usable
        saved = _recompute(database, group, saved, retained, examples, used)
        del pipeline.groups[name]
        group = pipeline.group(name)
        checkpoint.stores[name].restore(saved)
        return (
            f"{why}: all {retained.total:,} intact records are kept, and entity history is rebuilt "
            f"from {used:,}; {group.describe_learnt()}"
        )
    assert group.judging
    group.extractor.learnt = learn(group.extractor.learnt.starting_means, rows.values)
    points = group.extractor.points(rows.values)
    # The group is only saved from here on, so its detectors need not follow.
    group.judging.radius = choose_radius(config.distance, points)
    kept = "the window and entity history are kept"
    return f"learnt from {len(points):,} records: {group.describe_learnt()}; {kept}"


def _survey(database: Database, group: Group, saved: SavedGroup) -> _Retained:
    wanted = group.config.window.warmup_records if saved.judging else saved.arrived
    total = usable = unbroken = end = 0
    newest = deque[pa.RecordBatch]()
    for first, page in records_of(database, group.name).read(strict=False):
        total, unbroken = total + len(page), len(page) + (unbroken if first == end else 0)
        end = first + len(page)
        usable = usable + len(page) if from_stored([page[:1]], group.config, group.secret) else 0
        newest.append(page)
        while newest and sum(map(len, newest)) - len(newest[0]) >= min(wanted, usable):
            newest.popleft()
    rows = from_stored(newest, group.config, group.secret)
    return _Retained(total, usable, unbroken * (end == saved.arrived), rows and rows.last(wanted))


def _recompute(
    database: Database,
    group: Group,
    saved: SavedGroup,
    retained: _Retained,
    examples: Batch,
    used: int,
) -> SavedGroup:
    """Compute features and histories from the newest `used` records, and learn from `examples`.

    The records are numbered back from the newest, so that damage leaves no gap.
    """
    config, meaning, end = group.config, FeatureSchema.of(group.config), saved.arrived
    extractor = Extractor(config.features, config.durations, config.history.max_entities)
    starts = [starting_mean(field_values(each, examples)) for each in config.features.values()]
    extractor.learnt, values = Learnt(starts), np.empty((0, len(starts)))
    old, new = records_of(database, group.name), RecordLog(database, "relearning")
    number, now = end - retained.total, -np.inf
    for _, page in old.read(strict=False):
        cut = min(max(end - used - number, 0), len(page))
        if cut:
            unknown = np.full((cut, len(starts)), np.nan)
            same = meaning == saved.meaning
            new.append(number, page[:cut] if same else with_features(page[:cut], config, unknown))
        if rows := from_stored([page[cut:]] * (cut < len(page)), config, group.secret):
            if rows.stream_times[0] < now:
                extractor.history.lower_times(int(rows.stream_times[0]))
            computed, now = extractor.values(rows.batch, rows.stream_times), rows.stream_times[-1]
            new.append(number + cut, with_features(page[cut:], config, computed))
            values = np.concatenate([values, computed])[-len(examples) :]
        number += len(page)
    old.clear()
    new.rename(old.name)
    save_history(database, group.name, extractor.history)
    extractor.learnt = learn(starts, values)

    assert saved.judging
    radius = choose_radius(config.distance, extractor.points(values))
    drift = dict.fromkeys(config.features, 1.0)
    judging, primed = replace(saved.judging, radius=radius, drift=drift, drifting=[]), saved.primed
    if end - judging.first > min(used, retained.unbroken):  # the window is not all there
        start, primed = end - min(len(examples), config.window.capacity), end
        judging = replace(judging, first=start, start=start, end=end, lof_start=start)
        judging = replace(judging, lof_waiting=[], evaluated_arrivals=end, evaluated_end=end)
    return replace(
        saved,
        meaning=meaning,
        learnt=extractor.learnt,
        history_at=end,
        primed=primed,
        judging=judging,
    )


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


def _warm_up_again(
    pipeline: Pipeline, name: str, saved: SavedGroup, batch: Batch | None, why: str
) -> str:
    """Begin a new warm-up with `batch`, which is all that is left of the group's records."""
    pipeline.groups.pop(name, None)
    group = pipeline.group(name)
    group.alerts = saved.alerts
    if batch is not None:
        # Those that were judged before raise no alert again.
        group.primed = len(batch) if saved.judging else saved.primed
        group.warmup.target = max(group.warmup.target, len(batch) + 1)
        group.process(batch)
    return f"{why}: the warm-up starts again with {group.arrived:,} records"
