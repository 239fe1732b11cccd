"""What the model knows of a record, all as it stood when the record arrived."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamdet.config.schema import Config
from streamdet.core.arrays import Floats
from streamdet.core.batch import DAY, SECOND, Batch
from streamdet.core.records import Records
from streamdet.features.chains import FACTS
from streamdet.features.extractor import Extractor
from streamdet.features.ledger import Ledger
from streamdet.features.pace import PACE
from streamdet.features.spec import Feature, FeaturePlan, Part

GROUP = "(group)"  # stands for `window.by` among the keys
_HOUR = 3600 * SECOND
_LARGEST = 1e30  # inputs are stored as 32-bit floats
_LONGEST_GAP = 30 * DAY


class Topic(NamedTuple):
    """What some inputs are about, so that they are explained together."""

    kind: str
    name: str = ""  # of the field or feature


def habits_plan(config: Config) -> FeaturePlan:
    """The histories that the model keeps by itself, as features of a batch with an `amount`."""
    features = {
        f"{key}.amount_over_mean": Feature("amount", ratio_to="mean", by=key)
        for key in config.model_keys
    }
    if entity := config.fields.entity:
        features[f"{entity}.seconds_since_last"] = Feature(since_last="30d", by=entity)
    within = [Part(GROUP)] if config.window.by else []  # amounts in other currencies do not mix
    return FeaturePlan(
        features,
        {name: column for column, name in enumerate(features)},
        {name: _LONGEST_GAP for name, each in features.items() if each.duration},
        {name: [(Part(str(each.by)), *within)] for name, each in features.items()},
        config.history.max_entities,
    )


class Inputs:
    """Owns the habits of the entity and the keys, and derives the inputs from them."""

    def __init__(self, config: Config, secret: bytes, ledger: Ledger) -> None:
        self._config, self._plan, self._ledger = config, habits_plan(config), ledger
        self._habits = Extractor(self._plan, secret)
        self.history = self._habits.history

    def add_habits(self, rows: pa.RecordBatch, before: int | None) -> dict[str, Floats]:
        """Add rows of the archive to history, and measure them. `before` is the clock until now."""
        columns = {name: rows[name] for name in rows.schema.names if name.startswith("key:")}
        columns |= {"time": rows["time"], "number:amount": _amounts(rows)}
        batch, clocks = Batch(pa.record_batch(columns), []), rows["clock"].to_numpy()
        no_means = (0.0,) * len(self._plan.features)
        values = self._habits.add_by_clock(batch, clocks, before, no_means)
        return dict(zip(self._plan.features, values.T, strict=True))

    def remember(self, rows: pa.RecordBatch) -> None:
        """Put stored inputs back in the ledger, whose newest rows these are."""
        names = "amount", f"{self._config.fields.entity}.amount_over_mean"
        sizes, ratios = (
            rows[f"input:{name}"].to_numpy(zero_copy_only=False)
            if f"input:{name}" in rows.schema.names
            else np.zeros(len(rows))
            for name in names
        )
        self._ledger.note_sizes(sizes, ratios)

    def of(
        self, rows: pa.RecordBatch, given: dict[str, Floats], facts: Floats, before: int | None
    ) -> dict[str, pa.Array]:
        """The columns to add to new rows, from their `given_inputs` and their keys' `FACTS`."""
        config, amounts, units = self._config, _amounts(rows), rows["unit"].to_numpy()
        inputs = {"amount": amounts, "hour": rows["time"].to_numpy() % DAY / _HOUR}
        inputs |= given | self.add_habits(rows, before)
        with np.errstate(all="ignore"):
            for column, key in enumerate(config.model_keys):
                for fact, values in zip(FACTS, facts[:, column].T, strict=True):
                    if fact != "last_amount" or key == config.fields.entity:
                        inputs[f"{key}.{fact}"] = (
                            values / units if fact.endswith("amount") else values
                        )
            if entity := config.fields.entity:
                ratios = np.minimum(inputs[f"{entity}.amount_over_mean"], _LARGEST)
                pace = zip(PACE, self._ledger.pace(amounts, ratios).T, strict=True)
                inputs |= {f"{entity}.{name}": values for name, values in pace}
                inputs |= {
                    f"{entity}.{name}": each for name, each in _against_mean(inputs, entity).items()
                }
            table = np.array(list(inputs.values()), np.float32)
        np.clip(table, -_LARGEST, _LARGEST, out=table)
        joined, size = pa.array(table.ravel()), len(rows)
        return {f"input:{name}": joined.slice(n * size, size) for n, name in enumerate(inputs)}


def given_inputs(config: Config, records: Records, units: Floats) -> dict[str, Floats]:
    """The features and `model.numbers`. Amounts are in the unit from before any mend."""
    assert config.model
    given = {}
    for (name, feature), values in zip(config.features.items(), records.values.T, strict=True):
        if feature.number == config.amount and not feature.ratio_to:
            with np.errstate(over="ignore"):
                values = values - np.log(units) if feature.log else values / units
        given[f"features.{name}"] = values
    return given | {f"fields.{name}": records.batch.numbers(name) for name in config.model.numbers}


def _amounts(rows: pa.RecordBatch) -> Floats:
    with np.errstate(over="ignore"):
        sizes = rows["amount"].to_numpy() / rows["unit"].to_numpy()
    amounts: Floats = np.minimum(sizes, _LARGEST)
    return amounts


def _against_mean(inputs: dict[str, Floats], entity: str) -> dict[str, Floats]:
    def own(name: str) -> Floats:
        return inputs[f"{entity}.{name}"]

    mean = inputs["amount"] / own("amount_over_mean")
    recent = {
        f"mean_{span}_over_mean": own(f"sum_{span}") / own(f"count_{span}") / mean
        for span in ("1h", "1d", "7d")
    }
    return {"mean": mean, "last_amount_over_mean": own("last_amount") / mean, **recent}


def topic_of(config: Config, name: str) -> Topic:
    """A name is `amount`, `hour`, or a field and what is measured of it, with a dot between."""
    table, _, own = name.partition(".")
    field, _, fact = name.rpartition(".")
    if table == "features" and (feature := config.features.get(own)):
        is_plain = feature.kind == "value" or (
            feature.ratio_to and feature.by == config.fields.entity
        )
        return (
            Topic("amount")
            if is_plain and feature.number == config.amount
            else Topic("feature", own)
        )
    if table == "fields" and field not in config.model_keys:
        return Topic("number", own)
    if not field:
        return Topic(name)
    if "fraud" in fact:
        return Topic("frauds", field)
    if fact == "value":
        return Topic("category", field)
    if fact in ("amount_over_mean", "mean"):
        return Topic("amount") if field == config.fields.entity else Topic("key_mean", field)
    return Topic(
        "odd" if fact.startswith("odd") else "last" if fact.startswith("last") else "pace", field
    )
