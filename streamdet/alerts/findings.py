"""What a detector has flagged, on its way to becoming alerts."""

from collections.abc import Sequence
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np

from streamdet.core.arrays import Bools, Floats, Ints
from streamdet.core.events import Alert, Contribution
from streamdet.core.records import Records

NEAREST_SHOWN = 3
EARLIEST = -(2**63)


class Findings(NamedTuple):
    """n flagged records, by ascending number. A detector leaves out the evidence that it lacks."""

    detector: str
    numbers: Ints
    scores: Floats
    grounds: list[str]  # the detector's part of each summary
    gaps: Floats | None = None  # (n, d) from the record that each score was measured against
    nearest: Ints | None = None  # (n, shown) record numbers, or -1
    distances: Floats | None = None  # (n, shown)
    squares: Floats | None = None  # the squares of the radii below which each is flagged
    rules: list[str] | None = None
    inputs: list[dict[str, Contribution]] | None = None  # those that weighed most with the model

    def only(self, wanted: Bools) -> Findings:
        def part(column: Any) -> Any:
            if isinstance(column, np.ndarray):
                return column[wanted]
            return list(compress(column, wanted)) if isinstance(column, list) else column

        return self if wanted.all() else Findings(*map(part, self))

    @staticmethod
    def join(parts: Sequence[Findings]) -> Findings:
        def joined(column: Sequence[Any]) -> Any:
            if isinstance(column[0], np.ndarray):
                return np.concatenate(column)
            return list(chain(*column)) if isinstance(column[0], list) else column[0]

        return Findings(*map(joined, zip(*parts, strict=True)))


class Cause(NamedTuple):
    """The arrival that raises an event."""

    order: int  # where the event sorts among those of the batch
    sequence: int  # in the order of the state folder's records
    clock: int  # the time of the folder's clock


class Flagged(NamedTuple):
    """A detector's findings in one group, before anything is suppressed."""

    group: str
    findings: Findings
    records: Records  # with the stream times at which they were flagged
    causes: Ints  # (n, 3) each a `Cause`
    times: Ints  # by the folder's clock; a warm-up's findings count from when their records came
    is_new: Bools  # False for those that had their alert during the warm-up
    alerts: list[Alert]  # for the new ones, if the caller wants alerts
    not_before: int = EARLIEST  # the stream time at which a warm-up's findings are raised

    def only(self, wanted: Bools) -> Flagged:
        if wanted.all():
            return self
        return self._replace(
            findings=self.findings.only(wanted),
            records=self.records.take(np.flatnonzero(wanted)),
            causes=self.causes[wanted],
            times=self.times[wanted],
            is_new=self.is_new[wanted],
            alerts=list(compress(self.alerts, wanted[self.is_new])),
        )
