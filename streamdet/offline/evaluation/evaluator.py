"""Scores a run against the records that are known to be fraud."""

import logging
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from streamdet.config.schema import Config
from streamdet.core.arrays import Bools, Floats, Ints
from streamdet.core.batch import DAY, Batch
from streamdet.core.errors import ConfigError
from streamdet.core.events import Alert
from streamdet.offline.evaluation.known_fraud import labels_in, read_fraud_ids
lazy from streamdet.detectors.registry import enabled
lazy from streamdet.features.keys import NO_SECRET, key_column
lazy from streamdet.pipeline.step import Step

_MAX_LULL_DAYS = 31

log = logging.getLogger(__name__)


class Score(Struct):
    """Without labels, only the first two are known; without times, not the second."""

    alerts: int
    per_day: float | None
    precision: float | None = None
    recall: float | None = None
    limit: float | None = None  # on the amount, which as many records reach
    limit_precision: float | None = None
    limit_recall: float | None = None


class Quality(Struct):
    frauds: int
    days: float | None
    detectors: dict[str, Score]  # with several on, also "either"


class Evaluator:
    """Owns the labels and amounts of a run's records, and which of them had an alert."""

    def __init__(self, config: Config, column: str | None, ids_file: Path | None) -> None:
        if column and ids_file:
            raise ConfigError("give --label or --labels, and not both")
        self._config, self._column = config, column
        self._ids: pa.StringArray | None
        self._ids, self._listed = (
            read_fraud_ids(ids_file, config.fields.id) if ids_file else (None, 0)
        )
        self.labelled = bool(column or ids_file)
        self._amount = config.amount
        self._frauds: set[tuple[str | int, ...]] = set()  # by their places in the source
        self._alerted = defaultdict[str, set[tuple[str | int, ...]]](set)
        self._amounts: list[Floats] = [np.empty(0)]
        self._labels: list[Bools] = [np.empty(0, np.bool_)]
        self._days: set[int] = set()
        self._first, self._last = np.inf, -np.inf
        self._ranked: tuple[Floats, Ints] | None = None

    def add(self, step: Step) -> None:
        for _, records in step.records:
            self._add_records(records.batch, records.stream_times)
        for alert in (each.event for each in step.events if isinstance(each.event, Alert)):
            self._alerted[alert.detector].add(tuple(alert.source.values()))

    def _add_records(self, batch: Batch, stream_times: Ints) -> None:
        days = stream_times // DAY
        self._days.update(days[np.diff(days, prepend=days[0] - 1) != 0].tolist())
        self._first = min(self._first, stream_times[0])
        self._last = max(self._last, stream_times[-1])
        if not self.labelled:
            return
        labels = self.is_fraud(batch)
        self._labels.append(labels)
        if self._amount:
            self._amounts.append(np.nan_to_num(abs(batch.numbers(self._amount))))
        origins, positions = (
            batch.columns[key].to_numpy()[labels] for key in ("origin", "position")
        )
        for origin, position in zip(origins.tolist(), positions.tolist(), strict=True):
            self._frauds.add(tuple(batch.origins[origin].describe(position).values()))

    def is_fraud(self, batch: Batch) -> Bools:
        if self._column:
            return labels_in(batch, self._column)
        if self._ids is None:
            return np.zeros(len(batch), np.bool_)
        if id_field := self._config.fields.id:  # by its key, since its text may be masked
            return np.asarray(pc.is_in(batch.columns[f"key:{id_field}"], self._id_keys))
        return np.asarray(pc.is_in(pa.array(batch.record_ids(None), pa.string()), self._ids))

    @cached_property
    def _id_keys(self) -> pa.Array:
        return key_column(self._ids, NO_SECRET)

    @property
    def days(self) -> float | None:
        """The days of stream time, less any long lull, which a mistyped year would make."""
        lulls = np.diff(sorted(self._days))
        days = (self._last - self._first) / DAY - lulls[lulls > _MAX_LULL_DAYS].sum()
        return float(days) if days > 0 else None

    def score(self, alerts: int, caught: int) -> Score:
        score, frauds = Score(alerts, self.days and alerts / self.days), len(self._frauds)
        if self.labelled:
            score.precision, score.recall = _share(caught, alerts), _share(caught, frauds)
        if self.labelled and self._amount and alerts:
            amounts, running = self._by_amount()
            score.limit, found = float(amounts[alerts - 1]), int(running[alerts - 1])
            score.limit_precision, score.limit_recall = _share(found, alerts), _share(found, frauds)
        return score

    def quality(self) -> Quality:
        self.check_ids()
        alerted = {each.name: self._alerted[each.name] for each in enabled(self._config)}
        if len(alerted) > 1:
            alerted["either"] = set().union(*alerted.values())
        scores = {
            name: self.score(len(own), len(own & self._frauds)) for name, own in alerted.items()
        }
        return Quality(len(self._frauds), self.days, scores)

    def check_ids(self) -> None:
        if self._ids is not None and not self._frauds:
            raise ConfigError("none of the ids in --labels is that of a judged record")
        if len(self._frauds) < self._listed:
            found = len(self._frauds), self._listed
            log.warning("only %d of the %d ids in --labels are those of judged records", *found)

    def _by_amount(self) -> tuple[Floats, Ints]:
        """The amounts from the largest down, and the frauds among them so far."""
        if self._ranked is None:
            amounts = np.concatenate(self._amounts)
            order = np.argsort(-amounts)
            self._ranked = amounts[order], np.concatenate(self._labels)[order].cumsum()
        return self._ranked


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
