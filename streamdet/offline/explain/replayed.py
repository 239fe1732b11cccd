"""Explains a record by replaying the history that it is in."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from streamdet.alerts.masking import Masker
from streamdet.alerts.text import facts_of
from streamdet.config.schema import Config
from streamdet.core.batch import Batch
from streamdet.core.errors import StreamdetError, quote
from streamdet.core.events import Alert, Suppressed, alert_in
from streamdet.core.masking import mask_cards
from streamdet.core.records import RecentRecords
from streamdet.features.conditions import Candidates, Matcher
from streamdet.features.keys import NO_SECRET, with_keys
from streamdet.offline.explain.explanation import (
    MAX_EXPLAINED,
    Explanation,
    RecordContext,
    add_events,
    identify,
    measure,
    rows_with_id,
)
from streamdet.offline.replay import Replay
from streamdet.pipeline.pipeline import Pipeline


def explain_replayed(config: Config, replay: Replay, record_id: str) -> list[Explanation]:
    pipeline, recent = Pipeline(config, ("alert",)), defaultdict[str, RecentRecords](RecentRecords)
    read: list[Explanation] = []
    judged: list[tuple[Explanation, RecordContext]] = []
    events: list[Alert | Suppressed] = []
    with replay:
        for step in replay.steps(pipeline, _noting(config, replay.batches, record_id, read)):
            for name, records in step.records:
                group = pipeline.groups[name]
                recent[name].append(records)
                rows = rows_with_id(config, records.batch, record_id, NO_SECRET)
                for row in rows[: MAX_EXPLAINED - len(judged)]:
                    assert group.window
                    number, warmup = records.first + row, group.warmed_with
                    held = recent[name].between(0, max(number + 1, warmup))
                    calibration = group.window.state().calibration_at(number)
                    around = RecordContext(held, number, warmup, calibration)
                    judged.append((identify(config, records.batch, row, name), around))
            for name in step.groups:
                if window := pipeline.groups[name].window:
                    recent[name].drop_before(window.oldest_needed - 1)
            raised = (e for _, _, e, _ in step.events if isinstance(e, Alert | Suppressed))
            sources = [each.source for each in read]
            events += (event for event in raised if alert_in(event).source in sources)
    for explanation, around in judged:
        add_events(explanation, events)
        measure(config, around, explanation, NO_SECRET)
    found = [explanation for explanation, _ in judged]
    found += [each for each in read if all(each.source != other.source for other in found)]
    if not found:
        rejected = pipeline.counts.rejected
        hint = f"; it may be among the {rejected:,} rejected rows, which `replay` lists"
        raise StreamdetError(f"no record has the id {quote(record_id)}{hint if rejected else ''}")
    return found[:MAX_EXPLAINED]


def _noting(
    config: Config, batches: Iterable[Batch], record_id: str, read: list[Explanation]
) -> Iterator[Batch]:
    """Pass the batches on, and add to `read` why each row with this id might not be judged."""
    matcher, masker = Matcher(config.filter, NO_SECRET), Masker(config)
    for batch in batches:
        batch = with_keys(batch, config.keyed_fields, NO_SECRET)
        for row in rows_with_id(config, masked := masker.mask(batch), record_id, NO_SECRET):
            why = "it repeats an id, so [dedupe] drops it"
            if unmet := matcher.unmet(Candidates(batch.slice(row, row + 1))):
                (facts,) = facts_of(Candidates(masked.slice(row, row + 1)), unmet)
                why = (
                    f"{' and '.join(f'filter.{name}' for name in unmet)} leaves it out, as {facts}"
                )
            read.append(identify(config, masked, row, None))
            read[-1].reasons.append(f"not judged: {why}")
        for origin, position, reason, _, own_id in batch.rejected:
            if record_id in (batch.origins[origin].record_id(position), own_id and own_id.strip()):
                source, reasons = batch.origins[origin].describe(position), [f"rejected: {reason}"]
                shown = mask_cards(record_id) if config.fields.mask else record_id
                read.append(Explanation(record_id=shown, source=source, reasons=reasons))
        yield batch
