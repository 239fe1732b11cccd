"""Turns a detector's findings into alerts that explain themselves."""

import hashlib
from typing import NamedTuple

import msgspec
import numpy as np

from streamdet.alerts.text import Describer, iso_times
from streamdet.config.schema import Config
from streamdet.core.arrays import Floats, Ints
from streamdet.core.batch import Batch
from streamdet.core.events import INFINITE, Alert, FeatureValue, Neighbour
from streamdet.core.records import RecentRecords
from streamdet.features.extractor import Learnt, field_values

NEAREST_SHOWN = 3


class Findings(NamedTuple):
    """n flagged records, in ascending order."""

    detector: str
    numbers: Ints
    scores: Floats
    grounds: list[str]  # the detector's part of each summary
    gaps: Floats  # (n, d) from the record that each score was measured against
    nearest: Ints  # (n, shown) record numbers, or -1
    distances: Floats  # (n, shown)


class Explainer:
    def __init__(self, config: Config, recent: RecentRecords, learnt: Learnt) -> None:
        self._config, self._digest = config, config.digest
        self._schema = config.input_schema
        self._recent, self._typical = recent, learnt.typical
        described = zip(config.features.items(), learnt.typical, learnt.starting_means, strict=True)
        self._describers = [Describer(*named, typical, mean) for named, typical, mean in described]

    def alerts(self, findings: Findings, values: Floats) -> list[tuple[Alert, str]]:
        """Each with its entity's key, if that is needed. `values` are in the user's units."""
        config, typical = self._config, self._typical
        batch = self._recent.take(findings.numbers)
        names, features = list(config.features), list(config.features.values())
        schema, shown = self._schema, config.fields.shown
        text = {field: batch.shown_texts(field) for field in schema.texts}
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
            *(batch.numbers(field).tolist() for field in schema.numbers),
            *text.values(),
            strict=True,
        )
        encode = msgspec.json.Encoder().encode
        ids = [hashlib.blake2b(encode(row), digest_size=8).hexdigest() for row in named]

        shares = _shares(findings.gaps)
        inputs = [field_values(feature, batch).tolist() for feature in features]
        rows = zip(
            batch.record_ids(config.fields.id),
            np.minimum(findings.scores, INFINITE).tolist(),
            shares.argmax(axis=1).tolist(),
            values.tolist(),
            shares.round(3).tolist(),
            self._neighbours(findings),
            strict=True,
        )
        alerts = [
            Alert(
                ids[row],
                findings.detector,
                record_id,
                times[row],
                score,
                self._describers[top](inputs[top][row], value[top]) + findings.grounds[row],
                {field: text[field][row] for field in shown},
                dict(
                    zip(names, map(FeatureValue, value, typical, share, strict=False), strict=True)
                ),
                nearest,
                origins[row].describe(positions[row]),
                self._digest,
            )
            for row, (record_id, score, top, value, share, nearest) in enumerate(rows)
        ]
        entity = config.fields.entity if config.holds_back else None
        return list(zip(alerts, entity_keys(batch, entity), strict=True))

    def _neighbours(self, findings: Findings) -> list[list[Neighbour]]:
        present = findings.nearest >= 0
        numbers, places = np.unique(findings.nearest[present], return_inverse=True)
        ids = np.array(self._recent.ids(numbers), object)[places].tolist()
        distances = np.minimum(findings.distances[present], INFINITE).tolist()
        flat = list(map(Neighbour, ids, distances, strict=False))
        ends = np.cumsum(present.sum(axis=1)).tolist()
        return [flat[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def entity_keys(batch: Batch, entity: str | None) -> list[str]:
    """In hex; empty for a record without an entity."""
    if not entity:
        return [""] * len(batch)
    return [key.hex() if any(key) else "" for key in batch.columns[f"key:{entity}"].to_pylist()]


def _shares(gaps: Floats) -> Floats:
    """Each feature's part of the squared distance."""
    widest = abs(gaps).max(axis=1, keepdims=True)
    squares = np.divide(gaps, widest, out=np.ones_like(gaps), where=widest > 0) ** 2
    shares: Floats = squares / squares.sum(axis=1, keepdims=True)
    return shares
