"""Explains a record by replaying the history that it is in."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

import pyarrow as pa

from streamdet.alerts.masking import Masker
from streamdet.alerts.text import facts_of
from streamdet.config.schema import Config
from streamdet.core.batch import Batch
from streamdet.core.errors import StreamdetError, quote
from streamdet.core.events import Alert, Label, Suppressed, alert_in
from streamdet.core.masking import mask_cards
from streamdet.core.records import RecentRecords, Records
from streamdet.detectors.model.fitting import Scorer
from streamdet.features.conditions import Candidates, Matcher
from streamdet.features.keys import NO_SECRET, with_keys
from streamdet.offline.evaluation.known_fraud import KnownFraud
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
from streamdet.offline.replay import Replay
from streamdet.pipeline.learning import Learning
from streamdet.pipeline.pipeline import Pipeline

_Scored = tuple[Scorer | None, Records, pa.RecordBatch | None]


def explain_replayed(
    config: Config, replay: Replay, known: KnownFraud, record_id: str
) -> list[Explanation]:
    pipeline = Pipeline(config, ("alert", "label"))
    recent = defaultdict[str, RecentRecords](RecentRecords)
    read: list[Explanation] = []
    judged: list[tuple[Explanation, RecordContext]] = []
    events: list[Alert | Suppressed] = []
    scored: dict[tuple[str, int], _Scored] = {}  # by group and number
    verdicts: dict[str, str] = {}
    with replay:
        batches = _noting(config, replay.batches, record_id, read)
        for step in replay.steps(pipeline, batches, known=known):
            for name, records in [*step.held, *step.records] if config.model else []:
                for row in rows_with_id(config, records.batch, record_id, NO_SECRET):
                    key = name, records.first + row
                    if key not in scored and len(scored) < MAX_EXPLAINED:
                        scored[key] = _as_scored(
                            pipeline, name, records.between(key[1], key[1] + 1)
                        )
            for name, records in step.records:
                recent[name].append(records)
                rows = rows_with_id(config, records.batch, record_id, NO_SECRET)
                for row in rows[: MAX_EXPLAINED - len(judged)]:
                    around = _context_of(pipeline, name, recent[name], records.first + row)
                    judged.append((identify(config, records.batch, row, name), around))
            for name in step.groups:
                if window := pipeline.groups[name].window:
                    recent[name].drop_before(window.oldest_needed - 1)
            for _, _, event, _ in step.events:
                if isinstance(event, Label) and any(event.record_id == e.record_id for e in read):
                    verdicts[event.record_id] = event.standing
                elif isinstance(event, Alert | Suppressed):
                    events += [event for each in read if each.source == alert_in(event).source][:1]
    for explanation, around in judged:
        explanation.label = verdicts.get(explanation.record_id)
        add_events(explanation, events)
        measure(config, around, explanation, NO_SECRET)
        if own := scored.get((explanation.group or "", around.number)):
            ask_model(config, *own, explanation)
    found = [explanation for explanation, _ in judged]
    found += [each for each in read if all(each.source != other.source for other in found)]
    if not found:
        rejected = pipeline.counts.rejected
        hint = f"; it may be among the {rejected:,} rejected rows, which `replay` lists"
        raise StreamdetError(f"no record has the id {quote(record_id)}{hint if rejected else ''}")
    return found[:MAX_EXPLAINED]


def _context_of(pipeline: Pipeline, name: str, recent: RecentRecords, number: int) -> RecordContext:
    group, learning = pipeline.groups[name], _learning_of(pipeline, name)
    assert group.window
    held = recent.between(0, max(number + 1, group.warmed_with))
    calibration = group.window.state().calibration_at(number)
    labels = dict(learning.book.standing) if learning else {}
    return RecordContext(held, number, group.warmed_with, calibration, labels)


def _as_scored(pipeline: Pipeline, group: str, record: Records) -> _Scored:
    """The record must be the last that the pipeline has had, so that its model is still in use."""
    learning = _learning_of(pipeline, group)
    assert learning
    assert learning.model
    numbers = learning.ledger.numbers_at(record.batch.sequence())
    return (
        learning.model.scorer,
        record,
        learning.archive.take(numbers) if numbers[0] >= 0 else None,
    )


def _learning_of(pipeline: Pipeline, group: str) -> Learning | None:
    return pipeline.scopes[pipeline.config.window.scope_of(group)].learning


def _noting(
    config: Config, batches: Iterable[Batch], record_id: str, read: list[Explanation]
) -> Iterator[Batch]:
    """Pass the batches on, cut after each row with this id. `read` gets why it may be unjudged."""
    matcher, masker = Matcher(config.filter, NO_SECRET), Masker(config)
    for batch in batches:
        batch = with_keys(batch, config.keyed_fields, NO_SECRET)
        rows = rows_with_id(config, masked := masker.mask(batch), record_id, NO_SECRET)
        for row in rows:
            why = "it repeats an id, so [dedupe] drops it"
            if unmet := matcher.unmet(Candidates(batch.slice(row, row + 1))):
                (facts,) = facts_of(Candidates(masked.slice(row, row + 1)), unmet)
                why = (
                    f"{' and '.join(f'filter.{name}' for name in unmet)} leaves it out, as {facts}"
                )
            read.append(identify(config, masked, row, None))
            read[-1].reasons.append(f"not judged: {why}")
        for origin, position, reason, _, own_id, is_filtered in batch.rejected:
            if record_id in (batch.origins[origin].record_id(position), own_id and own_id.strip()):
                fate = "not judged: [filter] leaves it out, and" if is_filtered else "rejected:"
                source, reasons = batch.origins[origin].describe(position), [f"{fate} {reason}"]
                shown = mask_cards(record_id) if config.fields.mask else record_id
                read.append(Explanation(record_id=shown, source=source, reasons=reasons))
        cuts = dict.fromkeys([0, *(row + 1 for row in rows), len(batch)])
        yield from (batch.slice(*cut) for cut in pairwise(cuts)) if rows else [batch]
