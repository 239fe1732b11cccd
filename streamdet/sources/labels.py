"""Reads labels from the rows of a file or a topic."""

import re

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
from streamdet.sources.spec import LabelsConfig

_UNKNOWN = -1
_WORDS = {
    FRAUD: "true t yes y fraud fraudulent confirmed chargeback",
    HONEST: "false f no n honest legit legitimate genuine normal ok dismissed",
    OPEN: "open",
}
_MEANINGS = {word: verdict for verdict, words in _WORDS.items() for word in words.split()}
_HEADING = "id|ref|number|record|payment|transaction|verdict|outcome|label|fraud|status|time|date"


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
            others=True,
        )

    def read(self, batch: Batch) -> Labels:
        names, rejects = batch.others, rejects_of(batch)
        if not len(batch):
            return Labels(pa.array([], pa.string()), np.empty(0, np.int64), batch.times(), rejects)
        id_column = self._id_column(names)
        ids = batch.other_texts(id_column) if id_column else pa.nulls(len(batch), pa.string())
        verdicts, faults = self._verdicts(batch, [name for name in names if name != id_column])
        for row in np.flatnonzero(np.asarray(pc.equal(ids.fill_null(""), ""))).tolist():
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
        if not (column := self._settings.verdict or named):
            return _unnamed_verdicts(batch, names), {}
        texts = batch.other_texts(column).fill_null("")
        verdicts = _meanings(texts)
        rows = np.flatnonzero(verdicts == _UNKNOWN)
        return verdicts, {
            row: f"the label's {column} {quote(text)} is no verdict; write fraud, honest or open"
            for row, text in zip(rows.tolist(), texts.take(rows).to_pylist(), strict=True)
        }


def _unnamed_verdicts(batch: Batch, names: list[str]) -> Ints:
    """Every row is fraud, unless a cell plainly says otherwise, whatever its heading."""
    verdicts = np.full(len(batch), FRAUD)
    for name in names:
        texts = batch.other_texts(name).fill_null("")
        is_plain = np.asarray(
            pc.is_in(pc.utf8_lower(texts), pa.array(["honest", "legit", "dismissed"]))
        )
        meant = _meanings(texts)
        is_only_other = len(names) == 1 and name.isdecimal()  # in a list without a header
        verdicts = np.where(is_plain | (is_only_other & (meant != _UNKNOWN)), meant, verdicts)
    return verdicts


def _meanings(texts: pa.StringArray) -> Ints:
    coded = texts.dictionary_encode()
    meanings = map(verdict_of, coded.dictionary.to_pylist())
    known = np.array([_UNKNOWN if each is None else each for each in meanings], np.int64)
    return known.take(np.asarray(coded.indices))
