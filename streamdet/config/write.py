"""Writes configs: the default settings for a table, and changes that keep the comments."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
lazy import tomlkit

from streamdet.sources.infer.model_inputs import ModelInputs
from streamdet.sources.infer.profile import Choice
from streamdet.sources.infer.roles import Roles

type Formats = Mapping[str, str | bool]

_WINDOW, _SPLIT_AMOUNT = 10_000, "amount"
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


def default_settings(
    roles: Roles, formats: Formats, others: Sequence[tuple[Roles, Formats]] = (), *, model: bool
) -> str:
    """Return the TOML for these columns, and for the `others` that some files have in their place.

    `formats` has more keys for `[fields]`. Without `model`, its table is there as a comment.
    """
    has_updates = any("u" in values for values in roles.filter.values())
    is_split = len(roles.amount.columns) > 1
    amount = f"field = {_toml(_SPLIT_AMOUNT if is_split else roles.amount.column)}, abs = true"
    lines = [
        "[fields]",
        *_columns(roles),
        is_split and _line("amount", _SPLIT_AMOUNT, "a name for the debit less the credit"),
        roles.keep and _line("keep", roles.keep, "copied into alerts; no other field is read"),
        *(_line(key, value) for key, value in formats.items()),
        *(line for other in others for line in _other_layout(roles, *other)),
        has_updates
        and roles.id
        and "\n[dedupe]                 # so that a payment's updates count once",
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


def _columns(roles: Roles) -> list[str]:
    (debit, *credit), why = roles.amount
    amount = (
        [_line("debit", debit, why), _line("credit", credit[0])]
        if credit
        else [_line("amount", debit, why)]
    )
    return [*(_chosen(role, getattr(roles, role)) for role in ("id", "time", "entity")), *amount]


def _other_layout(usual: Roles, roles: Roles, formats: Formats) -> list[str]:
    lacking = (
        r for r in ("id", "entity", "currency") if getattr(usual, r) and not getattr(roles, r)
    )
    return [
        "\n[[layout]]               # for files that lack the columns above",
        *_columns(roles),
        _chosen("currency", roles.currency),
        *(_line(role, "", "these files have none") for role in lacking),
        *(_line(key, value) for key, value in formats.items()),
    ]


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
    if not choice:
        return ""
    return _line(key, choice.columns if choice.columns[1:] else choice.column, choice.why)


def _line(key: str, value: object, comment: str = "") -> str:
    setting = f"{key} = {_toml(value)}"
    return f"{setting:<24} # {comment}" if comment else setting


def _toml(value: object) -> str:
    """JSON's strings, numbers and lists are also TOML's, but for this one character."""
    return msgspec.json.encode(value).decode().replace("\x7f", "\\u007f")
