"""Records' text as it leaves the process or reaches its disk: with card numbers masked."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdet.core import masking
from streamdet.core.batch import Batch
from streamdet.pipeline.config import Config

_LONGEST_TEXT = 1000  # so that no event is too large for a sink


class Privacy(NamedTuple):
    id_field: str | None
    masked: frozenset[str]

    @classmethod
    def of(cls, config: Config) -> Privacy:
        """An id is left as it is, unless it also serves as something else."""
        fields = config.fields
        return cls(fields.id, frozenset(config.text_fields if fields.mask else ()))

    def texts(self, batch: Batch, field: str) -> list[str | None]:
        values = self.column(batch, field).to_numpy(zero_copy_only=False).tolist()
        return [(value and value.strip()[:_LONGEST_TEXT]) or None for value in values]

    def column(self, batch: Batch, field: str) -> pa.StringArray:
        texts = batch.texts(field)
        return masked(texts, field) if field in self.masked else texts

    def record_ids(self, batch: Batch) -> list[str]:
        """Each record's id, or where it has none, its place in its source."""
        ids = self.texts(batch, self.id_field) if self.id_field else [None] * len(batch)
        if all(ids):
            return list(map(str, ids))
        origins, positions = (
            batch.columns[name].to_numpy().tolist() for name in ("origin", "position")
        )
        return [
            given or batch.origins[origin].record_id(position)
            for given, origin, position in zip(ids, origins, positions, strict=True)
        ]


def masked(texts: pa.StringArray, field: str) -> pa.StringArray:
    bounds = (
        np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)
        if len(texts)
        else np.zeros(1)
    )
    lengths = bounds[1:] - bounds[:-1]
    if lengths.max(initial=0) < masking.FEWEST_DIGITS:
        return texts
    if masking.is_card_field(field):  # a mistyped number is masked too
        if masking.FEWEST_DIGITS <= lengths.min() <= lengths.max() <= masking.MOST_DIGITS and (
            pc.ascii_is_decimal(texts).true_count == len(texts)
        ):  # the usual case, at a tenth of the pattern's cost
            return pc.binary_replace_slice(texts, 0, -4, masking.STARS)
        texts = pc.replace_substring_regex(texts, masking.WHOLE, masking.WHOLE_MASKED)
    suspect = pc.match_substring_regex(texts, masking.CANDIDATE).fill_null(False)
    if not suspect.true_count:
        return texts
    safe = pa.array(map(masking.mask_cards, texts.filter(suspect).to_pylist()), pa.string())
    return pc.replace_with_mask(texts, suspect, safe)
