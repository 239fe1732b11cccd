"""Says, in the user's terms, what weighed most in a record's score."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from streamdet.alerts.text import number, short_number, times_over
from streamdet.config.schema import Config
from streamdet.core.arrays import Float32s, Floats
from streamdet.core.batch import Batch
from streamdet.core.events import Contribution
from streamdet.detectors.model.inputs import GROUP, Topic, topic_of
from streamdet.features.pace import ODD

_MAX_REASONS, _MAX_INPUTS = 3, 5
_MINOR = 0.25  # of the weightiest reason, below which another is not named
_MAX_SHOWN = 100  # characters of a text


class Wording:
    """Words the scores of some records of one group."""

    def __init__(
        self, config: Config, names: list[str], batch: Batch, inputs: Float32s, weights: Floats
    ) -> None:
        """`inputs` and their `weights` are (n, len(names))."""
        self._config, self._names, self._inputs, self._weights = config, names, inputs, weights
        topics = [topic_of(config, name) for name in names]
        self._topics = list(dict.fromkeys(topics))
        self._by_topic = np.zeros((len(inputs), len(self._topics)))
        for topic, column in zip(topics, weights.T, strict=True):
            self._by_topic[:, self._topics.index(topic)] += column
        self._amounts = batch.numbers(str(config.amount)).tolist()
        fields = {key: key for key in config.model_keys} | {GROUP: config.window.by}
        self._texts = {
            key: (field, batch.shown_texts(field)) for key, field in fields.items() if field
        }

    def reasons(self, row: int, *, against: bool = False) -> list[str]:
        """What speaks for fraud, or else against it; the weightiest first."""
        weights = -self._by_topic[row] if against else self._by_topic[row]
        values = dict(zip(self._names, self._inputs[row].tolist(), strict=True))
        return [
            self._say(self._topics[place], row, values)
            for place in np.argsort(-weights, kind="stable")[:_MAX_REASONS].tolist()
            if weights[place] > max(_MINOR * weights.max(), 0)
        ]

    def contributions(self, row: int) -> dict[str, Contribution]:
        """The inputs that weighed most, either way."""
        heaviest = {}
        for place in np.argsort(-abs(self._weights[row]), kind="stable")[:_MAX_INPUTS].tolist():
            name, value = self._names[place], float(f"{self._inputs[row, place]:.6g}")
            has_value = not (math.isnan(value) or name.endswith(".value"))
            weight = round(float(self._weights[row, place]), 3)
            heaviest[name] = Contribution(value if has_value else None, weight)
        return heaviest

    def _say(self, topic: Topic, row: int, values: Mapping[str, float]) -> str:
        kind, name = topic
        field, texts = self._texts.get(name, (name, None))
        shown = (texts[row] or "(blank)")[:_MAX_SHOWN] if texts else "(no longer a key)"

        def own(fact: str, of: str = name) -> float:
            return values.get(f"{of}.{fact}", math.nan)

        match kind:
            case "frauds":
                return f"{field} {shown} {_fraud_record(own)}"
            case "category":
                return f"{field} is {shown}"
            case "amount" | "key_mean":
                whose = name or self._config.fields.entity or ""
                ratio, amount = own("amount_over_mean", whose), number(self._amounts[row])
                size = f"amount {amount} is {times_over(ratio)} this {whose}'s mean"
                return size if ratio > 0 else f"the amount is {amount}"
            case "hour":
                return "the time of day is {:02}:{:02} UTC".format(
                    *divmod(int(values["hour"] * 60), 60)
                )
            case "odd":
                payments = _count(own("odd_14d"), "payment")
                return f"this {name} had {payments} of {ODD} times its mean or more in 14 days"
            case "last":
                ratio = own("last_amount_over_mean")
                last = f"this {name}'s last payment was {times_over(ratio)} its mean"
                return last if ratio >= 0 else f"this {name} has no recent payment"
            case "pace":
                return f"this {name} {_pace(own)}"
        value = own(name, "features" if kind == "feature" else "fields")
        return f"{name} is {short_number(value) or 'blank'}"


def _fraud_record(own: Callable[[str], float]) -> str:
    frauds, newest, oldest = own("frauds"), own("newest_fraud_age"), own("oldest_fraud_age")
    if math.isnan(newest):
        return "has no recent confirmed fraud"
    if math.isnan(frauds):
        share = short_number(100 * own("fraud_share_since"))
        return f"had confirmed fraud in {share}% of its payments, the last {_age(newest)} ago"
    if frauds == 1:
        return f"had a confirmed fraud {_age(newest)} ago"
    return f"had {frauds:,.0f} confirmed frauds in {_age(oldest)}, the last {_age(newest)} ago"


def _pace(own: Callable[[str], float]) -> str:
    span, within = ("1h", "an hour") if own("count_1h") > 2 else ("1d", "a day")
    if not own(f"count_{span}") > 1:
        span, within = "7d", "a week"
    ratio, made = own(f"mean_{span}_over_mean"), _count(own(f"count_{span}"), "payment")
    return f"made {made} within {within}" + (
        f", at {times_over(ratio)} its mean" if ratio > 0 else ""
    )


def _age(days: float) -> str:
    if days >= 2:
        return _count(days, "day")
    return _count(days * 24, "hour") if days * 24 >= 2 else _count(days * 1440, "minute")


def _count(count: float, unit: str) -> str:
    text = f"{count:,.0f}"
    return f"{text} {unit}" if text == "1" else f"{text} {unit}s"
