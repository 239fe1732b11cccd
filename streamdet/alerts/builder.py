"""Turns a detector's findings into alerts that explain themselves."""

import hashlib
import math
from collections.abc import Sequence
from itertools import pairwise, repeat

import msgspec
import numpy as np

from streamdet.alerts.findings import Findings
from streamdet.alerts.text import Describer, iso_times
from streamdet.config.schema import Config
from streamdet.core.arrays import Floats
from streamdet.core.events import INFINITE, Alert, FeatureValue, Neighbour
from streamdet.core.records import RecentRecords, Records
from streamdet.features.calibration import Calibration
from streamdet.features.extractor import field_values


class AlertBuilder:
    """Words one group's alerts."""

    def __init__(self, config: Config, group: str) -> None:
        # Turning the model on changes no alert's id.
        self._config, self._schema = config, config.without_model.input_schema
        self._group, self._amount = group if config.window.grouped else None, config.amount

    def alerts(
        self, findings: Findings, flagged: Records, calibration: Calibration, recent: RecentRecords
    ) -> list[Alert]:
        """Build an alert for each finding. `flagged` are their records; `recent` their nearest."""
        config, batch, shown = self._config, flagged.batch, self._config.fields.shown
        text = {field: batch.shown_texts(field) for field in self._schema.texts}
        moments = batch.times()
        times = [None] * len(batch) if moments is None else iso_times(moments)
        origins = [batch.origins[origin] for origin in batch.columns["origin"].to_numpy().tolist()]
        positions = batch.columns["position"].to_numpy().tolist()
        sources = {origin: origin.name for origin in set(origins)}
        named = zip(
            [findings.detector] * len(batch),
            map(sources.get, origins),
            positions,
            times,
            *(batch.numbers(field).tolist() for field in self._schema.numbers),
            *text.values(),
            strict=True,
        )
        encode = msgspec.json.Encoder().encode
        ids = [hashlib.blake2b(encode(row), digest_size=8).hexdigest() for row in named]

        summaries, shares = findings.grounds, None
        if findings.gaps is not None:  # the summary begins with the feature that stands out most
            shares = np.zeros(flagged.values.shape)
            shares[:, : findings.gaps.shape[1]] = _shares(findings.gaps)
            leads = self._describe(flagged, calibration, shares.argmax(axis=1).tolist())
            summaries = [f"{lead}; {rest}" for lead, rest in zip(leads, summaries, strict=True)]
        amounts = batch.numbers(self._amount).tolist() if self._amount else [math.nan] * len(batch)
        rules: Sequence[str | None] = findings.rules or [None] * len(batch)
        digest = config.model_digest if findings.inputs else config.digest
        rows = zip(
            batch.record_ids(config.fields.id),
            np.minimum(findings.scores, INFINITE).tolist(),
            feature_values(config, flagged.values, calibration, shares),
            self._neighbours(findings, recent),
            amounts,
            rules,
            strict=True,
        )
        return [
            Alert(
                ids[row],
                findings.detector,
                record_id,
                times[row],
                score,
                summaries[row],
                {field: text[field][row] for field in shown},
                features,
                origins[row].describe(positions[row]),
                digest,
                nearest,
                None if math.isnan(amount) else amount,
                rule,
                findings.inputs[row] if findings.inputs else {},
                self._group,
            )
            for row, (record_id, score, features, nearest, amount, rule) in enumerate(rows)
        ]

    def _describe(
        self, flagged: Records, calibration: Calibration, columns: list[int]
    ) -> list[str]:
        """Say how each record's feature in the given column stands out."""
        features, values = self._config.features, flagged.values.tolist()
        inputs = [field_values(each, flagged.batch).tolist() for each in features.values()]
        signs = [
            (flagged.batch.numbers(each.number) < 0).tolist()
            if each.number
            else [False] * len(values)
            for each in features.values()
        ]
        usual = zip(features.items(), calibration.typical, calibration.starting_means, strict=True)
        describers = [Describer(*named, *learnt) for named, *learnt in usual]
        return [
            describers[column](inputs[column][row], values[row][column], signs[column][row])
            for row, column in enumerate(columns)
        ]

    def _neighbours(self, findings: Findings, recent: RecentRecords) -> list[list[Neighbour]]:
        if findings.nearest is None or findings.distances is None:
            return [[]] * len(findings.numbers)
        present = findings.nearest >= 0
        numbers, places = np.unique(findings.nearest[present], return_inverse=True)
        ids = np.array(recent.ids(numbers, self._config.fields.id), object)[places].tolist()
        distances = np.minimum(findings.distances[present], INFINITE).tolist()
        flat = list(map(Neighbour, ids, distances, strict=True))
        ends = np.cumsum(present.sum(axis=1)).tolist()
        return [flat[start:end] for start, end in pairwise([0, *ends])]


def feature_values(
    config: Config, values: Floats, calibration: Calibration, shares: Floats | None = None
) -> list[dict[str, FeatureValue]]:
    """Each record's features by name, without any that the warm-up has yet to make known."""
    names, nothing = list(config.features), [None] * len(config.features)
    typical = calibration.typical or nothing
    rounded = repeat(nothing) if shares is None else shares.round(3).tolist()
    described = [
        dict(zip(names, map(FeatureValue, own, typical, share, strict=True), strict=True))
        for own, share in zip(values.tolist(), rounded, strict=False)
    ]
    for row, column in np.argwhere(np.isnan(values)).tolist():
        del described[row][names[column]]
    return described


def _shares(gaps: Floats) -> Floats:
    """Each feature's part of the squared distance."""
    widest = abs(gaps).max(axis=1, keepdims=True)
    squares = np.divide(gaps, widest, out=np.ones_like(gaps), where=widest > 0) ** 2
    shares: Floats = squares / squares.sum(axis=1, keepdims=True)
    return shares
