"""Reads labels from the rows of a file or a topic."""

import logging
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdet.core.arrays import Ints
from streamdet.core.batch import Batch, InputSchema
from streamdet.core.errors import quote
from streamdet.core.events import Reject, rejects_of
from streamdet.core.formats import TimeFormat
from streamdet.core.labels import FRAUD, HONEST, OPEN, Labels
from streamdet.sources.infer import vocabulary
from streamdet.sources.infer.profile import words_in
from streamdet.sources.raw import ABSENT
from streamdet.sources.spec import LabelsConfig

_UNKNOWN = -1
_NO_IDS = pa.array(["", ABSENT])
_WORDS = {
    FRAUD: "true t yes y fraud fraudulent confirmed chargeback",
    HONEST: "false f no n honest legit legitimate genuine normal ok dismissed",
    OPEN: "open",
}
_MEANINGS = {word: verdict for verdict, words in _WORDS.items() for word in words.split()}
_MEANINGS |= {"not fraud": HONEST, "false positive": HONEST}
# These say so under any heading; "no" or "0" may answer another question.
_PLAINLY_HONEST = pa.array(
    ["honest", "legit", "legitimate", "genuine", "dismissed", "not fraud", "false positive"]
)
_HEADING = "id|ref|number|record|payment|transaction|verdict|outcome|label|_fraud|status|time|date"

log = logging.getLogger(__name__)


def log_rejects(rejects: Sequence[Reject]) -> None:
    if rejects:
        which = "a label" if len(rejects) == 1 else f"{len(rejects):,} labels, the first"
        log.warning("rejected %s at %s: %s", which, rejects[0].place, rejects[0].reason)


def verdict_of(text: str) -> int | None:
    """None for a word that is not understood. Any number but 0 is fraud."""
    if text.casefold() in _MEANINGS:
        return _MEANINGS[text.casefold()]
    if re.fullmatch(r"[+-]?[0-9]{1,11}([.,][0-9]*)?([eE][+-]?[0-9]+)?", text):
        return FRAUD if float(text.replace(",", ".")) else HONEST
    return None


class LabelReader:
    """Knows which columns hold a label's id, verdict and time, or how to find them."""

    def __init__(self, settings: LabelsConfig, record_id: str | None) -> None:
        """`record_id` is the records' id field, whose name the labels may use too."""
        self._settings, self._record_id = settings, record_id

    def schema(self, time_format: TimeFormat | None = None) -> InputSchema:
        settings = self._settings
        return InputSchema(
            (),
            time=settings.time,
            extras=tuple(filter(None, [settings.id, settings.verdict])),
            heading="|".join(filter(None, [_HEADING, re.escape(self._record_id or "")])),
            time_format=settings.time_format or time_format,
            time_format_key="labels.time_format",
            others=True,
        )

    def read(self, batch: Batch) -> Labels:
        names, rejects = batch.others, rejects_of(batch)
        if not len(batch):
            return Labels(pa.array([], pa.string()), np.empty(0, np.int64), batch.times(), rejects)
        id_column = self._id_column([name for name in names if name != self._settings.verdict])
        ids = batch.other_texts(id_column) if id_column else pa.nulls(len(batch), pa.string())
        verdicts, faults = self._verdicts(batch, [name for name in names if name != id_column])
        for row in np.flatnonzero(np.asarray(pc.is_in(ids.fill_null(""), _NO_IDS))).tolist():
            faults[row] = f"the label's {id_column or 'id'} is blank or missing"
        origins, positions = (batch.columns[name].to_numpy() for name in ("origin", "position"))
        for row, reason in sorted(faults.items()):
            rejects.append(
                Reject(batch.origins[origins[row]].describe(int(positions[row])), reason)
            )
        valid = np.delete(np.arange(len(batch)), list(faults))
        return Labels(ids, verdicts, batch.times()).take(valid)._replace(rejects=rejects)

    def _id_column(self, names: list[str]) -> str | None:
        if self._settings.id:
            return self._settings.id
        wanted = (self._record_id or "").casefold()
        named = next((name for name in names if name.casefold() == wanted), None)
        # The first, unless another is plainly more of an id.
        fits = {name: max(vocabulary.weight(words_in(name), vocabulary.ID), 0) for name in names}
        return named or max(names, key=fits.__getitem__, default=None)

    def _verdicts(self, batch: Batch, names: list[str]) -> tuple[Ints, dict[int, str]]:
        """Each row's verdict, and by row, why one cannot be read."""
        fits = {name: vocabulary.weight(words_in(name), vocabulary.VERDICT) for name in names}
        named = max((name for name in names if fits[name] > 0), key=fits.__getitem__, default=None)
        is_headless = all(map(str.isdecimal, names))
        column = self._settings.verdict or named or (names[0] if is_headless and names else None)
        verdicts = _unnamed_verdicts(batch, names)
        if not column:
            return verdicts, {}
        meant = _meanings(texts := batch.other_texts(column).fill_null(""))
        is_stated = np.asarray(pc.not_equal(texts, ABSENT))
        if column.isdecimal() and not self._settings.verdict:
            # It may hold names or dates instead.
            is_word = np.asarray(pc.match_substring_regex(texts, r"^\D+$"))
            is_stated = (meant != _UNKNOWN) | (is_word & (meant != _UNKNOWN).any())
        rows = np.flatnonzero(is_stated & (meant == _UNKNOWN))
        where = f"column {column}" if column.isdecimal() else column
        return np.where(is_stated, meant, verdicts), {
            row: f"the label's {where} {quote(text)} is no verdict; write fraud, honest or open"
            for row, text in zip(rows.tolist(), texts.take(rows).to_pylist(), strict=True)
        }


def _unnamed_verdicts(batch: Batch, names: list[str]) -> Ints:
    """Every row is fraud, unless a cell plainly says otherwise, whatever its heading."""
    verdicts = np.full(len(batch), FRAUD)
    for name in names:
        texts = pc.utf8_lower(batch.other_texts(name))
        verdicts[np.asarray(pc.is_in(texts, _PLAINLY_HONEST))] = HONEST
    return verdicts


def _meanings(texts: pa.StringArray) -> Ints:
    coded = texts.dictionary_encode()
    meanings = map(verdict_of, coded.dictionary.to_pylist())
    known = np.array([_UNKNOWN if each is None else each for each in meanings], np.int64)
    return known.take(np.asarray(coded.indices))
