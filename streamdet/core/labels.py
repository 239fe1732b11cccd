"""Verdicts on records, as they pass from a source to the pipeline."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamdet.core.arrays import Ints
from streamdet.core.events import Reject

VERDICTS = ("open", "honest", "fraud")  # `open` withdraws a label
OPEN, HONEST, FRAUD = range(3)


class Labels(NamedTuple):
    """n labels, in the order of their arrival."""

    ids: pa.StringArray  # unmasked, so they are only ever hashed
    verdicts: Ints  # places in `VERDICTS`
    times: Ints | None = None  # when each became known; None stands for now
    rejects: Sequence[Reject] = ()
    keys: Ints | None = None  # in place of the ids' hashes, where a masked id has been resolved

    def take(self, rows: Ints) -> Labels:
        times = None if self.times is None else self.times[rows]
        return Labels(self.ids.take(rows), self.verdicts[rows], times)

    @staticmethod
    def join(parts: Sequence[Labels]) -> Labels:
        """All the parts must have times, or none."""
        nothing, timed = (
            np.empty(0, np.int64),
            [each.times for each in parts if each.times is not None],
        )
        return Labels(
            pa.concat_arrays([pa.array([], pa.string()), *(each.ids for each in parts)]),
            np.concatenate([nothing, *(each.verdicts for each in parts)]),
            np.concatenate(timed) if timed else None,
            [reject for each in parts for reject in each.rejects],
        )
