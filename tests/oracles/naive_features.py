"""Each feature, one record at a time. Nothing here imports the product."""

import math
from collections import Counter, OrderedDict

import numpy as np


class Cards:
    """Whatever is kept per card. The card unseen the longest is forgotten first."""

    def __init__(self, most, start=list):
        self.most, self.start, self.kept = most, start, OrderedDict()

    def of(self, card):
        state = self.kept.pop(card, None) or self.start()
        if card:
            self.kept[card] = state
        if len(self.kept) > self.most:
            self.kept.popitem(last=False)
        return state


def recent(cards, card, time, value, duration, most_recent=10_000):
    """The values of the card's records in the `duration` up to `time`, this one last."""
    records = cards.of(card)
    records[:] = [old for old in records[-(most_recent - 1) :] if old[0] > time - duration]
    earlier = [old for old in records if old[0] <= time]
    records.insert(len(earlier), (time, value))
    return [old for _, old in earlier] + [value]


def kilometres(here, there):
    (north, east), (other_north, other_east) = (map(math.radians, each) for each in (here, there))
    half = math.sin((north - other_north) / 2) ** 2
    half += math.cos(north) * math.cos(other_north) * math.sin((east - other_east) / 2) ** 2
    return 2 * 6371 * math.asin(math.sqrt(min(half, 1)))


def features(records, stamps, returns, duration, most):
    """For (seconds, card, amount, shop, place) records, with the stream time of each.

    Stream time went back before the records numbered in `returns`.
    """
    counts, sums, shops, lasts, places, totals = (Cards(most) for _ in range(6))
    pairs, seen, rows = Cards(most), Counter(), []
    for number, (own_time, card, amount, shop, place) in enumerate(records):
        if number in returns:
            for cards in (counts, sums, shops, lasts, places):
                for kept in cards.kept.values():
                    kept[:] = [(min(old, stamps[number]), value) for old, value in kept]
        time = min(own_time, stamps[number])
        total = 0.0
        for value in recent(sums, card, time, abs(amount), duration):
            total += value
        last = lasts.of(card)
        gap = min(abs(time - max(last)[0]), duration) if last else duration
        last.append((time, 0))
        trail, speed = places.of(card), 0
        if place and trail:
            speed = kilometres(place, trail[0][1]) * 3600 / max(abs(time - trail[0][0]), 60)
        if place and (not trail or time >= trail[0][0]):
            trail[:] = [(time, place)]
        seen[shop] += 1
        of_card, of_pair = totals.of(card), pairs.of(card and shop and (card, shop))
        of_card.append(1)
        of_pair.append(1)
        angle = own_time % 86_400 / 86_400 * 2 * math.pi
        rows.append(
            {
                "count": len(recent(counts, card, time, 0, duration)),
                "sum": total,
                "distinct": len(set(recent(shops, card, time, shop, duration)) - {None}),
                "gap": gap,
                "speed": speed,
                "rare": math.log2((number + 1) / seen[shop]) if shop else 0,
                "rare_for_card": math.log2(max(len(of_card) / len(of_pair), 1)) if shop else 0,
                "log": math.copysign(math.log(1 + abs(amount)), amount),
                "hour_sin": math.sin(angle),
                "hour_cos": math.cos(angle),
            }
        )
    return rows


def siphash(data, secret, per_word=1, at_end=3):
    """The two words of a 128-bit SipHash."""
    mask = 2**64 - 1
    low, high = (int.from_bytes(half, "little") for half in (secret[:8], secret[8:]))
    seeds = np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8").tolist()
    v = [seed ^ half for seed, half in zip(seeds, [low, high] * 2, strict=True)]

    def rounds(count):
        for _ in range(count):
            for a, b, turn, swap in [
                (0, 1, 13, 1),
                (2, 3, 16, 0),
                (0, 3, 21, 0),
                (2, 1, 17, 1),
            ]:
                v[a] = (v[a] + v[b]) & mask
                v[b] = ((v[b] << turn | v[b] >> 64 - turn) & mask) ^ v[a]
                v[a] = (v[a] << 32 | v[a] >> 32) & mask if swap else v[a]
        return v[0] ^ v[1] ^ v[2] ^ v[3]

    v[1] ^= 0xEE
    for word in np.frombuffer(data + bytes(7 - len(data) % 8) + bytes([len(data)]), "<u8"):
        v[3] ^= int(word)
        rounds(per_word)
        v[0] ^= int(word)
    v[2] ^= 0xEE
    first = rounds(at_end)
    v[1] ^= 0xDD
    return [first, rounds(at_end)]
