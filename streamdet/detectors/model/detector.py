"""Scores each record with the model that was due when it arrived, once that has been fitted."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from streamdet.alerts.findings import Cause, Findings
from streamdet.alerts.text import iso_time
from streamdet.config.schema import Config
from streamdet.core.arrays import Floats, Ints
from streamdet.core.events import ModelFitted, Notice
from streamdet.core.records import Records
from streamdet.detectors.model.fitting import (
    SUSPECT,
    Fit,
    Fitted,
    Scorer,
    Suspects,
    fit_model,
    load_lightgbm,
)
from streamdet.detectors.model.inputs import GROUP, Inputs
from streamdet.detectors.model.wording import Wording
from streamdet.detectors.registry import MODEL
from streamdet.features.ledger import Ledger
from streamdet.storage.archive import Archive

MIN_FRAUDS = 20
_MAX_FRAUDS = 30_000  # the newest, so that a fit takes bounded time
_YOUNG, _SETTLED = 0.8, 0.95  # quantiles of the labels' delays
_INPUTS_NAMED = 8


class Known(NamedTuple):
    """The standing labels of the records from some number on. Numbers are the ledger's."""

    frauds: Ints
    reported_at: Ints  # for each fraud
    honest: Ints


class ModelState(Struct):
    end: int = 0  # of the ledger, when this was saved
    scored: int = 0  # the first record that waits for a fit
    period: int | None = None  # of `refit`, in which a fit was last considered
    next_try: int = MIN_FRAUDS  # for the first fit: how many frauds must have been confirmed
    fits: int = 0
    hindrance: str = ""  # why the last fit that was due did not start
    waiting_from: dict[str, int] = {}  # by group, the number of its first record that waits


class Unscored(NamedTuple):
    first: int
    rows: pa.RecordBatch  # of the archive
    orders: Ints  # of each row's events
    records: Sequence[tuple[str, Records]]  # the same, by group


class Scored(NamedTuple):
    """Some of an `Unscored`'s rows."""

    part: Unscored
    rows: slice
    scores: Floats


class FitJob(NamedTuple):
    """One fit. A folder's come one at a time, since each learns from the scores before it."""

    scope: str
    work: Callable[[], Fitted | Notice]
    detector: str = MODEL
    optional: bool = False


