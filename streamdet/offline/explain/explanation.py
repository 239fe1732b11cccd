"""Measures one record against the window that it arrived to, whether or not it was flagged."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from streamdet.alerts.builder import NEAREST_SHOWN, Explainer
from streamdet.alerts.text import iso_time
from streamdet.config.schema import Config
from streamdet.config.units import Span
from streamdet.core.batch import Batch
from streamdet.core.events import (
    INFINITE,
    Alert,
    FeatureValue,
    Neighbour,
    Position,
    Suppressed,
    alert_in,
)
from streamdet.core.masking import mask_cards
from streamdet.core.records import RecentRecords
from streamdet.core.window_range import WindowRange
from streamdet.density.window import lof_scores
from streamdet.detectors.distance import DistanceDetector
from streamdet.detectors.lof import rounded
from streamdet.distance.nearest import NUMBER
from streamdet.features.extractor import Extractor, Learnt
from streamdet.pipeline.slides import limits_of
from streamdet.state.stored_records import Rows


class Explanation(Struct, tag="explanation", kw_only=True):
    record_id: str
    time: str | None = None
    source: Position
    group: str | None = None
    record: dict[str, str | None] = {}
    flagged: bool = False
    reasons: list[str] = []
    score: float | None = None  # by distance: above 1 is an outlier
    lof: float | None = None  # on arrival
    features: dict[str, FeatureValue] = {}
    nearest: list[Neighbour] = []
    events: list[Alert | Suppressed] = []


class Scene(NamedTuple):
    """A record, and those before it. For one of the warm-up, also the rest of that."""

    rows: Rows
    first: int  # the number of the first row
    number: int
    warmup: int  # how many records it had
    learnt: Learnt
    radius: float | None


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


def id_spellings(record_id: str) -> set[str]:
    """An id as it was given, and as events show it if it holds a card number."""
    return {record_id, mask_cards(record_id)}


def rows_with_id(config: Config, batch: Batch, record_id: str) -> list[int]:
    spellings = id_spellings(record_id)
    name, _, position = record_id.rpartition(":")
    maybe = np.zeros(len(batch), np.bool_)
    if position.isdecimal() and len(position) < 19 and name:
        maybe |= batch.columns["position"].to_numpy() == int(position)
    if config.fields.id:
        ids = pc.utf8_trim_whitespace(batch.texts(config.fields.id))
        maybe |= np.asarray(pc.is_in(ids, pa.array(spellings)))
    rows = np.flatnonzero(maybe)
    found = batch.take(rows).record_ids(config.fields.id)
    return [row for row, each in zip(rows.tolist(), found, strict=True) if each in spellings]


def measure(config: Config, scene: Scene, explanation: Explanation) -> None:
    """Fill in the scores, and give reasons for the detectors that raised nothing."""
    extractor = Extractor(config.features, config.durations, 1)
    extractor.learnt = scene.learnt
    points, row = extractor.points(scene.rows.values), scene.number - scene.first
    alerts = map(alert_in, explanation.events)
    emitted = {alert.detector for alert in alerts}
    named = zip(config.features, scene.rows.values[row].tolist(), scene.learnt.typical, strict=True)
    explanation.features = {name: FeatureValue(value, usual, 0) for name, value, usual in named}
    if config.distance and scene.radius:
        detector = DistanceDetector(config.distance, scene.radius, points.shape[1], scene.first)
        detector.grid.append(points)
        detector.grid.move(*_window(config, scene, config.delay))
        reason = _by_distance(config, scene, detector, explanation)
        explanation.reasons += [f"no distance alert: {reason}"] * ("distance" not in emitted)
    if settings := config.lof:
        start = min(_window(config, scene, Span())[0] - scene.first, row)
        scores = lof_scores(
            rounded(points[start:], settings), settings.neighbors, settings.duplicates
        )
        reason = f"the window had no more than {settings.neighbors} distinct locations"
        if len(scores):
            explanation.lof = min(float(scores[row - start]), INFINITE)
            reason = (
                f"its LOF on arrival was {explanation.lof:.3g}; an alert takes "
                f"{settings.min_score:g} and a place among the top {settings.top} at a slide"
            )
        explanation.reasons += [f"no lof alert: {reason}"] * ("lof" not in emitted)


def tell_events(explanation: Explanation, events: list[Alert | Suppressed]) -> None:
    """Take the record's own from among these."""
    for event in events:
        alert = alert_in(event)
        if (alert.record_id, alert.source) == (explanation.record_id, explanation.source):
            held = f", suppressed because {event.reason}" if isinstance(event, Suppressed) else ""
            explanation.events.append(event)
            explanation.flagged |= not held
            explanation.reasons.append(
                f"{alert.detector} alert with score {alert.score:.3g}{held}: {alert.summary}"
            )


def _by_distance(
    config: Config, scene: Scene, detector: DistanceDetector, explanation: Explanation
) -> str:
    grid = detector.grid
    evidence = grid.standing_evidence(np.array([scene.number]), NEAREST_SHOWN)
    needed = int(evidence.needed[0])
    if evidence.reach[0, NUMBER] < 0:
        return f"the window held too few records for the {needed:,} neighbours that are needed"
    recent = RecentRecords(config.fields.id, scene.first)
    recent.append(scene.rows.batch, scene.first)
    values = scene.rows.values[[scene.number - scene.first]]
    ((alert, _),) = Explainer(config, recent, scene.learnt).alerts(
        detector.findings(evidence), values
    )
    explanation.score, explanation.features = alert.score, alert.features
    explanation.nearest = alert.nearest
    if grid.start == scene.first > 0:
        explanation.reasons.append("the start of its window may no longer be retained")
    if evidence.similar[0] < needed:
        return f"none is retained, but with these settings it is an outlier: {alert.summary}"
    return (
        f"at least {needed:,} of the window's {grid.end - grid.start:,} records are similar, "
        f"which is enough; a radius below {alert.score * grid.radius:.3g} would have flagged it, "
        f"and it is {grid.radius:.3g}"
    )


def _window(config: Config, scene: Scene, delay: Span) -> tuple[int, int]:
    stream_times = scene.rows.stream_times.astype(np.float64)
    if scene.number < scene.warmup:
        return scene.first, scene.first + len(stream_times)
    extent = WindowRange(limits_of(config.window, delay), scene.first)
    undelayed = max(0, scene.warmup - scene.first)
    extent.advance(undelayed, stream_times[:undelayed], delayed=False)
    extent.advance(len(stream_times) - undelayed, stream_times[undelayed:])
    return extent.start, extent.end
