"""All that a state folder does with labels: the ledger, the labels' effects, and the model."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from streamdet.alerts.findings import Cause
from streamdet.alerts.text import iso_time
from streamdet.config.schema import Config
from streamdet.core.arrays import Floats, Ints
from streamdet.core.batch import Batch
from streamdet.core.events import Emitted, Label
from streamdet.core.labels import FRAUD, VERDICTS, Labels
from streamdet.core.records import Records, runs_of
from streamdet.detectors.model.detector import ModelDetector, Unscored
from streamdet.detectors.model.inputs import GROUP, given_inputs
from streamdet.detectors.registry import detector_names
from streamdet.features.keys import hash_texts, id_keys, key_column, key_words
from streamdet.features.ledger import Ledger
from streamdet.pipeline.group import FraudChange, Group
from streamdet.pipeline.labels import TIMELESS, LabelBook, Match
from streamdet.pipeline.step import ARRIVAL, FIT, LABEL, LABEL_AFTER, Scores, Step
from streamdet.storage.archive import Archive

_LARGEST_AMOUNT = 1e30  # the ledger holds 32-bit floats
_FORGET_EVERY = 1000  # records


class Intake(NamedTuple):
    """Records that are in the ledger, and have yet to pass through their groups."""

    first: int
    rows: pa.RecordBatch  # of the archive, as far as they are known
    facts: Floats  # (n, keys, `FACTS`)
    before: int | None  # the clock until then
    changes: dict[str, list[FraudChange]]  # by group


class Marks(Struct):
    """What has been noted of records since they arrived, to be stored."""

    sequences: Ints
    scores: Floats  # the model's, of a suspect; or 0
    alerted: Ints  # a bit for each detector


class Learning:
    """Owns one state folder's ledger, archive, labels and model."""

    def __init__(
        self,
        config: Config,
        kinds: Collection[str],
        secret: bytes,
        archive: Archive,
        first: int = 0,
    ) -> None:
        self._config, self._kinds, self._secret, self.archive = config, kinds, secret, archive
        self.ledger = Ledger(len(config.model_keys), config.horizon, config.retain_records, first)
        self._group_names: list[str] = []
        self._group_numbers: dict[str, int] = {}  # their places in that list
        self.book = LabelBook(self.ledger, self._group_names)
        self.model = ModelDetector(config, secret, self.ledger, archive) if config.model else None
        self.marks: list[Marks] = []
        self._matches: list[tuple[Cause, Match]] = []  # that have yet to raise their events
        self._forgot_at = first

    def rows_of(self, batch: Batch, groups: pa.Array) -> pa.RecordBatch:
        """Begin the archive's rows. `groups` has each record's group by name."""
        config, id_field = self._config, self._config.fields.id
        columns = {name: batch.columns[name] for name in ("sequence", "clock")}
        columns |= {"group": groups, "id": batch.record_id_column(id_field)}
        columns["id_key"] = id_keys(batch, id_field, self._secret)
        if self.model:
            columns["time"] = batch.columns["time"]
            columns["amount"] = np.nan_to_num(abs(batch.numbers(str(config.amount))))
            columns |= {f"key:{key}": batch.columns[f"key:{key}"] for key in config.model_keys}
            if config.window.by:
                named = pc.binary_join_element_wise("group", groups, ":")  # never blank
                columns[f"key:{GROUP}"] = key_column(named, self._secret)
        return pa.record_batch(columns)

    def stage(self, rows: pa.RecordBatch) -> None:
        """Store rows, whose clocks do not go back, in the ledger."""
        keys = [
            rows["id_key"].to_numpy(),
            *(key_words(rows, key) for key in self._config.model_keys),
        ]
        amounts = np.zeros(len(rows))
        if "amount" in rows.schema.names:
            amounts = np.minimum(rows["amount"].to_numpy(zero_copy_only=False), _LARGEST_AMOUNT)
        coded = rows["group"].dictionary_encode()
        names = coded.dictionary.to_pylist()
        for name in names:
            if name not in self._group_numbers:
                self._group_numbers[name] = len(self._group_names)
                self._group_names.append(name)
        groups = np.array([self._group_numbers[name] for name in names]).take(
            coded.indices.to_numpy()
        )
        clocks, sequences = rows["clock"].to_numpy(), rows["sequence"].to_numpy()
        self.ledger.stage(np.column_stack(keys), clocks, amounts, sequences, groups)

    def add_labels(
        self, labels: Labels, cause: Cause, now: int | None
    ) -> dict[str, list[FraudChange]]:
        """Take in labels between records. Return the changes for each group's window."""
        changes = defaultdict[str, list[FraudChange]](list)
        self.book.counts.rejected += len(labels.rejects)
        words = hash_texts(labels.ids, self._secret)[:, 0] if labels.keys is None else labels.keys
        keys, verdicts = words.tolist(), labels.verdicts.tolist()
        times = [None] * len(keys) if labels.times is None else labels.times.tolist()
        for label in zip(keys, verdicts, times, strict=True):
            if match := self.book.add(*label, now, cause.sequence):
                self._note([match], cause, changes)
        return changes

    def take_in(self, rows: pa.RecordBatch, orders: Ints) -> Intake:
        """Put records in the ledger, with each label and fit at its place among them.

        The clock may have gone back before the first, but not among them.
        """
        first, before, now = self.ledger.end, self.ledger.now, rows["clock"][0].as_py()
        changes = defaultdict[str, list[FraudChange]](list)
        if before is not None and now < before:
            cause = Cause(int(orders[0]) + LABEL, rows["sequence"][0].as_py(), now)
            self._note(self.book.turn_back(now, cause.sequence), cause, changes)
        self.stage(rows)
        return Intake(
            first, rows, np.concatenate(self._link(rows, orders, changes)), before, changes
        )

    def add_inputs(
        self, intake: Intake, arrivals: Sequence[tuple[Group, Records]], orders: Ints
    ) -> None:
        """Complete the archive's rows, now that the groups have computed the records' features."""
        rows = intake.rows
        if self.model:
            sequences = rows["sequence"].to_numpy()
            units, given = (
                np.empty(len(rows)),
                defaultdict[str, Floats](lambda: np.empty(len(sequences))),
            )
            for group, records in arrivals:
                places = records.batch.sequence() - sequences[0]
                units[places] = own = group.units(records)
                for name, values in given_inputs(self._config, records, own).items():
                    given[name][places] = values
            rows = self._with_inputs(rows.append_column("unit", pa.array(units)), given, intake)
            named = [(group.name, records) for group, records in arrivals]
            self.model.waiting.append(Unscored(intake.first, rows, orders + ARRIVAL, named))
        self.archive.append(intake.first, rows)

    def catch_up(self, stored: Iterable[pa.RecordBatch]) -> None:
        """Take in records that were judged while there was no ledger. They get no score."""
        runs = (page[run] for page in stored for run, _ in runs_of(page["clock"].to_numpy(), None))
        for page in runs:
            given = [name for name in page.schema.names if name.startswith("given:")]
            rows = page.drop_columns([*given, "log", "rank"])
            intake = self.take_in(rows, np.zeros(len(rows), np.int64))
            if self.model:
                values = {name.removeprefix("given:"): page[name].to_numpy() for name in given}
                rows = self._with_inputs(rows, values, intake)
            self.archive.append(intake.first, rows)

    def note(self, sequences: Ints, scores: Floats, alerted: Ints) -> None:
        """Mark suspects' scores and detectors' alerts in the ledger."""
        numbers = self.ledger.numbers_at(sequences)
        wanted = (numbers >= 0) & (scores > 0)
        self.ledger.column("scores")[numbers[wanted] - self.ledger.kept_from] = scores[wanted]
        self.book.note_alerts(sequences[alerted > 0], alerted[alerted > 0])
        self.marks.append(Marks(sequences, scores, alerted))

    def note_alerts(self, alerted: Iterable[Scores]) -> None:
        for _, detector, sequences, _ in alerted:
            bits = np.full(len(sequences), 1 << detector_names().index(detector))
            self.note(sequences, np.zeros(len(sequences)), bits)

    def finish_step(self, step: Step, groups: Mapping[str, Group]) -> None:
        """Raise the labels' events, and let go of what has expired."""
        matches, self._matches, ledger = self._matches, [], self.ledger
        if matches and "label" in self._kinds:
            numbers, places = np.unique([match.number for _, match in matches], return_inverse=True)
            ids = self.archive.take(numbers)["id"].take(places).to_pylist()
            for (cause, match), record_id in zip(matches, ids, strict=True):
                time = cause.clock if match.time == TIMELESS else match.time
                event = Label(
                    record_id,
                    VERDICTS[match.verdict],
                    iso_time(time) if self._config.fields.time else None,
                    VERDICTS[match.standing.verdict],
                    match.standing.group if self._config.window.grouped else None,
                )
                step.events.append(Emitted(cause.order, cause.clock, event))
        self.book.expire()
        ledger.kept_from = min(ledger.floor, self.model.needed_from if self.model else ledger.floor)
        self.archive.drop_before(ledger.kept_from)
        if ledger.end - self._forgot_at >= _FORGET_EVERY:
            self._forgot_at = ledger.end
            self.book.forget_expired(
                lambda name, sequence: name in groups and groups[name].holds(sequence)
            )

    def _with_inputs(
        self, rows: pa.RecordBatch, given: dict[str, Floats], intake: Intake
    ) -> pa.RecordBatch:
        assert self.model
        columns = dict(zip(rows.schema.names, rows.columns, strict=True))
        return pa.record_batch(
            columns | self.model.inputs.of(rows, given, intake.facts, intake.before)
        )

    def _link(
        self, rows: pa.RecordBatch, orders: Ints, changes: dict[str, list[FraudChange]]
    ) -> list[Floats]:
        book, model, facts, row = self.book, self.model, [], 0
        clocks, sequences, ids = (rows[name].to_numpy() for name in ("clock", "sequence", "id_key"))
        while row < len(rows):
            order, sequence, now = int(orders[row]), int(sequences[row]), int(clocks[row])
            self._note(book.release(now, sequence), Cause(order + LABEL, sequence, now), changes)
            if model and model.is_due(now, book.counts.confirmed):
                model.consider_fit(
                    Cause(order + FIT, sequence, now), book.counts.confirmed, book.known
                )
            times = (book.next_time, model.period_end(now) if model else None)
            end = min(
                (int(clocks.searchsorted(t)) for t in times if t is not None), default=len(rows)
            )
            awaited = _first_among(ids, row, end, book.early_by_key)
            end = end if awaited is None else awaited + 1
            facts.append(self.ledger.link(end - row))
            if awaited is not None:
                cause = Cause(
                    int(orders[awaited]) + LABEL_AFTER,
                    int(sequences[awaited]) + 1,
                    int(clocks[awaited]),
                )
                self._note(book.catch_up(int(ids[awaited]), cause.sequence), cause, changes)
            row = end
        return facts

    def _note(
        self, matches: list[Match], cause: Cause, changes: dict[str, list[FraudChange]]
    ) -> None:
        for match in matches:
            self._matches.append((cause, match))
            if match.has_flipped:
                sequence, is_fraud = (
                    self.ledger.at("sequences", match.number),
                    match.standing.verdict == FRAUD,
                )
                changes[match.standing.group].append(
                    FraudChange(cause.sequence, sequence, is_fraud)
                )


def _first_among(keys: Ints, start: int, end: int, wanted: Collection[int]) -> int | None:
    """Reads a little at a time, since the first may come soon."""
    if not wanted:
        return None
    for first in range(start, end, 256):
        for row, key in enumerate(keys[first : min(first + 256, end)].tolist(), first):
            if key in wanted:
                return row
    return None
