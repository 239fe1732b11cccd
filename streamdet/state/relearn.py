"""Learns the stored groups' scales and radii again, and deletes no record that is intact."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamdet.config.schema import Config
from streamdet.core.arrays import Floats
from streamdet.core.batch import Batch
from streamdet.core.errors import ConfigError, StreamdetError, quote
from streamdet.core.records import RecentRecords, Records
from streamdet.detectors.base import Context
from streamdet.detectors.registry import calibrate
from streamdet.features.calibration import Calibration
from streamdet.features.extractor import Extractor, field_values
from streamdet.features.scaling import median, spread
from streamdet.pipeline import mending
from streamdet.pipeline.drift import BLOCK, DRIFTED, drift_factor
from streamdet.pipeline.group import GroupState
from streamdet.pipeline.spanning import SpanningFeatures
from streamdet.pipeline.warmup import ENOUGH_RECORDS
from streamdet.pipeline.window import WindowState
from streamdet.state.alert_queue import AlertQueue
from streamdet.state.folders import secret_of
from streamdet.state.group_store import GroupStore, SavedGroup, saved_groups
from streamdet.state.label_store import LabelStore
from streamdet.state.scope_store import ScopeStore
from streamdet.state.stored_records import from_pages, with_features
from streamdet.storage.database import Database
from streamdet.storage.pages import DamagedState
from streamdet.storage.record_log import RecordLog


class _Retained(NamedTuple):
    """How many of a group's records are intact."""

    total: int
    usable: int  # the newest, which have every field that the features need
    unbroken: int  # the newest, with none missing among or after them
    newest: Records | None  # a warm-up's worth of the usable ones


def relearn(database: Database, config: Config, fresh: bool) -> Iterator[str]:
    """Call it inside a transaction. It yields what it does with each group."""
    groups, ids = saved_groups(database), RecordLog(database, "ids")
    if not groups and not fresh:
        raise StreamdetError("the state holds no records yet, so there is nothing to learn from")
    if ids.is_damaged():
        ids.clear()
        yield "the ids that [dedupe] remembers are damaged, and are forgotten"
    stores, scope = (
        {name: GroupStore(database, config, name, secret_of(database, config)) for name in groups},
        ScopeStore(database, config),
    )
    if fresh:
        for name, store in stores.items():
            store.clear()
            yield _about(name, "the stored records are dropped, and the warm-up starts again")
    elif any(saved.schema.by != config.window.by for saved in groups.values()):
        raise ConfigError("window.by has changed; add --fresh to drop the stored records")
    else:
        yield from _relearn_groups(database, config, stores, scope)
    labels = LabelStore(database, config)
    if fresh:
        labels.clear()
        AlertQueue(database, config, secret_of(database, config)).forget_verdicts()
    elif config.labels and labels.is_damaged():
        labels.clear_ledger()
        yield "the ledger of records to label is damaged, and is made again from those retained"
    if not saved_groups(database):
        scope.clear()


def _relearn_groups(
    database: Database, config: Config, stores: Mapping[str, GroupStore], scope: ScopeStore
) -> Iterator[str]:
    secret, saved = secret_of(database, config), saved_groups(database)
    tasks = {name: _Relearning(database, config, stores[name], saved[name]) for name in stores}
    spanning, values = SpanningFeatures(config, secret), dict[str, Floats]()
    is_stale = any(task.why for task in tasks.values()) or scope.is_damaged()
    if is_stale and spanning.is_needed:
        values = spanning.add_stored({name: task.usable_batches() for name, task in tasks.items()})
    for name, task in tasks.items():
        yield _about(name, task.run(values.get(name)))
    if is_stale:
        arrived = {name: each.state.arrived for name, each in saved_groups(database).items()}
        scope.save_history(spanning.history, arrived)


def _about(group: str, outcome: str) -> str:
    return f"group {quote(group)}: {outcome}" if group else outcome


