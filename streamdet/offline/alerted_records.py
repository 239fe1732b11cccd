"""Gathers a replay's alerts by record, for a table and for the report."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from streamdet.alerts.subjects import Subject, alerted_batches, subjects_in
from streamdet.config.schema import Config
from streamdet.core.events import Alert, short_place
from streamdet.features.keys import NO_SECRET
from streamdet.offline.evaluation.known_fraud import KnownFraud
from streamdet.offline.table_files import distinct_columns
lazy from streamdet.pipeline.step import Step


class Alerted(NamedTuple):
    subject: Subject
    is_fraud: bool | None  # None if no label says
    alerts: list[Alert]

    @property
    def score(self) -> float:
        return max(alert.score for alert in self.alerts)

    @property
    def verdict(self) -> str:
        return {True: "fraud", False: "honest", None: "open"}[self.is_fraud]


class AlertedRecords:
    """Owns the alerts until the run has ended, since a record's last may come much later."""

    def __init__(self, config: Config, known: KnownFraud) -> None:
        self._config, self._known = config, known
        self._records: dict[tuple[str, int], Alerted] = {}

    def add(self, step: Step) -> None:
        raised = {id(each.event) for each in step.events if isinstance(each.event, Alert)}
        for flagged, batch in alerted_batches(step.flagged):
            subjects = subjects_in(self._config, batch, NO_SECRET)
            frauds = self._known.said_of(batch)
            scope = self._config.window.scope_of(flagged.group)
            for alert, subject, is_fraud in zip(flagged.alerts, subjects, frauds, strict=True):
                if id(alert) in raised:
                    own = self._records.setdefault(
                        (scope, subject.sequence), Alerted(subject, is_fraud, [])
                    )
                    own.alerts.append(alert)

    def in_order(self) -> list[Alerted]:
        """By partition, and then as they arrived."""
        keys = sorted(self._records, key=lambda key: (int(key[0] or 0), key[1]))
        return list(map(self._records.__getitem__, keys))

    def table(self, records: Sequence[Alerted]) -> pa.Table:
        """A row for each record, with all its reasons."""
        config, firsts = self._config, [each.alerts[0] for each in records]

        def texts(values: object) -> pa.Array:
            return pa.array(values, pa.string())

        own = {
            "record_id": texts(alert.record_id for alert in firsts),
            "time": pa.array([each.subject.time for each in records], pa.timestamp("us", "UTC")),
            "amount": pa.array([alert.amount for alert in firsts], pa.float64()),
            "detector": texts("+".join(a.detector for a in each.alerts) for each in records),
            "score": pa.array([each.score for each in records], pa.float64()),
            "summary": texts(" | ".join(a.summary for a in each.alerts) for each in records),
            "source": texts(short_place(alert.source) for alert in firsts),
        }
        if config.window.grouped:
            own["group"] = texts(alert.group for alert in firsts)
        if self._known.is_scored:
            own["verdict"] = texts(each.verdict for each in records)
        fields = {
            name: texts(alert.record[name] for alert in firsts) for name in config.fields.shown
        }
        features = {
            name: pa.array(
                [a.features[name].value if name in a.features else None for a in firsts],
                pa.float64(),
            )
            for name in config.features
        }
        return distinct_columns(("", own), ("field_", fields), ("feature_", features))
