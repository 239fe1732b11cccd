"""Alerts per day, precision and recall, as rows of text under a row of headings."""

from collections.abc import Sequence
from itertools import compress

from streamdet.offline.evaluation.evaluator import Quality, Score
from streamdet.offline.tuning import Trial

Table = list[list[str]]

_COLUMNS = {
    "alerts": ("alerts", ","),
    "per_day": ("a day", ",.1f"),
    "precision": ("precision", ".3f"),
    "recall": ("recall", ".3f"),
    "limit": ("amount limit", ",.2f"),
    "limit_precision": ("its precision", ".3f"),
    "limit_recall": ("its recall", ".3f"),
}
LIMIT_NOTE = "The amount limit is the one that would have given as many alerts."


def quality_table(quality: Quality) -> Table:
    return _table("detector", list(quality.detectors), list(quality.detectors.values()))


def trial_table(trials: Sequence[Trial]) -> Table:
    rows = _table("radius", [f"{trial.radius:.4g}" for trial in trials], trials)
    marks = (" and ".join(compress(["now", "chosen"], [t.current, t.chosen])) for t in trials)
    return [[*row, mark] for row, mark in zip(rows, ["", *marks], strict=True)]


def _table(heading: str, names: Sequence[str], scores: Sequence[Score]) -> Table:
    columns = [[heading, *names]]
    for field, (title, form) in _COLUMNS.items():
        values = [getattr(score, field) for score in scores]
        if any(value is not None for value in values):
            columns.append(
                [title, *("-" if each is None else format(each, form) for each in values)]
            )
    return list(map(list, zip(*columns, strict=True)))
