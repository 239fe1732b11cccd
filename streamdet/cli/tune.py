"""`streamdet tune`."""

import re
import time
from pathlib import Path

import click
lazy import msgspec

from streamdet.cli.inputs import input_options
from streamdet.cli.options import (
    FILE,
    USUAL_CONFIG,
    label_options,
    optional_config,
    order_option,
    report_option,
)
from streamdet.cli.outputs import progress, result_files
from streamdet.cli.text import aligned, tell
from streamdet.core.errors import ConfigError, StreamdetError, quote
from streamdet.offline.inputs import Input
lazy from streamdet.config.write import with_choice, with_min_score
lazy from streamdet.offline.evaluation.evaluator import Evaluator
lazy from streamdet.offline.evaluation.known_fraud import LabelOptions
lazy from streamdet.offline.replay import Replay, refuse_unusable
lazy from streamdet.offline.score_tables import LIMIT_NOTE, trial_table
lazy from streamdet.offline.table_files import encode_table, table_suffix
lazy from streamdet.offline.tune import Tuned
lazy from streamdet.offline.tune import tune as run_trials
lazy from streamdet.web.tune_report import tune_report

_MAX_RADII = 200


@click.command()
@optional_config
@input_options
@label_options
@click.option(
    "--budget",
    metavar="ALERTS",
    help="Choose the radius, and the model's min_score, for so many alerted records a day.",
)
@click.option(
    "--radii", metavar="A,B,C", help="The radii to try. [default: 20 around the config's]"
)
@click.option("--write", is_flag=True, help="Save --budget's choices and the scales in the config.")
@click.option(
    "--out", type=FILE, help="Also write the table to a .csv, .xlsx, .parquet or JSON Lines file."
)
@report_option
@order_option
def tune(
    given: Input,
    labels: LabelOptions,
    budget: str | None,
    radii: str | None,
    write: bool,
    out: Path | None,
    report: Path | None,
    order: str | None,
) -> None:
    """Show the alerts that each of many radii gives, and with labels each min_score."""
    began, per_day, listed = time.monotonic(), _per_day(budget), _radii(radii)
    suffix = table_suffix(out)
    target = given.config_path or Path(USUAL_CONFIG)
    if not given.paths:
        raise ConfigError("name a FILE of history")
    if write and not given.config_path and target.exists():
        raise ConfigError(f"{target} is already there; add -c {target} to change it")
    if write and per_day is None and len(listed) != 1:
        raise ConfigError("--write needs a choice: a --budget, or one radius in --radii")
    config, known = given.with_labels(labels)
    if per_day is not None and not config.fields.time:
        raise ConfigError("--budget is per day, so it needs the records' time")
    if write:
        text = (
            target.read_text("utf-8-sig")
            if given.config_path
            else given.whole_config(Path(), model=bool(config.model))
        )
    evaluator, ordered = Evaluator(config, known), given.is_sorted(config, order)
    read = [None if write else given.config_path, labels.path, *given.paths]
    with result_files([out, report, target if write else None], read, config) as files:
        with progress(to_stdout=False) as show:
            replay = Replay(given.read(config, labels.column), ordered, show)
            tuned = run_trials(config, replay, evaluator, listed, per_day)
        refuse_unusable(tuned.pipeline.counts, tuned.pipeline.first_reject)
        is_chosen = any(t.chosen for t in tuned.trials) or any(t.chosen for t in tuned.score_trials)
        if not (tuned.trials or tuned.score_trials) or (
            write and per_day is not None and not is_chosen
        ):
            raise StreamdetError("; ".join(tuned.notes) or "no row could be used")
        if out and suffix:
            files[out].write(encode_table(tuned.table(), suffix))
        elif out:
            files[out].write(
                msgspec.json.Encoder().encode_lines([*tuned.trials, *tuned.score_trials])
            )
        if report:
            files[report].write(tune_report(given.paths, tuned).encode())
        if write:
            text, choice = _with_choice(text, tuned)
            files[target].write(text.encode())
    tables = (trial_table(trials) for trials in (tuned.trials, tuned.score_trials) if trials)
    click.echo("\n\n".join("\n".join(aligned(table)) for table in tables))
    if evaluator.labelled:
        click.echo(LIMIT_NOTE)
    _sum_up(tuned, evaluator.days, began)
    for note in tuned.notes:
        tell(note)
    if write:
        tell(f"Wrote {choice} to {target}.")


def _per_day(budget: str | None) -> float | None:
    if budget is None:
        return None
    if not (parts := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?)(?:/d|/day)?", budget)):
        raise ConfigError(f"--budget cannot be {quote(budget)}; write alerts a day, such as 50")
    return float(parts[1])


def _radii(listed: str | None) -> list[float]:
    try:
        radii = [float(radius) for radius in listed.split(",")] if listed else []
    except ValueError:
        radii = [0]
    if len(radii) > _MAX_RADII or not all(1e-100 <= radius <= 1e100 for radius in radii):
        raise ConfigError(f"--radii takes up to {_MAX_RADII} numbers above 0, as in 0.5,1,2")
    return radii


def _sum_up(tuned: Tuned, days: float | None, began: float) -> None:
    counts = tuned.pipeline.counts
    span = f" over {days:,.1f} days" if days else ""
    taken = f"in {time.monotonic() - began:.1f} s"
    tell(f"read {counts.read:,}, accepted {counts.accepted:,}{span} {taken}")
    for name, alerts in tuned.other_alerts.items():
        rate = f", or {alerts / days:,.1f} a day" if days else ""
        tell(f"whatever the radius, [{name}] adds {alerts:,} alerts{rate}")
    if len(tuned.trials) > 1 and tuned.trials[0].chosen:
        tell("even the smallest radius keeps to the budget; --radii tries others")


def _with_choice(text: str, tuned: Tuned) -> tuple[str, str]:
    """The config's new text, and what has changed in it."""
    changes = []
    if tuned.trials:
        radius = next((trial for trial in tuned.trials if trial.chosen), tuned.trials[0]).radius
        # One set of scales would not suit all groups; each learns the same ones again.
        scales = {} if tuned.pipeline.config.window.grouped else tuned.scales
        what = "and the scales that it holds for" if scales else "for each group's own scales"
        text, changes = with_choice(text, radius, scales), [f"radius {radius:g} {what}"]
    if least := next((trial.min_score for trial in tuned.score_trials if trial.chosen), None):
        text, changes = with_min_score(text, least), [f"min_score {least:g}", *changes]
    return text, ", ".join(changes) or "nothing new"
