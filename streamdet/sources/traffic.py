"""Made-up card payments with planted fraud, for the demo."""

import numpy as np
import pyarrow as pa

from streamdet.core.arrays import Floats, Ints
from streamdet.core.batch import DAY, SECOND

_START = np.datetime64("2026-03-01", "us").view(np.int64)
_DAYS, _CARDS, _PAYMENTS = 14, 1500, 70_000
_QUIET_DAYS = 3  # no fraud until the warm-up is over and cards have a history
_SHOPS = np.array(
    ["grocer", "fuel", "cafe", "pharmacy", "transport", "books", "clothes", "gadgets"]
)

FRAUDS = {
    "huge": "a huge amount",
    "odd": "an amount that is odd for its card",
    "wave": "a wave of like charges on new cards",
    "ordinary": "a stolen card used for ordinary amounts",
}


def card_traffic(seed: int) -> pa.Table:
    """Payments in time order. `fraud` is a key of `FRAUDS`, or empty."""
    rng = np.random.default_rng(seed)
    habits = rng.uniform(6, 90, _CARDS)  # each card's usual amount

    def usual(cards: Ints) -> Floats:
        return habits[cards] * rng.uniform(0.25, 1.75, len(cards))

    def moments(count: int, first_day: int = _QUIET_DAYS) -> Floats:
        return rng.integers(first_day, _DAYS, count) + rng.normal(0.58, 0.17, count) % 1

    honest, stolen = rng.integers(_CARDS, size=_PAYMENTS), rng.integers(_CARDS, size=4)
    frugal = rng.choice(np.flatnonzero(habits < 12), 5, replace=False)
    parts = {
        "": (moments(_PAYMENTS, 0), honest, usual(honest)),
        "huge": (moments(4), rng.integers(_CARDS, size=4), rng.uniform(1500, 9000, 4)),
        "odd": (moments(5), frugal, habits[frugal] * rng.uniform(8, 12, 5)),
        "wave": (moments(1) + rng.uniform(0, 0.1, 8), _CARDS + np.arange(8), rng.normal(480, 4, 8)),
        "ordinary": (moments(4), stolen, usual(stolen)),
    }
    days, cards, amounts = map(np.concatenate, zip(*parts.values(), strict=True))
    frauds = np.repeat(list(parts), [len(part[0]) for part in parts.values()])
    order = np.argsort(days)
    seconds = ((_START + days[order] * DAY) // SECOND).astype("M8[s]")
    return pa.table(
        {
            "id": [f"t{number:05}" for number in range(len(order))],
            "time": np.datetime_as_string(seconds, timezone="UTC"),
            "card": [f"c{card:04}" for card in cards[order].tolist()],
            "merchant": rng.choice(_SHOPS, len(order)),
            "amount": amounts[order].round(2),
            "fraud": frauds[order],
        }
    )
