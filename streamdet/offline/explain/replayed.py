"""Explains a record by replaying the history that it is in."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from streamdet.alerts.masking import Masker
from streamdet.config.schema import Config
from streamdet.core.batch import Batch
from streamdet.core.errors import StreamdetError, quote
from streamdet.core.events import Alert, Suppressed
from streamdet.core.records import RecentRecords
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
from streamdet.pipeline.admission import Admission
from streamdet.pipeline.pipeline import Pipeline


def explain_replayed(config: Config, replay: Replay, record_id: str) -> list[Explanation]:
    pipeline, recent = Pipeline(config, ("alert",)), defaultdict[str, RecentRecords](RecentRecords)
    read: list[Explanation] = []
    judged: list[tuple[Explanation, RecordContext]] = []
    with replay:
        for step in replay.steps(pipeline, _noting(config, replay.batches, record_id, read)):
            for name, records in step.records:
                group = pipeline.groups[name]
                if not group.window or not records.values.size:
                    continue
                recent[name].append(records)
                for row in rows_with_id(config, records.batch, record_id, NO_SECRET):
                    number, calibration = records.first + row, group.window.context.calibration
                    if len(judged) < MAX_EXPLAINED:
                        held = recent[name].between(0, max(number + 1, group.warmed_with))
                        around = RecordContext(held, number, group.warmed_with, calibration)
                        judged.append((identify(config, records.batch, row, name), around))
            for name in step.groups:
                if window := pipeline.groups[name].window:
                    recent[name].drop_before(window.range.start - 1)
            for explanation, _ in judged:
                events = (e for _, _, e, _ in step.events if isinstance(e, Alert | Suppressed))
                add_events(explanation, events)
    for explanation, around in judged:
        measure(config, around, explanation)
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
    admission, masker = Admission(config), Masker(config)
    for batch in batches:
        batch = with_keys(batch, config.keyed_fields, NO_SECRET)
        for row in rows_with_id(config, masked := masker.mask(batch), record_id, NO_SECRET):
            why = "[filter] leaves it out"
            if admission.passes_filter(batch.slice(row, row + 1))[0]:
                why = "it repeats an id, or its group is one too many"
            read.append(identify(config, masked, row, None))
            read[-1].reasons.append(f"not judged: {why}")
        for origin, position, reason, _ in batch.rejected:
            if record_id == batch.origins[origin].record_id(position):
                source, reasons = batch.origins[origin].describe(position), [f"rejected: {reason}"]
                read.append(Explanation(record_id=record_id, source=source, reasons=reasons))
        yield batch
