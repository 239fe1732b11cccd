"""How a state folder's labels and model stand, in plain values that another thread can read."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from typing import NamedTuple

from streamdet.core.labels import OPEN, VERDICTS
from streamdet.detectors.model.detector import MIN_FRAUDS
from streamdet.detectors.registry import detector_names
from streamdet.pipeline.counts import LabelCounts, LabelSummary
from streamdet.pipeline.scope import Scope


class LearningStats(NamedTuple):
    counts: LabelCounts
    future: int  # labels that wait for their time
    early: int  # and for their record
    frauds: int
    on_alerts: Mapping[tuple[str, str], int]  # standing labels, by detector and verdict
    records_for_horizon: int  # 0 unless retention cuts the horizon short
    fits: int = 0
    model_age: float | None = None  # in seconds of the folder's clock
    unscored: int = 0
    silence: str = ""  # why the model raises no alert


def learning_stats(scopes: Iterable[Scope]) -> list[LearningStats]:
    all_stats = []
    for learning in filter(None, (scope.learning for scope in scopes)):
        book, ledger, on_alerts = learning.book, learning.ledger, Counter[tuple[str, str]]()
        for (bits, verdict), count in book.on_alerts.items():
            for place, name in enumerate(detector_names()):
                if verdict != OPEN and bits >> place & 1:
                    on_alerts[name, VERDICTS[verdict]] += count
        frauds, needed = ledger.fraud_count, ledger.records_for_horizon()
        stats = LearningStats(copy(book.counts), *book.waiting, frauds, on_alerts, needed)
        if model := learning.model:
            stats = stats._replace(fits=model.state.fits, unscored=ledger.end - model.state.scored)
            if model.scorer:
                age = max((ledger.now or 0) - model.scorer.fitted.cause.clock, 0)
                stats = stats._replace(model_age=age / 1e6)
            elif frauds < MIN_FRAUDS:
                stats = stats._replace(
                    silence=f"{frauds} of the {MIN_FRAUDS} frauds that it needs are known"
                )
            else:
                hindrance = "" if model.fits else model.state.hindrance
                stats = stats._replace(silence=hindrance or "its first fit is under way")
        all_stats.append(stats)
    return all_stats


def notes_on(stats: Collection[LearningStats]) -> list[str]:
    """What keeps labels or the model from working."""
    notes = []
    if silent := [each.silence for each in stats if each.silence]:
        where = f" in {len(silent):,} of {len(stats):,} partitions" if len(stats) > 1 else ""
        notes.append(f"the model is silent{where}: {silent[0]}")
    if needed := max((each.records_for_horizon for each in stats), default=0):
        remedy = f"set state.retain_records to about {needed:,}"
        notes.append(f"records expire before labels.horizon is over; {remedy}")
    return notes


def label_summary(scopes: Iterable[Scope]) -> LabelSummary:
    """Each partition is given every label, and only one can match it."""
    stats = learning_stats(scopes)
    matched = sum(each.counts.matched + each.counts.matched_later for each in stats)
    tried = [each.counts.matched + each.counts.unmatched - each.counts.put_back for each in stats]
    valid = max((own + each.future for own, each in zip(tried, stats, strict=True)), default=0)
    waiting = min((each.future for each in stats), default=0)
    rejected = max((each.counts.rejected for each in stats), default=0)
    fits = sum(each.fits for each in stats)
    return LabelSummary(
        matched, max(valid - matched - waiting, 0), rejected, waiting, fits, notes_on(stats)
    )
