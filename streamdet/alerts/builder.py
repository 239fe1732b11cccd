"""Turns a detector's findings into alerts that explain themselves."""

import hashlib
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamdet.alerts.text import Describer, iso_times
from streamdet.config.schema import Config
from streamdet.core.arrays import Floats, Ints
from streamdet.core.events import INFINITE, Alert, FeatureValue, Neighbour
from streamdet.core.records import RecentRecords, Records
from streamdet.features.calibration import Calibration
from streamdet.features.extractor import field_values

NEAREST_SHOWN = 3


class Findings(NamedTuple):
    """n flagged records, by ascending number. A detector leaves out the evidence that it lacks."""

    detector: str
    numbers: Ints
    scores: Floats
    grounds: list[str]  # the detector's part of each summary
    gaps: Floats | None = None  # (n, d) from the record that each score was measured against
    nearest: Ints | None = None  # (n, shown) record numbers, or -1
    distances: Floats | None = None  # (n, shown)
    squares: Floats | None = None  # the squared distances that were held against the radius

    @staticmethod
    def join(parts: Sequence[Findings]) -> Findings:
        def joined(column: Sequence[Any]) -> Any:
            if isinstance(column[0], np.ndarray):
                return np.concatenate(column)
            return list(chain(*column)) if isinstance(column[0], list) else column[0]

        return Findings(*map(joined, zip(*parts, strict=True)))


class AlertBuilder:
    """Words one group's alerts."""

    def __init__(self, config: Config, group: str) -> None:
        self._config, self._digest, self._schema = config, config.digest, config.input_schema
        self._group = group if config.window.grouped else None

    def alerts(
        self, findings: Findings, flagged: Records, calibration: Calibration, recent: RecentRecords
    ) -> list[Alert]:
        """Build an alert for each finding. `flagged` are their records; `recent` their nearest."""
        config, typical, batch = self._config, calibration.typical, flagged.batch
        names, shown = list(config.features), config.fields.shown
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

        values, summaries = flagged.values.tolist(), findings.grounds
        shares = np.zeros(flagged.values.shape)
        if findings.gaps is not None:  # the summary begins with the feature that stands out most
            shares = _shares(findings.gaps)
            inputs = [field_values(each, batch).tolist() for each in config.features.values()]
            described = zip(
                config.features.items(), typical, calibration.starting_means, strict=True
            )
            describers = [Describer(*named, *usual) for named, *usual in described]
            summaries = [
                f"{describers[top](inputs[top][row], values[row][top])}; {summaries[row]}"
                for row, top in enumerate(shares.argmax(axis=1).tolist())
            ]
        pairs = zip(values, shares.round(3).tolist(), strict=True)
        features = [map(FeatureValue, own, typical, share, strict=True) for own, share in pairs]
        rows = zip(
            batch.record_ids(config.fields.id),
            np.minimum(findings.scores, INFINITE).tolist(),
            self._neighbours(findings, recent),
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
                dict(zip(names, features[row], strict=True)),
                nearest,
                origins[row].describe(positions[row]),
                self._digest,
                self._group,
            )
            for row, (record_id, score, nearest) in enumerate(rows)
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


def _shares(gaps: Floats) -> Floats:
    """Each feature's part of the squared distance."""
    widest = abs(gaps).max(axis=1, keepdims=True)
    squares = np.divide(gaps, widest, out=np.ones_like(gaps), where=widest > 0) ** 2
    shares: Floats = squares / squares.sum(axis=1, keepdims=True)
    return shares
