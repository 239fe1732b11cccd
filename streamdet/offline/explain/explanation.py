"""Measures one record against the window that it arrived to, whether or not it was flagged."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from streamdet.alerts.builder import AlertBuilder, feature_values
from streamdet.alerts.text import iso_time
from streamdet.config.schema import Config
from streamdet.config.units import Span
from streamdet.core.batch import Batch
from streamdet.core.events import (
    Alert,
    Contribution,
    FeatureValue,
    Neighbour,
    Position,
    Suppressed,
    alert_in,
)
from streamdet.core.records import RecentRecords, Records
from streamdet.core.window_range import WindowRange
from streamdet.detectors.base import Context
from streamdet.detectors.registry import MODEL, enabled
from streamdet.features.calibration import Calibration
from streamdet.features.keys import key_column
from streamdet.pipeline.mending import BLOCK, as_judged
from streamdet.pipeline.ranges import limits_of
lazy from streamdet.detectors.model.detector import explained
lazy from streamdet.detectors.model.fitting import Scorer
lazy from streamdet.pipeline.labels import Standing

MAX_EXPLAINED = 10  # records with one id


class Explanation(Struct, tag="explanation", kw_only=True):
    record_id: str
    time: str | None = None
    source: Position
    group: str | None = None
    record: dict[str, str | None] = {}
    flagged: bool = False
    reasons: list[str] = []
    score: float | None = None  # of the detector that `features` and `nearest` are from
    scores: dict[str, float | None] = {}  # on arrival, by detector
    features: dict[str, FeatureValue] = {}
    nearest: list[Neighbour] = []
    inputs: dict[str, Contribution] = {}  # those that weighed most with the model
    label: str | None = None  # the verdict that stands
    events: list[Alert | Suppressed] = []


class RecordContext(NamedTuple):
    """A record, and those before it. For one of the warm-up, also the rest of that."""

    records: Records
    number: int
    warmup: int  # how many records it had
    calibration: Calibration
    labels: Mapping[int, Standing]  # by sequence

    @property
    def frauds(self) -> set[int]:
        """The records that were confirmed as fraud when this one was judged, by sequence."""
        sequences = self.records.batch.sequence()
        first, last = int(sequences[0]), int(sequences[-1])
        return {
            each
            for each, label in self.labels.items()
            if each >= first and label.is_fraud_for(last)
        }


def rows_with_id(config: Config, batch: Batch, record_id: str, secret: bytes) -> list[int]:
    """The rows whose id is this as events show it, or was this before it was masked."""
    name, _, position = record_id.rpartition(":")
    found, field = np.zeros(len(batch), np.bool_), config.fields.id
    if position.isdecimal() and len(position) < 19 and name:
        rows = np.flatnonzero(batch.columns["position"].to_numpy() == int(position))
        found[rows] = [each == record_id for each in batch.take(rows).record_ids(field)]
    if field and record_id:
        given = pa.array([record_id])
        found |= np.asarray(pc.is_in(pc.utf8_trim_whitespace(batch.texts(field)), given))
        found |= np.asarray(pc.is_in(batch.columns[f"key:{field}"], key_column(given, secret)))
    return [int(row) for row in np.flatnonzero(found)[:MAX_EXPLAINED]]


def identify(config: Config, batch: Batch, row: int, group: str | None) -> Explanation:
    record = batch.slice(row, row + 1)
    origin, position = (record.columns[name][0].as_py() for name in ("origin", "position"))
    times = record.times()
    return Explanation(
        record_id=record.record_ids(config.fields.id)[0],
        time=None if times is None else iso_time(int(times[0])),
        source=batch.origins[origin].describe(position),
        group=group if config.window.grouped else None,
        record={field: record.shown_texts(field)[0] for field in config.fields.shown},
    )


def add_events(explanation: Explanation, events: Iterable[Alert | Suppressed]) -> None:
    """Add those of these alerts that are the record's own."""
    for event in events:
        alert = alert_in(event)
        if (alert.record_id, alert.source) == (explanation.record_id, explanation.source):
            held = f", suppressed because {event.reason}" if isinstance(event, Suppressed) else ""
            explanation.events.append(event)
            explanation.flagged |= not held
            explanation.reasons.append(
                f"{alert.detector} alert with score {alert.score:.3g}{held}: {alert.summary}"
            )


def measure(config: Config, around: RecordContext, explanation: Explanation, secret: bytes) -> None:
    """Fill in the scores, and give reasons for the detectors that raised nothing."""
    context = Context(config, "", around.calibration, RecentRecords(), secret, around.frauds)
    recent = (context := as_judged(context, around.records)).recent
    own = recent.take(np.array([around.number]))
    (explanation.features,) = feature_values(config, own.values, around.calibration, own.values * 0)
    for kind in enabled(config):
        window = _window(context, around, Span() if kind.ignores_delay else config.delay)
        verdict = kind(context, window, None).explain(around.number)
        reason, explanation.scores[kind.name] = verdict.reason, verdict.score
        if verdict.findings:
            builder = AlertBuilder(config, "")
            (alert,) = builder.alerts(verdict.findings, own, around.calibration, recent)
            explanation.score, explanation.features = alert.score, alert.features
            explanation.nearest = alert.nearest
            if window.start == around.records.first > max(around.calibration.since - BLOCK, 0):
                explanation.reasons.append("the start of its window may no longer be retained")
            if verdict.is_outlier:
                reason = (
                    f"none is retained, but with these settings it is an outlier: {alert.summary}"
                )
        if all(alert_in(event).detector != kind.name for event in explanation.events):
            explanation.reasons.append(f"no {kind.name} alert: {reason}")


def ask_model(
    config: Config,
    scorer: Scorer | None,
    record: Records,
    row: pa.RecordBatch | None,
    explanation: Explanation,
) -> None:
    """Add the model's score, and its reasons unless it raised an alert. `row` has its inputs."""
    assert config.model
    reason = "none had been fitted when it arrived, or that one is no longer kept"
    if row is None:
        reason = "its inputs are no longer kept"
    elif "input:amount" not in row.schema.names or row["input:amount"].null_count:
        reason = "it arrived while the config had no [model]"
    elif scorer:
        score = explanation.scores[MODEL] = float(scorer.scores(scorer.matrix(row))[0])
        wording = explained(config, scorer, record, row)
        explanation.inputs = wording.contributions(0)
        reason = (
            f"its chance of fraud is {score:.3g}, and an alert takes {config.model.min_score:g}"
        )
        for heading, against in (("For fraud", False), ("Against", True)):
            if reasons := wording.reasons(0, against=against):
                reason += f". {heading}: {'; '.join(reasons)}"
    if all(alert_in(event).detector != MODEL for event in explanation.events):
        explanation.reasons.append(f"no model alert: {reason}")


def _window(context: Context, around: RecordContext, delay: Span) -> range:
    first, end = context.recent.first, context.recent.end
    if around.number < around.warmup:
        return range(first, end)
    times = context.recent.between(first, end).stream_times.astype(np.float64)
    window = WindowRange(limits_of(context.config.window, delay), first)
    undelayed = max(0, max(around.warmup, around.calibration.since) - first)
    window.advance(undelayed, times[:undelayed], delayed=False)
    window.advance(len(times) - undelayed, times[undelayed:])
    return range(window.start, window.end)