class _Relearning:
    """The work on one group."""

    def __init__(
        self, database: Database, config: Config, store: GroupStore, saved: SavedGroup
    ) -> None:
        self._database, self._config, self._store, self._saved = database, config, store, saved
        self._secret = secret_of(database, config)
        self.why = self._reason_to_recompute()

    def usable_batches(self) -> Iterator[Batch]:
        for page in self._store.records.read(strict=False):
            if records := from_pages([page], self._config, self._secret):
                yield records.batch

    def run(self, spanning: Floats | None) -> str:
        """`spanning` are the features that span groups, of the usable records."""
        config, store, state, why = self._config, self._store, self._saved.state, self.why
        window, retained = state.window, self._count()
        if retained.total and not retained.usable:
            raise ConfigError(
                "the features use a field that the stored records lack; check its spelling, or add "
                "--fresh to drop those records and warm up again"
            )
        newest, too_few = retained.newest, retained.total < min(ENOUGH_RECORDS, state.warmup)
        if why and (not window or not newest or too_few):
            self._warm_up_again(newest, spanning)
            return f"{why}: the warm-up starts again with {len(newest or ()):,} records"
        if not window or not newest:
            return "the warm-up has not ended, so nothing has been learnt yet"
        # Records from before a mend are in another unit.
        since = window.calibration.since
        in_unit = state.arrived - since + mending.BLOCK if since else state.arrived
        if not why:
            examples = self._as_judged(window.calibration, newest)
            calibration = calibrate(config, window.calibration, examples)
            window = replace(window, calibration=calibration)
            store.save_state(replace(state, window=window), self._saved.snapshot_at)
            learnt = (
                f"learnt from {len(examples):,} records: {calibration.describe(config.coordinates)}"
            )
            return f"{learnt}; the window and entity history are kept"
        # After a drift, the entities' means are in the old unit, and would spoil ratios for good.
        newest = newest.last(in_unit)
        examples = _since_change(config, newest) if window.drifting else newest
        used = len(examples) if window.drifting else min(retained.usable, in_unit)
        window = self._recompute(window, retained.total, examples, used, spanning)
        end = state.arrived
        oldest = min([window.start, *(slide.undelayed_start for _, slide in window.waiting)])
        if (at_hand := end - min(used, retained.unbroken)) > oldest:  # the window lacks records
            start = end - min(len(examples), config.window.capacity)
            state = replace(state, primed=end)
            window = WindowState(window.calibration, start, start, end, start, end, end)
        else:
            window = replace(window, first=max(window.first, at_hand))
        store.save_state(replace(state, window=window), end)
        return (
            f"{why}: all {retained.total:,} intact records are kept, and entity history is rebuilt "
            f"from {used:,}; {window.calibration.describe(config.coordinates)}"
        )

    def _warm_up_again(self, newest: Records | None, spanning: Floats | None) -> None:
        state = self._saved.state
        if not newest:
            self._store.clear()
            return
        values = newest.values[:, :0] if spanning is None else spanning[-len(newest) :]
        self._store.append([Records(0, newest.batch, newest.stream_times, values)])
        # Those that were judged before raise no alert again. Damage may have changed their numbers.
        is_whole = not state.window and len(newest) == state.arrived
        primed = len(newest) if state.window else state.primed
        alerted = state.alerted if is_whole else {}
        warming = GroupState(len(newest), primed, state.alerts, state.clock, 0, None, alerted)
        self._store.save_state(warming, 0)

    def _as_judged(self, calibration: Calibration, newest: Records) -> Records:
        """Those of the newest records that are in the present unit, with its features."""
        if newest.first >= calibration.since:
            return newest
        config, start = self._config, calibration.since - mending.BLOCK
        records = from_pages(self._store.records.read(start), config, self._secret) or newest
        context = Context(config, "", calibration, RecentRecords(), self._secret)
        return mending.as_judged(context, records).recent.between(start, records.end)

    def _reason_to_recompute(self) -> str:
        try:
            self._store.load(self._saved)
            is_damaged = self._store.records.is_damaged()
        except ConfigError:
            return "the features have changed"
        except DamagedState:
            is_damaged = True
        window = self._saved.state.window
        drifted = "a feature has drifted" if window and window.drifting else ""
        return "stored records are damaged" if is_damaged else drifted

    def _count(self) -> _Retained:
        config, state = self._config, self._saved.state
        wanted = config.window.warmup_records if state.window else state.arrived
        total = usable = unbroken = end = 0
        pages = deque[tuple[int, pa.RecordBatch]]()
        for first, page in self._store.records.read(strict=False):
            total, unbroken = total + len(page), len(page) + (unbroken if first == end else 0)
            end = first + len(page)
            usable = usable + len(page) if from_pages([(0, page[:1])], config, self._secret) else 0
            pages.append((first, page))
            enough = min(wanted, usable)
            while pages and sum(len(each) for _, each in pages) - len(pages[0][1]) >= enough:
                pages.popleft()
        newest = from_pages(pages, config, self._secret)
        unbroken = unbroken if end == state.arrived else 0
        return _Retained(total, usable, unbroken, newest.last(wanted) if newest else None)

    def _recompute(
        self, window: WindowState, total: int, examples: Records, used: int, spanning: Floats | None
    ) -> WindowState:
        """Compute features and histories from the newest `used` records, and learn from `examples`.

        The records are numbered back from the newest, so that damage leaves no gap.
        """
        config, end, old = self._config, self._saved.state.arrived, self._store.records
        extractor = Extractor(config.group_plan, self._secret)
        means = extractor.starting_means(examples.batch)
        new = RecordLog(self._database, "relearning")
        number, now, values = end - total, -np.inf, np.empty((0, len(means)))
        for _, page in old.read(strict=False):
            if cut := min(max(end - used - number, 0), len(page)):
                older = page[:cut]
                if self._saved.schema != self._store.schema:
                    older = with_features(older, config, np.full((cut, len(means)), np.nan))
                new.append(number, older)
            first = number + cut
            if cut < len(page) and (
                rest := from_pages([(first, page[cut:])], config, self._secret)
            ):
                if rest.stream_times[0] < now:
                    extractor.history.lower_times(int(rest.stream_times[0]))
                if spanning is not None:
                    rest.values = spanning[first - end :][: len(rest)]
                computed = extractor.add(rest, means).values
                new.append(first, with_features(page[cut:], config, computed))
                now = rest.stream_times[-1]
                values = np.concatenate([values, computed])[-len(examples) :]
            number += len(page)
        old.clear()
        new.rename(old.name)
        self._store.history.save(extractor.history)
        examples = Records(0, examples.batch, examples.stream_times, values)
        calibration = calibrate(
            config,
            Calibration(means, unit=window.calibration.unit, mended=window.calibration.mended),
            examples,
        )
        return replace(
            window, calibration=calibration, drift={}, drifting=[], run=mending.Run(), earlier=[]
        )


def _since_change(config: Config, records: Records) -> Records:
    """The newest records, back to where their fields begin to look different."""
    step = BLOCK // 10
    start = max(0, len(records) - step)
    columns = [field_values(feature, records.batch) for feature in config.features.values()]
    usual = [(median(column[start:]), spread(column[start:])) for column in columns]
    while start and all(
        drift_factor(column[max(0, start - step) : start], *now) <= DRIFTED
        for column, now in zip(columns, usual, strict=True)
    ):
        start = max(0, start - step)
    # The oldest step that passed may still hold some records from before.
    return records.last(max(len(records) - start - step, step)) if start else records
