"""Writes configs: the default settings for a table, and changes that keep the comments."""

from collections.abc import Mapping
from typing import Any

import msgspec
lazy import tomlkit

from streamdet.sources.infer.model_inputs import ModelInputs
from streamdet.sources.infer.roles import Choice, Roles

_WINDOW = 10_000
_ENDS = """
[[sink]]                 # for `streamdet run`; `replay` leaves sinks and state alone
type = "file"
path = "alerts.jsonl"

[state]
dir = "state"

# [labels]               # chargebacks and verdicts, each with a record's id
# paths = ["chargebacks/*.csv"]
# time = "reported_at"

# [audit]                # check the live verdicts against a batch algorithm now and then
"""


def default_settings(roles: Roles, formats: Mapping[str, str], *, model: bool) -> str:
    """Return the TOML for these columns. `formats` has more keys for `[fields]`.

    Without `model`, its table is there as a comment.
    """
    amount = f"field = {_toml(roles.amount.column)}, abs = true"
    lines = [
        "[fields]",
        _chosen("id", roles.id),
        _chosen("time", roles.time),
        _chosen("entity", roles.entity),
        _chosen("amount", roles.amount),
        roles.keep and _line("keep", roles.keep, "copied into alerts; no other field is read"),
        *(_line(key, value) for key, value in formats.items()),
        roles.filter and "\n[filter]                 # of a change feed, only the new rows",
        *(_line(_toml(field), values) for field, values in roles.filter.items()),
        "\n[features]               # scales are learnt in the warm-up; abs lets refunds pass",
        f"amount = {{ {amount} }}",
        roles.entity and f'versus_card = {{ {amount}, ratio_to = "mean" }}',
        roles.entity and roles.time and '# burst = { count = "10m" }',
        roles.model and _model_table(roles.model, "" if model else "# "),
        "\n[window]",
        _line("length", _WINDOW, 'records, or a duration such as "24h"'),
        _line("slide", _WINDOW // 10),
        _chosen("by", roles.currency),
        "\n[lof]                    # also find records that are odd only for their neighbourhood",
        _line("neighbors", 50),
        _line("top", 10),
        _line("min_score", 3.0),
        "\n[distance]               # the radius is learnt too; `streamdet tune` shows others",
        _line("fraction", 0.998, "an outlier is far from this share of the window..."),
        _line("min_neighbors", 5, "...or has fewer neighbours than this"),
        _line(
            "delay", "1d" if roles.time else _WINDOW, "so that an attack cannot vouch for itself"
        ),
    ]
    return "".join(f"{line}\n" for line in lines if line)


def _model_table(inputs: ModelInputs, margin: str) -> str:
    lines = [
        "[model]                  # learns from [labels], or from `replay --label-delay`",
        _line("keys", inputs.keys, "whose habits and record of fraud matter, beside the entity's"),
        _line("numbers", inputs.numbers),
        _line("refit", inputs.refit),
        _line("min_score", 0.5, "the chance of fraud from which it alerts"),
    ]
    return "".join(f"\n{margin}{line}" for line in lines)


def with_daemon_tables(settings: str, source: Mapping[str, Any]) -> str:
    """Add a source, a sink and a state folder to settings, so that `run` can use them."""
    keys = (_line(key, value) for key, value in source.items() if value)
    return "\n".join(["[source]", *keys, "", settings]) + _ENDS


def with_choice(text: str, radius: float, scales: Mapping[str, float]) -> str:
    document: Any = tomlkit.parse(text)
    document["distance"]["radius"] = radius
    for name, scale in scales.items():
        if name in document["features"]:  # a time of day has its scale already
            document["features"][name]["scale"] = scale
    return tomlkit.dumps(document)


def with_min_score(text: str, min_score: float) -> str:
    document: Any = tomlkit.parse(text)
    document["model"]["min_score"] = min_score
    return tomlkit.dumps(document)


def _chosen(key: str, choice: Choice | None) -> str:
    return _line(key, choice.column, choice.why) if choice else ""


def _line(key: str, value: object, comment: str = "") -> str:
    setting = f"{key} = {_toml(value)}"
    return f"{setting:<24} # {comment}" if comment else setting


def _toml(value: object) -> str:
    """JSON's strings, numbers and lists are also TOML's, but for this one character."""
    return msgspec.json.encode(value).decode().replace("\x7f", "\\u007f")
