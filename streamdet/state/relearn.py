"""Learns the stored groups' scales and radii again, and deletes no record that is intact."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamdet.config.schema import Config
from streamdet.core.errors import ConfigError, StreamdetError, quote
from streamdet.core.records import Records
from streamdet.detectors.registry import calibrate
from streamdet.features.extractor import Extractor, field_values
from streamdet.features.scaling import median, spread
from streamdet.pipeline.drift import BLOCK, DRIFTED, drift_factor
from streamdet.pipeline.group import GroupState
from streamdet.pipeline.warmup import ENOUGH_RECORDS
from streamdet.pipeline.window import WindowState
from streamdet.state.folders import secret_of
from streamdet.state.group_store import GroupStore, SavedGroup, saved_groups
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
    for name, saved in groups.items():
        store = GroupStore(database, config, name)
        if fresh:
            store.clear()
            outcome = "the stored records are dropped, and the warm-up starts again"
        elif saved.schema.by != config.window.by:
            raise ConfigError("window.by has changed; add --fresh to drop the stored records")
        else:
            outcome = _Relearning(database, config, store, saved).run()
        yield f"group {quote(name)}: {outcome}" if name else outcome


class _Relearning:
    def __init__(
        self, database: Database, config: Config, store: GroupStore, saved: SavedGroup
    ) -> None:
        self._database, self._config, self._store, self._saved = database, config, store, saved
        self._secret = secret_of(database, config)

    def run(self) -> str:
        config, store, state = self._config, self._store, self._saved.state
        window, retained, why = state.window, self._count(), self._reason_to_recompute()
        if retained.total and not retained.usable:
            raise ConfigError(
                "the features use a field that the stored records lack; check its spelling, or add "
                "--fresh to drop those records and warm up again"
            )
        newest, too_few = retained.newest, retained.total < min(ENOUGH_RECORDS, state.warmup)
        if why and (not window or not newest or too_few):
            if not newest:
                store.clear()
            else:  # those that were judged before raise no alert again
                store.append([Records(0, newest.batch, newest.stream_times, newest.values[:, :0])])
                primed = len(newest) if window else state.primed
                warming = GroupState(len(newest), primed, state.alerts, state.clock, 0, None)
                store.save_state(warming, 0)
            return f"{why}: the warm-up starts again with {len(newest or ()):,} records"
        if not window or not newest:
            return "the warm-up has not ended, so nothing has been learnt yet"
        if not why:
            calibration = calibrate(config, window.calibration.starting_means, newest.values)
            window = replace(window, calibration=calibration)
            store.save_state(replace(state, window=window), self._saved.snapshot_at)
            learnt = f"learnt from {len(newest):,} records: {calibration.describe(config.features)}"
            return f"{learnt}; the window and entity history are kept"
        # After a drift, the entities' means are in the old unit, and would spoil ratios for good.
        examples = _since_change(config, newest) if window.drifting else newest
        used = len(examples) if window.drifting else retained.usable
        window = self._recompute(window, retained.total, examples, used)
        if (end := state.arrived) - window.first > min(used, retained.unbroken):  # it lacks records
            start = end - min(len(examples), config.window.capacity)
            state = replace(state, primed=end)
            window = WindowState(window.calibration, start, start, end, start, end, end)
        store.save_state(replace(state, window=window), end)
        return (
            f"{why}: all {retained.total:,} intact records are kept, and entity history is rebuilt "
            f"from {used:,}; {window.calibration.describe(config.features)}"
        )

    def _reason_to_recompute(self) -> str:
        try:
            self._store.load(self._saved, self._secret)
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
        self, window: WindowState, total: int, examples: Records, used: int
    ) -> WindowState:
        """Compute features and histories from the newest `used` records, and learn from `examples`.

        The records are numbered back from the newest, so that damage leaves no gap.
        """
        config, end, old = self._config, self._saved.state.arrived, self._store.records
        extractor = Extractor(config.features, config.durations, config.history.max_entities)
        means = extractor.starting_means(examples.batch)
        new = RecordLog(self._database, "relearning")
        number, now, values = end - total, -np.inf, np.empty((0, len(means)))
        for _, page in old.read(strict=False):
            if cut := min(max(end - used - number, 0), len(page)):
                older = page[:cut]
                if self._saved.schema != self._store.schema:
                    older = with_features(older, config, np.full((cut, len(means)), np.nan))
                new.append(number, older)
            if cut < len(page) and (rest := from_pages([(0, page[cut:])], config, self._secret)):
                if rest.stream_times[0] < now:
                    extractor.history.lower_times(int(rest.stream_times[0]))
                computed = extractor.values(rest.batch, rest.stream_times, means)
                new.append(number + cut, with_features(page[cut:], config, computed))
                now = rest.stream_times[-1]
                values = np.concatenate([values, computed])[-len(examples) :]
            number += len(page)
        old.clear()
        new.rename(old.name)
        self._store.save_history(extractor.history)
        return replace(window, calibration=calibrate(config, means, values), drift={}, drifting=[])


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
