"""A state folder's ledger, labels and model."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct

from streamdet.config.schema import Config
from streamdet.core.records import Records
from streamdet.detectors.model.detector import ModelDetector, ModelState
from streamdet.detectors.model.fitting import Fit, Fitted
from streamdet.detectors.model.inputs import habits_plan
from streamdet.pipeline.labels import LabelChanges, Standing, Waiting
from streamdet.pipeline.learning import Learning, Marks
from streamdet.pipeline.stored_learning import LedgerState, StoredLearning, StoredModel
from streamdet.state.group_store import records_of
from streamdet.state.history_store import HistoryStore
from streamdet.state.stored_records import from_pages
from streamdet.storage.archive import Archive
from streamdet.storage.database import Database
from streamdet.storage.pages import DamagedState
from streamdet.storage.record_log import PAGE_ROWS, RecordLog

_MAX_MODELS = 70  # earlier ones are kept for `explain`
_NEVER = 2**62


class Habits(Struct):
    """What the snapshot of the model's histories is of."""

    end: int = 0  # in the ledger
    owners: list[str] = []


class LabelStore:
    """Owns the logs `ledger` and `marks`, and the settings of labels and of the model."""

    def __init__(self, database: Database, config: Config) -> None:
        self._database, self._config = database, config
        self._rows, self._marks = RecordLog(database, "ledger"), RecordLog(database, "marks")
        self.archive, self._history = Archive(self._rows), HistoryStore(database, config, ["model"])
        self._owners = [*config.model_keys, *filter(None, [config.window.by])]
        self._habits = self._setting("habits", Habits)
        self._mark_ends = deque[tuple[int, int]]()  # after each run: the count, and its last record
        self._marks_saved = database.load_one("ledger", "marks") or 0
        self._fits_saved, self._waiting_from = set(database.load("fit")), dict[str, int]()

    def load(self, groups: Iterable[str], secret: bytes) -> StoredLearning:
        database, state = self._database, self._setting("state", LedgerState)
        last = _last_sequence(self._rows, state)
        return StoredLearning(
            state,
            self._read_rows(state),
            self._read_marks(),
            self.standing(),
            msgspec.convert(
                list(database.load("waiting_label").values()), list[tuple[Waiting, bool]]
            ),
            self._load_model(state, secret) if self._config.model else None,
            {name: self._records_after(name, last, secret) for name in groups},
        )

    def standing(self, among: range | None = None) -> dict[int, Standing]:
        """By sequence: all, or those of some records."""
        database = self._database
        names = [name for name in database.names("label") if among is None or int(name) in among]
        stored = msgspec.convert(database.load_some("label", names), dict[str, Standing])
        return {int(sequence): label for sequence, label in stored.items()}

    def model_for(self, sequence: int) -> Fitted | None:
        """The model that scored a record, if it is still kept."""
        due = [name for name in self._model_names() if int(name) <= sequence]
        return msgspec.convert(self._database.load_one("model", due[-1]), Fitted) if due else None

    def is_waiting(self, group: str, number: int) -> bool:
        return number >= self._setting("model", ModelState).waiting_from.get(group, _NEVER)

    def row_of(self, sequence: int) -> pa.RecordBatch | None:
        # Rows and sequences count alike, unless a format 1 record is meant.
        later = self._database.load_one("scope", "")["sequence"] - sequence
        likely = np.array([self._setting("state", LedgerState).end - later])
        for _, page in chain(self._rows.read(holding=likely), self._rows.read()):
            if len(rows := np.flatnonzero(page["sequence"].to_numpy() == sequence)):
                return page.take(rows[:1])
        return None

    def needed_from(self, group: str) -> int:
        """The first of a group's records that waits for a fit."""
        return self._waiting_from.get(group, _NEVER)

    def save(self, learning: Learning, fitted: list[Fitted]) -> None:
        database, ledger, book = self._database, learning.ledger, learning.book
        database.save("label", book.changes.standing)
        database.save("waiting_label", book.changes.waiting)
        book.changes = LabelChanges()
        database.save(
            "ledger",
            {"state": LedgerState(ledger.kept_from, ledger.floor, ledger.end, book.counts)},
        )
        self._save_marks(learning)
        needed_from = ledger.kept_from
        if learning.model:
            self._save_model(learning.model, fitted)
            needed_from = min(needed_from, self._habits.end)
        self.archive.flush(min(needed_from, ledger.end - 1))  # the last says where the ledger ends

    def is_damaged(self) -> bool:
        try:
            self._history.load(habits_plan(self._config))
            deque(self._read_rows(self._setting("state", LedgerState)), 0)
        except DamagedState:
            return True
        return self._marks.is_damaged()

    def clear_ledger(self) -> None:
        """The next start fills it again from the groups' records. Labels and models stay."""
        for store in (self._rows, self._marks, self._history):
            store.clear()
        counts = self._setting("state", LedgerState).counts
        self._delete("ledger", "fit")
        self._database.save("ledger", {"state": LedgerState(counts=counts)})

    def clear(self) -> None:
        self.clear_ledger()
        self._delete("label", "model")

    def _delete(self, *kinds: str) -> None:
        for kind in kinds:
            self._database.save(kind, dict.fromkeys(self._database.names(kind)))

    def _setting[T](self, name: str, kind: type[T]) -> T:
        return msgspec.convert(self._database.load_one("ledger", name) or {}, kind)

    def _model_names(self) -> list[str]:
        return sorted(self._database.names("model"), key=int)

    def _read_rows(self, state: LedgerState) -> Iterator[tuple[int, pa.RecordBatch]]:
        end = state.kept_from
        for first, page in self._rows.read(end):
            if first != end:
                break
            end += len(page)
            yield first, page
        if end != state.end:
            raise DamagedState(f"the ledger in {self._database.folder}")

    def _read_marks(self) -> Iterator[Marks]:
        for first, page in self._marks.read():
            marks = Marks(*(column.to_numpy() for column in page.columns))
            self._mark_ends.append((first + len(page), int(marks.sequences.max())))
            yield marks

    def _records_after(self, group: str, sequence: int, secret: bytes) -> Iterator[Records]:
        """There are none, unless the folder has run without `[labels]`."""
        scope = self._database.load_one("scope", "")
        if scope["sequence"] - 1 <= sequence and sequence >= 0:
            return
        for page in records_of(self._database, group).read():
            if records := from_pages([page], self._config, secret):
                older = int(np.count_nonzero(records.batch.sequence() <= sequence))
                if older < len(records):
                    yield records.between(records.first + older, records.end)

    def _load_model(self, ledger: LedgerState, secret: bytes) -> StoredModel:
        database, state = self._database, self._setting("model", ModelState)
        if self._habits.owners != self._owners:  # the snapshot is of other keys
            self._habits = Habits(ledger.kept_from)
        waiting = [
            (group, records)
            for group, first in state.waiting_from.items()
            if (
                records := from_pages(records_of(database, group).read(first), self._config, secret)
            )
        ]
        return StoredModel(
            state,
            self.model_for(_NEVER),
            sorted(
                msgspec.convert(list(database.load("fit").values()), list[Fit]),
                key=lambda fit: fit.end,
            ),
            self._history.load(habits_plan(self._config)) if self._habits.owners else {},
            self._rows.read(self._habits.end),
            waiting,
        )

    def _save_marks(self, learning: Learning) -> None:
        marks, ledger = [each for each in learning.marks if len(each.sequences)], learning.ledger
        learning.marks.clear()
        if not marks:
            return
        names = Marks.__struct_fields__
        columns = {name: np.concatenate([getattr(each, name) for each in marks]) for name in names}
        self._marks.append(self._marks_saved, pa.record_batch(columns))
        self._marks_saved += len(columns["sequences"])
        self._database.save("ledger", {"marks": self._marks_saved})
        ends, newest = self._mark_ends, int(columns["sequences"].max())
        if len(ends) > 1 and ends[-1][0] - ends[-2][0] < PAGE_ROWS:  # one entry a page will do
            newest = max(newest, ends.pop()[1])
        ends.append((self._marks_saved, newest))
        while (
            ledger.kept_from < ledger.end
            and ends[0][1] < ledger.at("sequences", ledger.kept_from)
            and len(ends) > 1
        ):
            self._marks.drop_before(ends.popleft()[0])

    def _save_model(self, model: ModelDetector, fitted: list[Fitted]) -> None:
        database, state, history = self._database, model.saved_state(), model.inputs.history
        database.save("ledger", {"model": state})
        self._waiting_from = state.waiting_from
        fits: Mapping[str, Fit] = {str(fit.end): fit for fit in model.fits}
        database.save("fit", {name: fits.get(name) for name in fits.keys() ^ self._fits_saved})
        self._fits_saved = set(fits)
        if fitted:
            database.save("model", {str(each.cause.sequence): each for each in fitted})
            database.save("model", dict.fromkeys(self._model_names()[:-_MAX_MODELS]))
        is_new = self._habits.owners != self._owners
        if is_new or self._history.is_due(history, state.end - self._habits.end):
            self._history.save(history)
            self._habits = Habits(state.end, self._owners)
            database.save("ledger", {"habits": self._habits})


def _last_sequence(rows: RecordLog, state: LedgerState) -> int:
    """That of the ledger's newest record."""
    return next(
        (int(page["sequence"][-1].as_py()) for _, page in rows.read(state.end - 1)), -(2**63)
    )
