"""Turns the model's scores into findings, and its fits into jobs and events."""

from collections.abc import Collection, Mapping

import numpy as np

from streamdet.core.events import Emitted, Notice
from streamdet.detectors.model.detector import ModelDetector, Scored
from streamdet.detectors.model.fitting import SUSPECT, Fitted
from streamdet.detectors.registry import MODEL
from streamdet.pipeline.group import Group
from streamdet.pipeline.learning import Learning
from streamdet.pipeline.step import Scores, Step


class Scoring:
    """Runs one state folder's model. It owns nothing."""

    def __init__(
        self, scope: str, kinds: Collection[str], learning: Learning, groups: Mapping[str, Group]
    ) -> None:
        assert learning.model
        self._scope, self._kinds, self._learning, self._groups = scope, kinds, learning, groups
        self._model: ModelDetector = learning.model

    def advance(self, step: Step) -> None:
        """Score the records that need wait no longer, and ask for the next fit."""
        for scored in self._model.score_waiting():
            sequences, scores = scored.part.rows["sequence"].to_numpy()[scored.rows], scored.scores
            if "scores" in self._kinds:
                step.scores.append(Scores(self._scope, MODEL, sequences, scores))
            if len(suspects := np.flatnonzero(scores >= SUSPECT)):
                self._learning.note(sequences[suspects], scores[suspects], np.zeros_like(suspects))
            if (scores >= self._model.min_score).any():
                self._flag(step, scored)
        if job := self._model.next_job(self._scope):
            step.jobs.append(job)

    def complete(self, step: Step, fitted: Fitted | Notice) -> None:
        self._model.end_fit()
        if isinstance(fitted, Notice):
            step.notices.append(fitted)
            return
        event = self._model.take_over(fitted, self._scope)
        if "model" in self._kinds:
            step.events.append(Emitted(fitted.cause.order, fitted.cause.clock, event))
        step.fitted.append(fitted)

    def _flag(self, step: Step, scored: Scored) -> None:
        part, flagged = scored.part, np.flatnonzero(scored.scores >= self._model.min_score)
        rows = scored.rows.start + flagged
        sequences = part.rows["sequence"].to_numpy()[rows]
        for name, records in part.records:
            group, own = self._groups[name], records.batch.sequence()
            places = np.minimum(own.searchsorted(sequences), len(own) - 1)
            is_own = (own[places] == sequences) & (records.first + places >= group.primed)
            if len(numbers := records.first + places[is_own]):
                taken, inputs = (
                    records.take(numbers),
                    part.rows.take(rows[is_own]),
                )
                scores, worded = scored.scores[flagged[is_own]], "alert" in self._kinds
                found = self._model.findings(numbers, taken, inputs, scores, worded=worded)
                group.flag_scored(step, found, taken, part.orders[rows[is_own]])
                step.groups.add(name)
