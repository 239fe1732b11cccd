"""All that one call on the pipeline changed."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from streamdet.alerts.findings import Cause, Flagged
from streamdet.alerts.suppression import Suppressions
from streamdet.core.arrays import Floats, Ints
from streamdet.core.events import Emitted, Notice
from streamdet.core.records import Records
from streamdet.detectors.base import Job, Outcome
from streamdet.detectors.model.detector import FitJob
from streamdet.detectors.model.fitting import Fitted

# An event's `order` is the row that caused it, counted over all batches, times `PHASES`, plus one
# of these. An optional job's events come one phase after those of their slide.
REJECT, LABEL, FIT, SLIDE_BEFORE, _, ARRIVAL, DRIFT, SLIDE_AFTER, _, MEND, LABEL_AFTER, PHASES = (
    range(12)
)

type JobResult = Outcome | Fitted | Notice

LAST_WINDOW = "last window"  # among the kinds of event wanted: only each batch's last `window`

log = logging.getLogger(__name__)


class Scores(NamedTuple):
    """What one detector gave some records of one scope."""

    scope: str
    detector: str
    sequences: Ints
    scores: Floats


class Step(Struct):
    events: list[Emitted] = []
    jobs: list[Job | FitJob] = []  # whose outcomes go to `Pipeline.complete`
    notices: list[Notice] = []
    flagged: list[Flagged] = []
    groups: set[str] = set()  # those whose state has changed
    held: list[tuple[str, Records]] = []  # by group, a warm-up's records as they arrive
    records: list[tuple[str, Records]] = []  # by group, those judged; a warm-up's when it ends
    scores: list[Scores] = []  # of every record, for a caller that wants "scores"
    alerted: list[Scores] = []  # of the alerts that were not suppressed
    fitted: list[Fitted] = []  # the models that have taken over
    suppressions: list[Suppressions] = []
    ids: list[Ints] = []  # the keys that `[dedupe]` now remembers

    def extend(self, later: Step) -> None:
        for name in Step.__struct_fields__:
            own, more = getattr(self, name), getattr(later, name)
            (own.update if isinstance(own, set) else own.extend)(more)


def causes_of(records: Records, rows: Ints, places: Ints, phase: int) -> Ints:
    """A `Cause` for each of these places among records that stand at `rows` of the batch."""
    batch = records.batch
    orders = rows[places] * PHASES + phase
    return np.column_stack([orders, batch.sequence()[places], batch.clock()[places]])


def cause_of(records: Records, rows: Ints, place: int, phase: int = 0) -> Cause:
    return Cause(*causes_of(records, rows, np.array([place]), phase)[0].tolist())


def in_phase(cause: Cause, phase: int) -> Cause:
    return cause._replace(order=cause.order // PHASES * PHASES + phase)


def run_job(job: Job | FitJob, folder: str | None) -> JobResult:
    """Do a job, on any thread. Temporary files go in `folder`."""
    return job.work() if isinstance(job, FitJob) else job.work(job, folder)


def log_notices(notices: Iterable[Notice]) -> None:
    for level, text in notices:
        log.log(level, "%s", text)
