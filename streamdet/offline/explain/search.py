"""Finds a record in a daemon's state or in history, and says why it was or was not flagged."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

import msgspec
import numpy as np

from streamdet.alerts.masking import Masker
from streamdet.config.schema import Config
from streamdet.core.arrays import Floats, Ints
from streamdet.core.batch import Batch
from streamdet.core.errors import ConfigError, StreamdetError, quote
from streamdet.core.events import Alert, Emitted, Suppressed, alert_in
from streamdet.features.keys import NO_SECRET
from streamdet.offline.explain.explanation import (
    Explanation,
    Scene,
    id_spellings,
    identify,
    measure,
    rows_with_id,
    tell_events,
)
from streamdet.offline.replay import Progress, Readable, replay
from streamdet.pipeline.admission import Admission
from streamdet.pipeline.group import Group
from streamdet.state.folders import state_folders
from streamdet.state.group_store import FeatureSchema, SavedGroup, records_of, saved_groups
from streamdet.state.stored_records import Rows, from_stored
from streamdet.storage.database import Database
from streamdet.storage.journal import Journal
from streamdet.storage.record_log import RecordLog

MAX_EXPLAINED = 10  # records with one id


def explain_stored(config: Config, record_id: str) -> list[Explanation]:
    explanations: list[Explanation] = []
    for folder in state_folders(config):
        with closing(Database(folder, read_only=True)) as database:
            texts = (
                b'"record_id":' + msgspec.json.encode(each) for each in id_spellings(record_id)
            )
            bodies = [body for text in texts for body in Journal(database).containing(text)]
            events = [msgspec.json.decode(body, type=Alert | Suppressed) for body in bodies]
            for name, saved in saved_groups(database).items():
                if saved.meaning != FeatureSchema.of(config):
                    raise ConfigError(
                        f"the state in {folder} was made with other features or groups"
                    )
                records = records_of(database, name)
                for number, explanation in _stored_matches(config, records, name, record_id):
                    if len(explanations) < MAX_EXPLAINED:
                        tell_events(explanation, events)
                        _measure_stored(config, records, saved, number, explanation)
                        explanations.append(explanation)
            explanations += _known_by_events(record_id, events, explanations)
    if not explanations:
        raise StreamdetError(
            f"no retained record has the id {quote(record_id)}; it may be older, rejected, "
            "filtered or not yet read. To look in history, name its FILE"
        )
    return explanations


def _stored_matches(
    config: Config, records: RecordLog, group: str, record_id: str
) -> Iterator[tuple[int, Explanation]]:
    for first, page in records.read():
        if rows := from_stored([page], config, NO_SECRET):
            for row in rows_with_id(config, rows.batch, record_id):
                yield first + row, identify(config, rows.batch, row, group)


def _measure_stored(
    config: Config, records: RecordLog, saved: SavedGroup, number: int, explanation: Explanation
) -> None:
    if not saved.judging:
        explanation.reasons.append("it will be judged when the warm-up ends")
        return
    if number < saved.primed and not explanation.events:
        explanation.reasons.append(
            "it is history from state.prime or relearn, which raises no alert"
        )
    scored = min([saved.judging.evaluated_arrivals, *(s.start for s in saved.judging.lof_waiting)])
    if config.lof and number >= scored:
        explanation.reasons.append("LOF has a slide with it still to finish")
    start = 0 if number < saved.warmup else number - 2 * config.window.capacity - 1
    end, firsts, parts = max(number + 1, saved.warmup), [], []
    for first, page in records.read(start):
        if first >= end:
            break
        firsts.append(first)
        parts.append(page[: end - first])
    if (rows := from_stored(parts, config, NO_SECRET)) and firsts[0] <= number:
        unknown = np.flatnonzero(np.isnan(rows.values).any(axis=1))
        if len(unknown):  # `relearn` could not compute today's features for these
            rows, firsts[0] = (
                rows.last(len(rows.batch) - unknown[-1] - 1),
                firsts[0] + int(unknown[-1]) + 1,
            )
        if firsts[0] > number:
            explanation.reasons.append(
                "it was stored with other features, so it cannot be measured"
            )
            return
        radius = (config.distance.radius if config.distance else None) or saved.judging.radius
        scene = Scene(rows, firsts[0], number, saved.warmup, saved.learnt, radius)
        measure(config, scene, explanation)


def _known_by_events(
    record_id: str, events: list[Alert | Suppressed], explained: list[Explanation]
) -> list[Explanation]:
    """Records that have left the pages, but whose alerts are still in the journal."""
    found: list[Explanation] = []
    for alert in map(alert_in, events):
        if alert.record_id in id_spellings(record_id) and all(
            e.source != alert.source for e in explained + found
        ):
            known = ("record_id", "time", "source", "group", "record", "features", "nearest")
            found.append(Explanation(**{key: getattr(alert, key) for key in known}))
            tell_events(found[-1], events)
    return found[:MAX_EXPLAINED]


class _Search:
    """Watches a replay for one id: among the rows read, the records judged, and the events."""

    kinds = ("alert", "suppressed")

    def __init__(self, config: Config, history: Readable, record_id: str) -> None:
        self._config, self._history, self._record_id = config, history, record_id
        self._spellings = id_spellings(record_id)
        self.events: list[Alert | Suppressed] = []
        self.read: list[Explanation] = []  # each with why it would not have been judged
        self.judged: list[tuple[Explanation, Group, Rows, int, int]] = []

    @property
    def share_read(self) -> float | None:
        return self._history.share_read

    def __iter__(self) -> Iterator[Batch]:
        config, admission = self._config, Admission(self._config)
        masker = Masker(config)
        for batch in self._history:
            masked = masker.mask(batch)
            for row in rows_with_id(config, masked, self._record_id)[:MAX_EXPLAINED]:
                passed = admission.passes_filter(batch.slice(row, row + 1))[0]
                why = (
                    "it repeats an id, or its group is one too many"
                    if passed
                    else "[filter] leaves it out"
                )
                self.read.append(identify(config, masked, row, None))
                self.read[-1].reasons.append(f"not judged: {why}")
            for bad in batch.rejected:
                origin = batch.origins[bad.origin]
                if self._record_id == origin.record_id(bad.position):
                    source, reasons = origin.describe(bad.position), [f"rejected: {bad.reason}"]
                    self.read.append(
                        Explanation(record_id=self._record_id, source=source, reasons=reasons)
                    )
            yield batch

    def write(self, emitted: Sequence[Emitted]) -> None:
        events = (each.event for each in emitted if isinstance(each.event, Alert | Suppressed))
        self.events += (e for e in events if alert_in(e).record_id in self._spellings)

    def follow(self, group: Group) -> None:
        held: deque[tuple[int, Rows]] = deque()

        def record(first: int, batch: Batch, stream_times: Ints, values: Floats | None) -> None:
            if values is None:
                return
            while group.judging and len(held) > 1 and held[1][0] < group.judging.extent.start:
                held.popleft()
            held.append((first, Rows(batch, stream_times, values)))
            for row in rows_with_id(self._config, batch, self._record_id):
                if len(self.judged) < MAX_EXPLAINED:
                    batches, *columns = zip(*(rows for _, rows in held), strict=True)
                    end = first - held[0][0] + (row + 1 if first else len(batch))
                    cut = (np.concatenate(column)[:end] for column in columns)
                    rows = Rows(Batch.join(batches).slice(0, end), *cut)
                    found = identify(self._config, batch, row, group.name)
                    self.judged.append((found, group, rows, held[0][0], first + row))

        group.on_records = record


def explain_replayed(
    config: Config,
    history: Readable,
    record_id: str,
    time_order: bool,
    on_progress: Callable[[Progress], None],
) -> list[Explanation]:
    search = _Search(config, history, record_id)
    pipeline = replay(
        config,
        search,
        [search],
        time_order=time_order,
        on_group=search.follow,
        on_progress=on_progress,
    )
    for explanation, group, rows, first, number in search.judged:
        tell_events(explanation, search.events)
        radius = group.judging.radius if group.judging else None
        scene = Scene(rows, first, number, group.warmed_with, group.extractor.learnt, radius)
        measure(config, scene, explanation)
    judged = [explanation for explanation, *_ in search.judged]
    unjudged = [
        each for each in search.read if all(each.source != other.source for other in judged)
    ]
    if not judged and not unjudged:
        rejected = pipeline.counts.rejected
        hint = f"; it may be among the {rejected:,} rejected rows, which `replay` lists" * bool(
            rejected
        )
        raise StreamdetError(f"no record has the id {quote(record_id)}{hint}")
    return (judged + unjudged)[:MAX_EXPLAINED]
