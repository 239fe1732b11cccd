"""The report of `tune`."""

from collections.abc import Iterator, Sequence

from streamdet.offline.score_tables import LIMIT_NOTE, trial_table
from streamdet.offline.tune import Tuned
from streamdet.offline.tuning import ScoreTrial, Trial
from streamdet.web.charts import trade_off
from streamdet.web.report import figures_of, report


def tune_report(inputs: Sequence[str], tuned: Tuned) -> str:
    kinds: dict[str, Sequence[Trial] | Sequence[ScoreTrial]] = {
        "Distance alerts, by radius": tuned.trials,
        "The model's alerts, by min_score": tuned.score_trials,
    }
    findings = [*_findings(tuned.trials, "radius"), *_findings(tuned.score_trials, "min_score")]
    findings += [f"{note[0].upper()}{note[1:]}." for note in tuned.notes]
    findings.sort(key=lambda text: "to the budget" not in text)
    is_labelled = any(trial.limit is not None for trial in (*tuned.trials, *tuned.score_trials))
    return report(
        "Tuning",
        inputs,
        findings or ["A larger radius gives fewer alerts."],
        tuned.table(),
        figures=figures_of(tuned.pipeline.counts, {}),
        curves=trade_off(tuned.trials) if tuned.trials else None,
        tables={
            title: trial_table(trials, plain=True) for title, trials in kinds.items() if trials
        },
        note=LIMIT_NOTE if is_labelled else "",
    )


def _findings(trials: Sequence[Trial] | Sequence[ScoreTrial], setting: str) -> Iterator[str]:
    whose = "distance" if setting == "radius" else "model's"
    for trial in trials:
        value, result = f"{setting} {getattr(trial, setting):.4g}", f"{trial.alerts:,} alerts"
        if trial.all_per_day is not None:
            result = f"{trial.all_per_day:,.1f} alerted payments a day"
        if trial.precision is not None and trial.recall is not None:
            result += f". Of the {whose} alerts, {trial.precision:.0%} are fraud"
            result += f", and they catch {trial.recall:.0%} of all fraud"
        if trial.chosen:
            yield f"To keep to the budget, choose {value}, which gives {result}."
        elif trial.current:
            yield f"Today's {value} gives {result}."
