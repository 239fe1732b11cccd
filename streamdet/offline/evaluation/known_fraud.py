"""Reads which records are fraud: from a column of labels, or from a file of ids."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from streamdet.core.arrays import Bools
from streamdet.core.batch import Batch, InputSchema
from streamdet.core.errors import ConfigError, quote
from streamdet.sources.files.csv_header import MissingColumn
from streamdet.sources.files.reader import Files
from streamdet.sources.infer import vocabulary as words
from streamdet.sources.infer.profile import Column

_YES = {"true", "t", "yes", "y", "fraud", "fraudulent", "confirmed", "chargeback"}
_NO = {"false", "f", "no", "n", "", "legit", "legitimate", "genuine", "normal", "ok", "null", "nan"}


def labels_in(batch: Batch, column: str) -> Bools:
    coded = batch.other_texts(column).fill_null("").dictionary_encode()
    meanings = [_means_fraud(column, text) for text in coded.dictionary.to_pylist()]
    return np.array(meanings, np.bool_).take(np.asarray(coded.indices))


def read_fraud_ids(path: Path, id_field: str | None) -> tuple[pa.StringArray, int]:
    """Return the ids, and their number without a first line that may be a heading."""
    try:
        batches = list(Files([str(path)], InputSchema((), others=True).with_label(id_field)))
    except MissingColumn:
        batches, id_field = list(Files([str(path)], InputSchema((), others=True))), None
    ids, doubtful = set[str](), set[str]()
    for batch in batches:
        if bad := batch.rejected:
            raise ConfigError(f"{path} line {bad[0].position}: {bad[0].reason}")
        columns = [Column(name, batch.other_texts(name)) for name in batch.others]
        best = max(columns, key=lambda column: words.weight(column.words, words.ID))
        listed, name = np.ones(len(batch), np.bool_), id_field or best.name
        for column in columns:
            if column.name != name and column.is_label:
                listed &= labels_in(batch, column.name)
        ids.update(filter(None, batch.other_texts(name).filter(listed).to_pylist()))
        has_heading = batch.columns["position"][0].as_py() > 1
        doubtful |= {name} if has_heading and not id_field else set()
    if not batches:
        doubtful = set(path.read_text("utf-8-sig", errors="replace").split())
    return pa.array(ids | doubtful, pa.string()), len(ids)


def _means_fraud(column: str, label: str) -> bool:
    if label.casefold() in _YES | _NO:
        return label.casefold() in _YES
    try:
        return float(label.replace(",", ".")) != 0
    except ValueError:
        raise ConfigError(
            f"the label {quote(column)} has the value {quote(label)}; write fraud as 1, true or "
            "yes, and the rest as 0, false, no or nothing"
        ) from None
