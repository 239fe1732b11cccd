"""Alerts per day, precision and recall, as rows of text under a row of headings."""

from collections.abc import Iterator, Sequence
from itertools import compress

from streamdet.offline.evaluation.evaluator import Quality, Score
from streamdet.offline.tuning import ScoreTrial, Trial

Table = list[list[str]]

_COLUMNS = {
    "alerts": ("alerts", ","),
    "per_day": ("a day", ",.1f"),
    "all_per_day": ("with others", ",.1f"),
    "precision": ("precision", ".3f"),
    "recall": ("recall", ".3f"),
    "money_caught": ("money caught", ".3f"),
    "average_precision": ("average precision", ".3f"),
    "limit": ("amount limit", ",.2f"),
    "limit_precision": ("its precision", ".3f"),
    "limit_recall": ("its recall", ".3f"),
}
_PLAIN = {  # for those who need not know the field's words
    "all_per_day": ("payments a day, all detectors", ",.1f"),
    "precision": ("are fraud", ".0%"),
    "recall": ("of fraud caught", ".0%"),
    "money_caught": ("of its money caught", ".0%"),
    "limit_precision": ("limit: are fraud", ".0%"),
    "limit_recall": ("limit: of fraud caught", ".0%"),
}
LIMIT_NOTE = "The amount limit is the one that would have given as many alerts."


def quality_table(quality: Quality, *, plain: bool = False) -> Table:
    return _table("detector", list(quality.detectors), list(quality.detectors.values()), plain)


def findings_of(quality: Quality) -> Iterator[str]:
    """What the model, and all the detectors together, come to in plain words."""
    *_, last = quality.detectors or [""]
    for name in (name for name in quality.detectors if name in ("model", last)):
        score = quality.detectors[name]
        who = {"either": "All together", "model": "The model"}.get(name, f"By {name}")
        rate = f"{score.per_day:,.1f} alerts a day" if score.per_day else f"{score.alerts:,} alerts"
        text = (
            f"{who}: {rate}, of which {score.precision:.0%} are fraud"
            if score.alerts
            else f"{who}: no alerts"
        )
        text += f". Missed: {quality.frauds - score.caught:,} of {quality.frauds:,} frauds"
        yield text + (
            "."
            if score.money_caught is None
            else f", and {1 - score.money_caught:.0%} of their money."
        )


def trial_table(trials: Sequence[Trial] | Sequence[ScoreTrial], *, plain: bool = False) -> Table:
    setting = str(trials[0].__struct_config__.tag)
    rows = _table(setting, [f"{getattr(trial, setting):.4g}" for trial in trials], trials, plain)
    marks = (" and ".join(compress(["now", "chosen"], [t.current, t.chosen])) for t in trials)
    return [[*row, mark] for row, mark in zip(rows, ["", *marks], strict=True)]


def _table(heading: str, names: Sequence[str], scores: Sequence[Score], plain: bool) -> Table:
    columns = [[heading, *names]]
    for field, (title, form) in (_COLUMNS | _PLAIN if plain else _COLUMNS).items():
        values = [getattr(score, field, None) for score in scores]
        if any(value is not None for value in values):
            columns.append(
                [title, *("-" if each is None else format(each, form) for each in values)]
            )
    return list(map(list, zip(*columns, strict=True)))
