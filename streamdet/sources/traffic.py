"""Made-up card payments with planted fraud, for the demo."""

import numpy as np
import pyarrow as pa

from streamdet.core.arrays import Floats, Ints
from streamdet.core.batch import DAY, SECOND

_START = np.datetime64("2026-03-01", "us").view(np.int64)
_DAYS, _CARDS, _PAYMENTS = 14, 1500, 70_000
_QUIET_DAYS = 3  # no fraud until the warm-up is over and cards have a history
_MINUTE = 1 / 1440
_SHOPS = 200
_COMPROMISED_ON = (3, 3.5, 4.5, 6.5, 8, 9.5)  # the day, for each of the first shops
_DAYS_UNTIL_SHUT = 4
_CHARGEBACK_HOURS = (12, 36)
_KINDS_OF_SHOP = np.array(
    ["grocer", "fuel", "cafe", "pharmacy", "transport", "books", "clothes", "gadgets"]
)
_HOME_TOWNS = np.array([[51.51, -0.13], [48.86, 2.35], [52.52, 13.4], [40.42, -3.7], [41.9, 12.5]])
_FAR_AWAY = np.array([[1.35, 103.82], [-23.55, -46.63], [40.71, -74.01], [-33.87, 151.21]])

FRAUDS = {
    "huge": "a huge amount",
    "odd": "an amount that is odd for its card",
    "testing": "a burst of card testing",
    "travel": "impossible travel",
    "ordinary": "a stolen card used for ordinary amounts",
    "shop": "ordinary amounts at a compromised shop",
}


def card_traffic(seed: int) -> pa.Table:
    """Payments in time order. `fraud_kind` is a key of `FRAUDS`, or empty; see `case_of`."""
    rng = np.random.default_rng(seed)
    habits = rng.uniform(6, 90, _CARDS)  # each card's usual amount

    def usual(cards: Ints) -> Floats:
        return habits[cards] * rng.uniform(0.25, 1.75, len(cards))

    def moments(count: int, first_day: int = _QUIET_DAYS) -> Floats:
        return rng.integers(first_day, _DAYS, count) + rng.normal(0.58, 0.17, count) % 1

    honest, when = rng.integers(_CARDS, size=_PAYMENTS), moments(_PAYMENTS, 0)
    frugal = rng.choice(np.flatnonzero(habits < 12), 5, replace=False)
    robbed, tested, stolen = rng.choice(_CARDS, (3, 4), replace=False)
    tests = (moments(4)[:, None] + rng.uniform(0, 6 * _MINUTE, (4, 9))).ravel()
    skimmed = rng.choice(np.flatnonzero(when > _QUIET_DAYS), len(_FAR_AWAY), replace=False)
    cloned, soon = honest[skimmed], when[skimmed] + rng.uniform(20, 90, len(skimmed)) * _MINUTE
    parts = {
        "": (when, honest, usual(honest)),
        "huge": (moments(4), robbed, rng.uniform(1500, 9000, 4)),
        "odd": (moments(5), frugal, habits[frugal] * rng.uniform(8, 12, 5)),
        "testing": (tests, tested.repeat(9), rng.uniform(0.5, 2, len(tests))),
        "travel": (soon, cloned, usual(cloned)),
        "ordinary": (moments(4), stolen, usual(stolen)),
    }
    days, cards, amounts = map(np.concatenate, zip(*parts.values(), strict=True))
    frauds = np.repeat(list(parts), [len(part[0]) for part in parts.values()])
    places = _HOME_TOWNS[cards % len(_HOME_TOWNS)] + rng.normal(0, 0.01, (len(cards), 2))
    places[frauds == "travel"] = _FAR_AWAY
    # One large shop has a fifth of the trade, and is where stolen cards are used.
    shops = np.random.default_rng([seed, 1]).integers(_SHOPS * 5 // 4, size=len(cards))
    shops[(shops > _SHOPS) | (frauds != "")] = _SHOPS
    for shop, day in enumerate(_COMPROMISED_ON):
        is_shut = (shops == shop) & (days >= day + _DAYS_UNTIL_SHUT)
        shops[is_shut] += _SHOPS + 1  # another takes over
        frauds[(shops == shop) & (days >= day) & (frauds == "")] = "shop"
    order = np.argsort(days)
    seconds = ((_START + days[order] * DAY) // SECOND).astype("M8[s]")
    return pa.table(
        {
            "id": [f"t{number:05}" for number in range(len(order))],
            "time": np.datetime_as_string(seconds, timezone="UTC"),
            "card": [f"c{card:04}" for card in cards[order].tolist()],
            "merchant": rng.choice(_KINDS_OF_SHOP, len(order)),
            "shop": [f"s{shop:03}" for shop in shops[order].tolist()],
            "amount": amounts[order].round(2),
            "lat": places[order, 0].round(4),
            "lon": places[order, 1].round(4),
            "fraud": frauds[order] != "",
            "fraud_kind": frauds[order],
        }
    )


def case_of(payment: dict[str, str]) -> tuple[str, str]:
    """The kind of a fraud, and the card or shop that it has befallen."""
    return payment["fraud_kind"], payment["shop" if payment["fraud_kind"] == "shop" else "card"]


def chargebacks(traffic: pa.Table, seed: int) -> pa.Table:
    """Each fraud's id, and when it was reported: about a day later, so that two weeks will do."""
    frauds = traffic.filter(traffic["fraud"])
    hours = np.random.default_rng([seed, 2]).uniform(*_CHARGEBACK_HOURS, len(frauds))
    times = frauds["time"].cast(pa.timestamp("s", "UTC")).to_numpy() + (hours * 3600).astype(
        "m8[s]"
    )
    reported = np.datetime_as_string(times, timezone="UTC")
    return pa.table({"id": frauds["id"], "reported_at": reported}).sort_by("reported_at")
