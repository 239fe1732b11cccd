"""Explains a record that a daemon's state folder retains."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice, takewhile

import msgspec
import numpy as np

from streamdet.config.schema import Config
from streamdet.core.errors import ConfigError, StreamdetError, quote
from streamdet.core.events import Alert, Suppressed, alert_in
from streamdet.core.labels import VERDICTS
from streamdet.core.window_range import Limits
from streamdet.detectors.model.fitting import Scorer
from streamdet.detectors.registry import apply_config, enabled
from streamdet.features.keys import NO_SECRET
from streamdet.offline.explain.explanation import (
    MAX_EXPLAINED,
    Explanation,
    RecordContext,
    add_events,
    ask_model,
    identify,
    measure,
    rows_with_id,
)
from streamdet.pipeline.group import GroupState
from streamdet.pipeline.mending import BLOCK
from streamdet.pipeline.ranges import limits_of
from streamdet.state.folders import open_folder, secret_of, state_folders
from streamdet.state.group_store import FeatureSchema, SavedGroup, records_of, saved_groups
from streamdet.state.label_store import LabelStore
from streamdet.state.stored_records import from_pages
from streamdet.storage.database import Database
from streamdet.storage.journal import Journal
from streamdet.storage.record_log import PAGE_ROWS, RecordLog

_KNOWN = ("record_id", "time", "source", "group", "record", "features", "nearest")


def explain_stored(config: Config, record_id: str) -> list[Explanation]:
    explanations: list[Explanation] = []
    for folder in state_folders(config):
        with closing(open_folder(folder, read_only=True)) as database:
            explanations += islice(_from_pages(config, database, record_id), MAX_EXPLAINED)
            # A record may have left the pages while its alerts are still in the journal.
            for alert in map(alert_in, events := _alerts_of(database, record_id)):
                if all(each.source != alert.source for each in explanations):
                    explanations.append(Explanation(**{key: getattr(alert, key) for key in _KNOWN}))
                    add_events(explanations[-1], events)
    if not explanations:
        raise StreamdetError(
            f"no retained record has the id {quote(record_id)}; it may be older, rejected, "
            "filtered or not yet read. To look in history, name its FILE"
        )
    return explanations[:MAX_EXPLAINED]


def _alerts_of(database: Database, record_id: str) -> list[Alert | Suppressed]:
    bodies = Journal(database).containing(b'"record_id":' + msgspec.json.encode(record_id))
    events = (msgspec.json.decode(body, type=Alert | Suppressed) for body in bodies)
    return [event for event in events if alert_in(event).record_id == record_id]


def _from_pages(config: Config, database: Database, record_id: str) -> Iterator[Explanation]:
    try:
        secret = secret_of(database, config)
    except StreamdetError, OSError:  # without the key, an id is found only as events show it
        secret = NO_SECRET
    for name, saved in saved_groups(database).items():
        if saved.schema != FeatureSchema.of(config, secret):
            raise ConfigError(
                f"the state in {database.folder} was made with other features or groups"
            )
        pages = records_of(database, name).read()
        for records in filter(None, (from_pages([page], config, secret) for page in pages)):
            for row in rows_with_id(config, records.batch, record_id, secret):
                (shown,) = records.batch.ids_at(np.array([row]), config.fields.id)
                number, events = records.first + row, _alerts_of(database, shown)
                if explanation := explain_retained(config, database, secret, name, number, events):
                    yield explanation


def explain_retained(
    config: Config,
    database: Database,
    secret: bytes,
    group: str,
    number: int,
    events: Sequence[Alert | Suppressed],
) -> Explanation | None:
    """Explain a group's record by its number. Its own alerts are among `events`."""
    log, store = records_of(database, group), LabelStore(database, config)
    records = from_pages(log.read(number, holding=np.array([number])), config, secret)
    if not records:
        return None
    record, saved = records.between(number, number + 1), database.load_one("group", group)
    explanation, sequence = (
        identify(config, record.batch, 0, group),
        int(record.batch.sequence()[0]),
    )
    add_events(explanation, events)
    state = msgspec.convert(saved, SavedGroup).state
    _measure(config, log, state, number, explanation, secret, store)
    if config.labels and (label := store.standing(range(sequence, sequence + 1)).get(sequence)):
        explanation.label = VERDICTS[label.verdict]
    if config.model and store.is_waiting(group, number):
        explanation.reasons.append("the model will score it once its fit has ended")
    elif config.model:
        scorer = Scorer(fitted) if (fitted := store.model_for(sequence)) else None
        ask_model(config, scorer, record, store.row_of(sequence), explanation)
    return explanation


def _waiting(log: RecordLog, number: int, limits: Limits) -> int:
    """At most how many records had yet to wait out the delay when one arrived."""

    def stream_time(of: int) -> float:
        return next(
            (page["stamp"][0].as_py() for _, page in log.read(of, holding=np.array([of]))), math.inf
        )

    count, joined_by = PAGE_ROWS, stream_time(number) - limits.delay_duration
    while limits.delay_duration and count < min(limits.most_waiting, number):
        if stream_time(number - count) < joined_by:
            return count
        count *= 2
    return limits.most_waiting


def _measure(
    config: Config,
    log: RecordLog,
    state: GroupState,
    number: int,
    explanation: Explanation,
    secret: bytes,
    store: LabelStore,
) -> None:
    if not (window := state.window):
        explanation.reasons.append("it will be judged in full when the warm-up ends")
        return
    if number < state.primed and not explanation.events:
        explanation.reasons.append("it is history from state.prime or relearn, and raises no alert")
    scored = min([window.evaluated_arrivals, *(each.undelayed_start for _, each in window.waiting)])
    if number >= scored and any(each.ignores_delay for each in enabled(config)):
        explanation.reasons.append("a slide with it is still to be scored")
    calibration, limits = window.calibration_at(number), limits_of(config.window, config.delay)
    start = (number - limits.max_records - _waiting(log, number, limits) - 1) // BLOCK * BLOCK
    start = 0 if number < state.warmup else max(start, calibration.since - BLOCK)
    end = max(number + 1, state.warmup)
    pages = takewhile(lambda page: page[0] < end, log.read(start))
    if records := from_pages(pages, config, secret):
        # `relearn` may have had no way to compute today's features for the oldest.
        unknown = np.flatnonzero(np.isnan(records.values).any(axis=1))
        if (start := records.first + int(unknown.max(initial=-1)) + 1) > number:
            explanation.reasons.append(
                "it was stored with other features, so it cannot be measured"
            )
            return
        records = records.between(start, end)
        calibration = apply_config(config, calibration, records)
        sequences = records.batch.sequence()
        among = range(sequences.min(), sequences.max() + 1)
        labels = store.standing(among) if config.labels else {}
        measure(
            config,
            RecordContext(records, number, state.warmup, calibration, labels),
            explanation,
            secret,
        )
