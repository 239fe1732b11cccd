"""All that one call on the pipeline changed."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from streamdet.alerts.builder import Findings
from streamdet.alerts.suppression import Cooldowns
from streamdet.core.arrays import Ints
from streamdet.core.events import Emitted, Notice
from streamdet.core.records import Records
from streamdet.detectors.base import Job

# An event's `order` is the row of the batch that caused it, times `PHASES`, plus one of these. An
# optional job's events come one phase after those of their slide.
REJECT, SLIDE_BEFORE, _, ARRIVAL, DRIFT, SLIDE_AFTER, _, PHASES = range(8)

log = logging.getLogger(__name__)


class Flagged(NamedTuple):
    """A detector's findings with their records, whether or not they became alerts."""

    group: str
    findings: Findings
    records: Records  # with the stream times at which they were flagged


class Step(Struct):
    events: list[Emitted] = []
    jobs: list[Job] = []  # whose outcomes go to `Pipeline.complete`
    notices: list[Notice] = []
    flagged: list[Flagged] = []
    groups: set[str] = set()  # those whose state has changed
    # By group. A warm-up's records come twice: as they arrive, and with features when it ends.
    records: list[tuple[str, Records]] = []
    cooldowns: list[tuple[str, Cooldowns]] = []
    ids: list[Ints] = []  # the keys that `[dedupe]` now remembers

    def extend(self, later: Step) -> None:
        self.groups |= later.groups
        for name in ("events", "jobs", "notices", "flagged", "records", "cooldowns", "ids"):
            getattr(self, name).extend(getattr(later, name))


def log_notices(notices: Iterable[Notice]) -> None:
    for level, text in notices:
        log.log(level, "%s", text)