class ModelDetector:
    """Owns the inputs' history, the model in use, the fits to come and the records that wait."""

    def __init__(self, config: Config, secret: bytes, ledger: Ledger, archive: Archive) -> None:
        assert config.model
        load_lightgbm()
        self._config, self._ledger, self._archive = config, ledger, archive
        self.min_score, self._refit = config.model.min_score, config.model.refit_microseconds
        self._categories = [*config.model.keys, *([GROUP] if config.window.by else [])]
        self.inputs, self.state = Inputs(config, secret, ledger), ModelState()
        self.scorer: Scorer | None = None
        self.fits, self.waiting = deque[Fit](), deque[Unscored]()
        self._is_fitting = False

    def saved_state(self) -> ModelState:
        self.state.end, self.state.waiting_from = self._ledger.end, {}
        for group, records in (pair for part in self.waiting for pair in part.records):
            self.state.waiting_from.setdefault(group, records.first)
        return self.state

    @property
    def needed_from(self) -> int:
        """The oldest record that a fit or a score has yet to read."""
        return min([self.state.scored, *(fit.start for fit in self.fits)])

    def is_due(self, now: int, confirmed: int) -> bool:
        """Whether to consider a fit before a record. `confirmed` counts all frauds so far."""
        is_first = not (self.scorer or self.fits) and confirmed >= self.state.next_try
        return is_first or now // self._refit != self.state.period

    def period_end(self, now: int) -> int:
        return (now // self._refit + 1) * self._refit

    def consider_fit(self, cause: Cause, confirmed: int, known: Callable[[int], Known]) -> None:
        """Fix a fit that takes over from the next record, if enough is known."""
        state, ledger, now = self.state, self._ledger, cause.clock
        state.period, state.next_try = (
            now // self._refit,
            max(confirmed * 21 // 20, confirmed + 1, MIN_FRAUDS),
        )
        frauds, reported_at, honest = known(start := ledger.start(now))
        if len(frauds) < MIN_FRAUDS:
            state.hindrance = f"fewer than {MIN_FRAUDS} frauds are known"
            return
        if len(frauds) > _MAX_FRAUDS:
            frauds, reported_at = frauds[-_MAX_FRAUDS:], reported_at[-_MAX_FRAUDS:]
            start, honest = int(frauds[0]), honest[honest > frauds[0]]
        clocks = ledger.column("clocks")
        delays = np.maximum(reported_at - clocks[frauds - ledger.kept_from], 0)
        ages = np.quantile(delays, [_SETTLED, _YOUNG], method="higher")
        settled, young = np.maximum(
            ledger.kept_from + clocks.searchsorted(now - ages, "right"), start
        ).tolist()
        others = (
            young - start - np.count_nonzero(frauds < young) + np.count_nonzero(honest >= young)
        )
        if others < max(MIN_FRAUDS, len(frauds) / 2):
            state.hindrance = "too few records are honest, or old enough to be taken for it"
            return
        state.hindrance = ""
        self.fits.append(
            Fit(cause, start, ledger.end, settled, young, frauds.tolist(), honest.tolist())
        )

    def score_waiting(self) -> Iterator[Scored]:
        """Score the records up to the next fit. Those from before the first model get no score."""
        limit = self.fits[0].end if self.fits else self._ledger.end
        while self.waiting and self.state.scored < limit:
            part = self.waiting[0]
            rows = slice(self.state.scored - part.first, min(limit - part.first, len(part.rows)))
            self.state.scored = part.first + rows.stop
            if rows.stop == len(part.rows):
                self.waiting.popleft()
            if self.scorer:
                yield Scored(part, rows, self.scorer.scores(self.scorer.matrix(part.rows[rows])))

    def next_job(self, scope: str) -> FitJob | None:
        if self._is_fitting or not self.fits:
            return None
        self._is_fitting, fit, first = True, self.fits[0], self._ledger.kept_from
        scores = self._ledger.column("scores")[fit.start - first : fit.end - first]
        rows = np.flatnonzero(scores >= SUSPECT)
        suspects = Suspects(fit.start + rows, scores[rows])
        return FitJob(scope, partial(fit_model, fit, suspects, self._archive, self._categories))

    def end_fit(self) -> None:
        self.fits.popleft()
        self._is_fitting = False

    def take_over(self, fitted: Fitted, scope: str) -> ModelFitted:
        self.scorer = Scorer(fitted)
        self.state.fits += 1
        shares = list(self.scorer.importances().items())[:_INPUTS_NAMED]
        inputs = {name: round(share, 3) for name, share in shares if share}
        summary = f"the model learnt from {fitted.frauds:,} frauds among {fitted.records:,} records"
        summary += f", most of all by {', '.join(list(inputs)[:3])}" if inputs else ""
        time, reported = iso_time(fitted.cause.clock), round(fitted.reported, 3)
        return ModelFitted(
            time, fitted.frauds, fitted.records, reported, inputs, summary, scope or None
        )

    def findings(
        self, numbers: Ints, records: Records, rows: pa.RecordBatch, scores: Floats, *, worded: bool
    ) -> Findings:
        """For flagged records of one group, with their rows of the archive."""
        if not worded:
            return Findings(MODEL, numbers, scores, [""] * len(records))
        assert self.scorer
        wording, places = explained(self._config, self.scorer, records, rows), range(len(records))
        reasons = [
            "; ".join(wording.reasons(row)) or "nothing about it stands out" for row in places
        ]
        return Findings(
            MODEL, numbers, scores, reasons, inputs=list(map(wording.contributions, places))
        )


def explained(config: Config, scorer: Scorer, records: Records, rows: pa.RecordBatch) -> Wording:
    inputs = scorer.matrix(rows)
    return Wording(config, scorer.fitted.names, records.batch, inputs, scorer.contributions(inputs))
