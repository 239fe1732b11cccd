"""`streamdet explain`."""

import os
from collections.abc import Iterator
from pathlib import Path

import click
lazy import msgspec

from streamdet.cli.inputs import input_options
from streamdet.cli.options import USUAL_CONFIG, label_options, optional_config, order_option
from streamdet.cli.outputs import progress
from streamdet.cli.text import aligned, printable
from streamdet.core.errors import ConfigError
from streamdet.offline.inputs import Input
lazy from streamdet.alerts.text import number
lazy from streamdet.core.batch import Origin
lazy from streamdet.core.events import place_of
lazy from streamdet.detectors.registry import detector_names
lazy from streamdet.offline.evaluation.known_fraud import LabelOptions
lazy from streamdet.offline.explain.explanation import Explanation
lazy from streamdet.offline.explain.replayed import explain_replayed
lazy from streamdet.offline.explain.stored import explain_stored
lazy from streamdet.offline.replay import Replay
lazy from streamdet.sources.files.reader import common_folder, path_text, subfolder


@click.command()
@click.argument("record_id")
@optional_config
@input_options
@label_options
@click.option("--json", "as_json", is_flag=True, help="Write JSON Lines instead of text.")
@order_option
def explain(
    given: Input, record_id: str, labels: LabelOptions, order: str | None, as_json: bool
) -> None:
    """Say why a record was flagged, or why it was not.

    With FILE, that history is replayed. Without, the record is looked up in the config's state,
    even while the daemon runs.
    """
    if not given.paths and not given.config_path and Path(USUAL_CONFIG).exists():
        given.config_path = Path(USUAL_CONFIG)
    record_id = record_id.strip()
    if (place := record_id.rpartition(":"))[0] in given.paths:
        root = common_folder(map(os.path.dirname, given.paths))
        origin = Origin(path_text(place[0]), "line", subfolder=subfolder(place[0], root))
        record_id = f"{origin.name}:{place[2]}"
    if given.paths:
        config, known = given.with_labels(labels)
        with progress(to_stdout=False) as show:
            replay = Replay(given.read(config, labels.column), given.is_sorted(config, order), show)
            explanations = explain_replayed(config, replay, known, record_id)
    elif any(labels):
        raise ConfigError("the state has its own labels; the options for labels need a FILE")
    else:
        explanations = explain_stored(given.config(), record_id)
    if as_json:
        for keys in msgspec.to_builtins(explanations):
            scores = keys.pop("scores")  # each under its detector's name
            click.echo(
                msgspec.json.encode(keys | {name: scores.get(name) for name in detector_names()})
            )
    else:
        click.echo("\n\n".join("\n".join(map(printable, _lines(each))) for each in explanations))


def _lines(explanation: Explanation) -> Iterator[str]:
    yield f"{explanation.record_id} was {'' if explanation.flagged else 'not '}flagged."
    facts = {
        "time": explanation.time,
        "group": explanation.group,
        **explanation.record,
        "labelled": explanation.label,
    }
    known = [f"{name} {value}" for name, value in facts.items() if value]
    yield ", ".join([place_of(explanation.source), *known])
    yield from (f"- {reason}" for reason in explanation.reasons)
    if explanation.features:
        yield ""
        rows = [
            [
                name,
                number(each.value),
                "" if each.typical is None else number(each.typical),
                f"{each.share or 0:.0%}",
            ]
            for name, each in explanation.features.items()
        ]
        shares = bool(explanation.nearest)
        table = [["feature", "value", "typical", "share of distance"], *rows]
        yield from aligned([row[: 3 + shares] for row in table])
    if nearest := [f"{each.record_id} at {each.distance:.3g}" for each in explanation.nearest]:
        yield f"nearest: {', '.join(nearest)}"
