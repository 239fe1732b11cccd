"""What a detector is given, and what it gives back."""

from collections.abc import Callable, Set
from typing import Any, ClassVar, NamedTuple

import numpy as np
from msgspec import Struct

from streamdet.alerts.findings import Cause, Findings
from streamdet.config.schema import Config
from streamdet.core.arrays import Floats, Ints
from streamdet.core.events import Event, Notice, Window
from streamdet.core.records import RecentRecords, Records
from streamdet.features.calibration import Calibration


class Context(NamedTuple):
    """A group, as its detectors see it."""

    config: Config
    group: str
    calibration: Calibration
    recent: RecentRecords
    secret: bytes  # of the keys that stand for card numbers
    frauds: Set[int] = frozenset()  # confirmed ones, by their places in the folder's order
    wants_scores: bool = False  # for every record, and not only for those flagged

    def points(self, start: int, end: int) -> Floats:
        """The scaled features of the records numbered from `start` up to `end`."""
        return self.calibration.points(self.recent.between(start, end).values)

    def frauds_in(self, start: int, end: int) -> Ints:
        """The numbers of the confirmed frauds from `start` up to `end`."""
        if not self.frauds or start >= end:
            return np.empty(0, np.int64)
        records = self.recent.between(start, end)
        return records.first + np.flatnonzero(np.isin(records.batch.sequence(), list(self.frauds)))

    def ids(self, numbers: Ints) -> list[str]:
        return self.recent.ids(numbers, self.config.fields.id)


class Slide(Struct, frozen=True):
    """A moment at which the whole window is evaluated. Most fields are record numbers."""

    start: int
    end: int
    undelayed_start: int  # of the window without `distance.delay`, which ends at `arrivals`
    arrivals: int
    stream_time: int
    first_live: int  # earlier records are history, and raise no alert
    cause: Cause
    event: Window | None  # None if nobody wants it


class Outcome(Struct):
    """What came of some arrivals, or of a job."""

    findings: Findings | None = None
    scores: Floats | None = None  # of all the arrivals, if the context wants them
    events: list[Event] = []
    notices: list[Notice] = []
    state: Any = None  # a job's new value for `Detector.state`
    figures: dict[str, float] = {}  # and for `Detector.figures`
    is_corrupt: bool = False  # the detector must be rebuilt


class Job(NamedTuple):
    """Slow work on a slide. One detector's jobs run in order, on any one thread."""

    detector: str
    context: Context  # as it stood at the slide
    slide: Slide
    work: Callable[[Job, str | None], Outcome]  # is also given a folder for temporary files
    # The daemon may skip an optional job. Any other is done again after a crash, and its outcome
    # must have the slide's event.
    optional: bool


class Verdict(NamedTuple):
    """How one record stood with a detector, for `explain`."""

    reason: str  # why it raised no alert
    score: float | None = None
    findings: Findings | None = None  # as if it had been flagged
    is_outlier: bool = False


class Detector:
    """Flags records in one group's window, and owns whatever index or state that takes."""

    name: ClassVar[str]
    ignores_delay: ClassVar[bool] = False
    ignores_window: ClassVar[bool] = False  # so it need not stop at slides among the arrivals

    def __init__(self, context: Context, window: range, state: Any) -> None:
        """Build it from the records at hand: after a warm-up or a restart, or for `rebuilt`.

        The records from `window.stop` on wait out their delay. `state` is None the first time.
        """
        self.context, self.window = context, window
        self.state = state  # as JSON, what cannot be rebuilt from the records; it is saved
        self.figures: dict[str, float] = {}  # for metrics and the summary

    @classmethod
    def is_on(cls, config: Config) -> bool:
        return getattr(config, cls.name) is not None

    @classmethod
    def calibrate(cls, config: Config, calibration: Calibration, values: Floats) -> Calibration:
        """Add what this detector needs to `calibration`, learning from (n, d) features."""
        return calibration

    @classmethod
    def may_flag_early(cls, context: Context, records: Records) -> bool:
        """Whether to build it for a warm-up's newest records. The context has no radius yet."""
        return False

    def screen(self, records: Records) -> Findings | None:
        """Judge arrivals during the warm-up. They are judged again at its end, to alert once."""
        return None

    def rebuilt(self, context: Context, window: range) -> Detector:
        """The detector that carries on after a failed audit, or with the scales of a new unit."""
        successor = type(self)(context, window, self.state)
        successor.figures = self.figures
        return successor

    @property
    def wants_slides(self) -> bool:
        return False

    def add(self, records: Records, ranges: Ints) -> Outcome:
        """Judge arrivals. Each row of `ranges` is the start and end of one record's window."""
        return Outcome()

    def learn(self, number: int, *, is_fraud: bool) -> None:
        """A record has been confirmed as fraud, or is so no longer."""

    def describe(self, slide: Slide, event: Window) -> Window:
        """Add this detector's part to a slide's event."""
        return event

    def slide(self, slide: Slide) -> Job | None:
        return None

    def complete(self, outcome: Outcome) -> None:
        """Take in the outcome of one of its jobs, on the pipeline's own thread."""
        self.state = self.state if outcome.state is None else outcome.state
        self.figures |= outcome.figures

    def explain(self, number: int) -> Verdict:
        """Measure a record against the window that this detector was built on."""
        return Verdict("it found nothing wrong")

    def job(
        self, slide: Slide, work: Callable[[Job, str | None], Outcome], *, optional: bool = False
    ) -> Job:
        recent, frauds = self.context.recent.copy(), frozenset(self.context.frauds)
        context = self.context._replace(recent=recent, frauds=frauds)
        return Job(self.name, context, slide, work, optional)
