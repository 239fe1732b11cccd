"""Notices when a feature no longer looks as it did in the warm-up."""

from collections.abc import Iterable, Iterator, Mapping

from streamdet.alerts.text import iso_time, number
from streamdet.config.schema import Config
from streamdet.core.arrays import Floats
from streamdet.core.events import INFINITE, Drift
from streamdet.core.records import Records
from streamdet.features.calibration import Calibration
from streamdet.features.scaling import median, spread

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
    """Owns how far each feature has moved, and which have been reported."""

    def __init__(self, factors: Mapping[str, float], drifting: Iterable[str]) -> None:
        self.factors, self.drifting = dict(factors), list(drifting)

    def measure(self, config: Config, calibration: Calibration, block: Records) -> Iterator[Drift]:
        time = iso_time(int(block.stream_times[-1])) if config.fields.time else None
        typical, spreads = calibration.typical, calibration.spreads
        learnt = zip(config.features, block.values.T, typical, spreads, strict=True)
        for name, values, old_median, old_spread in learnt:
            if not config.features[name].number:  # counts, gaps and hours move with every day
                continue
            factor = self.factors[name] = drift_factor(values, old_median, old_spread)
            if factor < RECOVERED and name in self.drifting:
                self.drifting.remove(name)
            elif factor > DRIFTED and name not in self.drifting:
                self.drifting.append(name)
                new_median, new_spread = median(values), spread(values)
                remedy = "if that is to stay, run `streamdet relearn`"
                if config.mends and config.features[name].number == config.amount:
                    remedy = f"a change of unit is mended by itself; otherwise, {remedy}"
                summary = (
                    f"{name} has a median of {number(new_median)} and a spread of "
                    f"{number(new_spread)}, against {number(old_median)} and {number(old_spread)} "
                    f"when it was learnt; {remedy}"
                )
                yield Drift(time, name, new_median, new_spread, old_median, old_spread, summary)
