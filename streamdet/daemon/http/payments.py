"""Gathers an entity's payments, or the records with one id, with their alerts and verdicts."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import msgspec
import numpy as np
import pyarrow as pa

from streamdet.alerts.subjects import Key, Subject, subjects_in
from streamdet.alerts.text import iso_times
from streamdet.core.labels import VERDICTS
from streamdet.daemon.engine import Engine
from streamdet.daemon.http.query import opaque
from streamdet.daemon.http.review import Folder, Review, by_record
from streamdet.offline.explain.explanation import Explanation
from streamdet.offline.explain.stored import explain_retained
from streamdet.pipeline.labels import Standing
from streamdet.state.alert_search import Hit, Search
from streamdet.state.record_index import Found, RecordIndex
from streamdet.state.stored_records import from_pages
from streamdet.web.rows import Row, row_of


class Payment(NamedTuple):
    row: Row
    subject: Subject
    hits: list[Hit]
    folder: Folder
    stored: tuple[str, int] | None = None  # its group and its number there, if it is retained


class Payments:
    """Owns the indexes of the retained records."""

    def __init__(self) -> None:
        self._indexes = WeakKeyDictionary[Engine, RecordIndex]()
        self._turn, self._measuring = threading.Lock(), threading.Lock()

    def find(self, review: Review, by: Key, text: str, most: int) -> list[Payment]:
        """The newest first. Those that have left the pages are known from their alerts."""
        found: list[Payment] = []
        for folder in review.folders:
            keys = folder.keys_for(by, text)
            wanted = Search(entities=keys) if by == "entity" else Search(records=keys)
            sequences = [
                int(place[-2])
                for state in (None, "suppressed")
                for place in folder.alerts.places(wanted._replace(state=state), None, most)
            ]
            found += self._gather(folder, by, keys, sequences, most)
        return sorted(found, key=_recency, reverse=True)[:most]

    def around(self, own: Payment, most: int) -> list[Payment]:
        """Its entity's payments before it and some after it, the newest first."""
        sequence, key = own.subject.sequence, own.subject.entity_key
        found = self._gather(own.folder, "entity", [key], [sequence], most, sequence) if key else []
        return sorted(found, key=_recency, reverse=True)

    def explain(self, payment: Payment) -> Explanation | None:
        """Measure a retained record against the window that it arrived to."""
        if not payment.stored:
            return None
        engine, events = payment.folder.engine, [hit.event for hit in payment.hits]
        with self._measuring:  # one at a time, which leaves the loop a core
            return explain_retained(
                engine.config, payment.folder.database, engine.secret, *payment.stored, events
            )

    def _gather(
        self, folder: Folder, by: Key, keys: list[int], alerted: list[int], most: int, *near: int
    ) -> list[Payment]:
        """Retained records, and those with the sequences `alerted`."""
        engine, by_group = folder.engine, defaultdict[str, list[Found]](list)
        with self._turn:
            index = self._indexes.setdefault(engine, RecordIndex(engine.config, engine.secret))
            for each in index.find(folder.database, by, keys, most, *near):
                by_group[each.group].append(each)
        retained = (p for group, own in by_group.items() for p in _payments_in(folder, group, own))
        found = {each.subject.record: each for each in retained if each.subject.key(by) in keys}
        sequences = list({*alerted, *(sequence for sequence, _ in found)})
        for hits in by_record(folder.alerts.hits_of(sequences)).values():
            subject, row = hits[0].subject, row_for(engine, hits)
            if subject.key(by) in keys:
                own = found.get(subject.record)
                if own and row.amount is None:  # the alerts of format 1 have none
                    row.amount = own.row.amount
                found[subject.record] = Payment(
                    row, subject, hits, folder, own.stored if own else None
                )
        stored = folder.database.load_some("label", map(str, sequences))
        labels = msgspec.convert(stored, dict[str, Standing])
        for payment in found.values():
            if label := labels.get(str(payment.subject.sequence)):
                payment.row.verdict = VERDICTS[label.verdict]
        return list(found.values())


def row_for(engine: Engine, hits: Iterable[Hit]) -> Row:
    """The row of a record that has these alerts."""
    first, *_ = listed = list(hits)
    row = row_of([hit.event for hit in listed], engine.config.fields.entity)
    row.verdict = next((hit.state for hit in listed if hit.state in VERDICTS), "open")
    return _addressed(row, first.subject, engine)


def _addressed(row: Row, subject: Subject, engine: Engine) -> Row:
    row.sequence, row.is_too_old = subject.sequence, subject.sequence < engine.horizon.sequence
    row.record_key = opaque(subject.record_key)
    row.entity_key = opaque(subject.entity_key) if subject.entity_key else ""
    if row.entity_key and "*" in row.entity:  # two cards may end alike
        row.entity_mark = row.entity_key[1:5]
    return row


def _payments_in(folder: Folder, group: str, parts: list[Found]) -> Iterator[Payment]:
    config, secret = folder.engine.config, folder.engine.secret
    if not (records := from_pages([(0, each.rows) for each in parts], config, secret)):
        return
    batch, numbers = records.batch, np.concatenate([each.numbers for each in parts])
    texts, times = {name: batch.shown_texts(name) for name in config.fields.shown}, batch.times()
    amounts = (
        pa.array(batch.numbers(config.amount), from_pandas=True)
        if config.amount
        else pa.nulls(len(batch))
    )
    columns = (
        subjects_in(config, batch, secret),
        batch.record_ids(config.fields.id),
        [None] * len(batch) if times is None else iso_times(times),
        amounts.to_pylist(),
    )
    for place, (subject, record_id, time, amount) in enumerate(zip(*columns, strict=True)):
        fields = {name: values[place] for name, values in texts.items()}
        entity = fields.pop(config.fields.entity or "", None) or ""
        row = Row(record_id, time, amount, entity, fields, group if config.window.grouped else None)
        yield Payment(
            _addressed(row, subject, folder.engine),
            subject,
            [],
            folder,
            (group, int(numbers[place])),
        )


def _recency(payment: Payment) -> tuple[str, int]:
    time = payment.row.time or ""
    return time.removesuffix("Z"), payment.subject.sequence
