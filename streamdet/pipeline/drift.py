"""Notices when a feature no longer looks as it did in the warm-up."""

from collections.abc import Iterator, Mapping

import numpy as np

from streamdet.alerts.text import iso_time, number
from streamdet.core.arrays import Floats, Ints
from streamdet.core.events import INFINITE, Drift, Emitted
from streamdet.features.extractor import Learnt
from streamdet.features.scaling import median, spread
from streamdet.features.spec import Feature

BLOCK = 2000  # records are measured in blocks of this many, counted from record 0
DRIFTED, RECOVERED = 3, 2


def drift_factor(values: Floats, learnt_median: float, learnt_spread: float) -> float:
    """How many times over the median or the spread has grown or shrunk."""
    centre = median(values)
    factor = _factor(spread(values), learnt_spread)
    # A median near 0 changes many times over by chance.
    if abs(centre - learnt_median) > learnt_spread / 4 and learnt_median and centre:
        factor = max(factor, _factor(abs(centre), abs(learnt_median)))
    return factor


def _factor(one: float, other: float) -> float:
    return min(max(one, other) / min(one, other), INFINITE)


class DriftWatch:
    def __init__(self, features: Mapping[str, Feature], learnt: Learnt, timed: bool) -> None:
        self._features, self._learnt, self._timed = features, learnt, timed
        self.factors = dict.fromkeys(features, 1.0)
        self.drifting: list[str] = []
        self._block = np.empty((len(features), BLOCK))
        self._begins_at = 0  # after `relearn`, the first block may lack its start

    def resume(self, end: int, values: Floats) -> None:
        """Begin after these values, of the records up to number `end`."""
        held = min(end % BLOCK, len(values))
        self._begins_at = end % BLOCK - held
        self._hold(end - held, values[len(values) - held :])

    def _hold(self, first: int, values: Floats) -> None:
        """Take in the values of the records from number `first` on, within one block."""
        self._block[:, first % BLOCK : first % BLOCK + len(values)] = values.T

    def add(self, first: int, values: Floats, stream_times: Ints) -> Iterator[Emitted]:
        row = 0
        while row < len(values):
            stop = min(len(values), row + BLOCK - (first + row) % BLOCK)
            self._hold(first + row, values[row:stop])
            row = stop
            if (first + row) % BLOCK == 0 and self._begins_at:
                self._begins_at = 0
            elif (first + row) % BLOCK == 0:
                stream_time = int(stream_times[row - 1])
                yield from (
                    Emitted(first + row - 1, stream_time, event)
                    for event in self._measure(stream_time)
                )

    def _measure(self, stream_time: int) -> Iterator[Drift]:
        learnt = zip(
            self._features, self._block, self._learnt.typical, self._learnt.spreads, strict=True
        )
        for name, values, old_median, old_spread in learnt:
            if not self._features[name].number:  # counts, gaps and hours move with every day
                continue
            factor = self.factors[name] = drift_factor(values, old_median, old_spread)
            if factor < RECOVERED and name in self.drifting:
                self.drifting.remove(name)
            elif factor > DRIFTED and name not in self.drifting:
                self.drifting.append(name)
                new_median, new_spread = median(values), spread(values)
                summary = (
                    f"{name} has a median of {number(new_median)} and a spread of "
                    f"{number(new_spread)}, against {number(old_median)} and {number(old_spread)} "
                    "when it was learnt; if that is to stay, run `streamdet relearn`"
                )
                time = iso_time(stream_time) if self._timed else None
                yield Drift(time, name, new_median, new_spread, old_median, old_spread, summary)
