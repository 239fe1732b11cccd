"""Brings a state folder's ledger, labels and model back from what is stored."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct, field

from streamdet.config.schema import Config
from streamdet.core.records import Records, runs_of
from streamdet.detectors.model.detector import ModelDetector, ModelState, Unscored
from streamdet.detectors.model.fitting import Fit, Fitted, Scorer
from streamdet.detectors.model.inputs import GROUP, given_inputs
from streamdet.features.keys import with_blank_keys
from streamdet.features.spec import Owner
from streamdet.pipeline.counts import LabelCounts
from streamdet.pipeline.group import Group
from streamdet.pipeline.labels import Standing, Waiting
from streamdet.pipeline.learning import Learning, Marks
from streamdet.pipeline.merging import in_order
from streamdet.pipeline.step import ARRIVAL, FIT, PHASES


class LedgerState(Struct):
    """The integers are the ledger's record numbers."""

    kept_from: int = 0
    floor: int = 0
    end: int = 0
    counts: LabelCounts = field(default_factory=LabelCounts)


class StoredModel(NamedTuple):
    state: ModelState
    fitted: Fitted | None
    fits: list[Fit]
    snapshot: Mapping[Owner, pa.RecordBatch]  # of the habits
    since_snapshot: Iterable[tuple[int, pa.RecordBatch]]  # the archive's rows
    waiting: list[tuple[str, Records]]  # by group, the records that wait for a fit


class StoredLearning(NamedTuple):
    state: LedgerState
    rows: Iterable[tuple[int, pa.RecordBatch]]  # the archive's, from `state.kept_from` on
    marks: Iterable[Marks]
    standing: Mapping[int, Standing]
    waiting: Iterable[tuple[Waiting, bool]]
    model: StoredModel | None
    missing: Mapping[str, Iterable[Records]]  # by group, stored records that the ledger lacks


def restore_learning(
    config: Config, learning: Learning, stored: StoredLearning, groups: Mapping[str, Group]
) -> None:
    ledger, model = learning.ledger, learning.model
    for _, rows in stored.rows:
        clocks = rows["clock"].to_numpy()
        for run, earlier in runs_of(clocks, ledger.now):
            if earlier is not None:
                ledger.lower_times(int(clocks[run.start]))
            learning.stage(rows[run])
            ledger.link(run.stop - run.start)
        if model:
            model.inputs.remember(rows)
    ledger.floor, learning.book.counts = stored.state.floor, stored.state.counts
    if model and stored.model:
        _restore_habits(config, model, stored.model)
    # Without labels or a model to hand, catching up causes no match and no fit.
    learning.catch_up(
        in_order(
            _rows_of(config, learning, groups[name], log) for name, log in stored.missing.items()
        )
    )
    for marks in stored.marks:
        learning.note(marks.sequences, marks.scores, marks.alerted)
    learning.marks.clear()
    learning.book.restore(stored.standing, stored.waiting)
    if model and stored.model:
        _restore_fits(learning, model, stored.model)


def _restore_habits(config: Config, model: ModelDetector, stored: StoredModel) -> None:
    for owner, snapshot in stored.snapshot.items():
        model.inputs.history.load(owner, snapshot)
    before = None
    for _, page in stored.since_snapshot:
        rows = with_blank_keys(page, [*config.model_keys, GROUP])
        if "unit" in rows.schema.names and (rows := rows.filter(rows["unit"].is_valid())):
            model.inputs.add_habits(rows, before)
            before = rows["clock"][-1].as_py()


def _restore_fits(learning: Learning, model: ModelDetector, stored: StoredModel) -> None:
    state, end = stored.state, learning.ledger.end
    model.state, model.scorer = state, Scorer(stored.fitted) if stored.fitted else None
    if state.end != end or not stored.fits:  # it has been off, or nothing waits
        state.scored = end
        return
    # Their events come before those of any new row.
    for fit in stored.fits:
        fit.cause = fit.cause._replace(order=(fit.end - end) * PHASES + FIT)
    model.fits.extend(stored.fits)
    numbers = np.arange(state.scored, end)
    rows, orders = learning.archive.take(numbers), (numbers - end) * PHASES + ARRIVAL
    model.waiting.append(Unscored(state.scored, rows, orders, stored.waiting))


def _rows_of(
    config: Config, learning: Learning, group: Group, log: Iterable[Records]
) -> Iterator[pa.RecordBatch]:
    for records in log:
        rows = learning.rows_of(
            records.batch, pa.repeat(pa.scalar(group.name, pa.string()), len(records))
        )
        if learning.model:
            rows = rows.append_column("unit", pa.array(units := group.units(records)))
            for name, values in given_inputs(config, records, units).items():
                rows = rows.append_column(f"given:{name}", pa.array(values))
        yield rows
