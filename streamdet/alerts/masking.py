"""Masks card numbers as records enter the pipeline, so that nothing after it can leak one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamdet.config.schema import Config
from streamdet.core.batch import Batch
from streamdet.core.card_search import ID_SHAPES, MAX_DIGITS, RECORD_ID, mask_column
from streamdet.core.masking import is_card_field, rule_for


class Masker:
    """Masks records' text, and owns what is known of the form of their ids.

    One in ten long numeric ids passes a card's check digit by chance. So once an id has failed it,
    ids of the same form are left as they are, but for their own record's card number.
    """

    def __init__(self, config: Config, id_shapes: Sequence[int] = ()) -> None:
        fields = config.fields
        # The card comes first, since its number is then looked for in the other fields.
        names = sorted(
            config.text_fields, key=lambda name: (not is_card_field(name), name != fields.entity)
        )
        rules = {name: rule_for(name) for name in names}
        if fields.id:
            rules.setdefault(fields.id, RECORD_ID)
        self._rules = rules if fields.mask else {}
        self._id_shapes = np.zeros(ID_SHAPES, np.bool_)
        self._id_shapes[list(id_shapes)] = True

    def id_shapes(self) -> list[int]:
        return np.flatnonzero(self._id_shapes).tolist()

    def mask_stored(self, batch: Batch) -> Batch:
        """Mask records that are all at hand, so that later ids show the form of earlier ones."""
        self.mask(batch)
        return self.mask(batch)

    def mask(self, batch: Batch) -> Batch:
        columns, own = batch.columns, np.zeros((len(batch), MAX_DIGITS + 1), np.uint8)
        for name, rule in self._rules.items():
            place = columns.schema.get_field_index(f"text:{name}")
            texts = columns[place]
            if (masked := mask_column(texts, rule, own, self._id_shapes)) is not texts:
                columns = columns.set_column(place, f"text:{name}", masked)
        return replace(batch, columns=columns)
