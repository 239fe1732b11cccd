"""The pipeline, one record at a time. Nothing here imports the product."""

import math
from collections import Counter, OrderedDict

import numpy as np

from oracles import naive_outliers

DAY = 86_400


class Clock:
    def __init__(self, max_jump):
        self.max_jump, self.now, self.ahead, self.behind = max_jump, None, 0, []

    def tick(self, time):
        """Take in a record's time; say whether stream time went back for it."""
        if self.now is None:
            self.now = time
        self.behind = [*self.behind, time] if self.now - time > self.max_jump else []
        returned = len(self.behind) == 1000
        if returned:
            self.now, self.behind = max(self.behind), []
        self.ahead = self.ahead + 1 if time - self.now > self.max_jump else 0
        if self.ahead in (0, 3):
            self.now, self.ahead = max(self.now, time), 0
        return returned


class Means:
    """Each card's mean so far. The card unseen the longest is forgotten first."""

    def __init__(self, start, most):
        self.start, self.most, self.amounts = start, most, OrderedDict()

    def ratio(self, card, amount):
        earlier = self.amounts.pop(card, [self.start])
        if card:
            self.amounts[card] = [*earlier, amount]
        if len(self.amounts) > self.most:
            self.amounts.popitem(last=False)
        total = 0.0
        for value in earlier:
            total += value
        return amount / (total / len(earlier))


def run(records, window, *, rule, slide, slide_is_time, max_jump, warmup, radius, most_cards):
    """The events for (seconds, card, amount) records, with the two usual features."""
    clock, stamps, returns = Clock(max_jump), [], set()
    for number, (time, _, _) in enumerate(records):
        if clock.tick(time):
            returns.add(number)
        stamps.append(clock.now)

    held = []
    for number, stamp in enumerate(stamps):
        held = [min(old, stamp) for old in held] if number in returns else held
        held.append(stamp)
        spans_a_week = len(held) >= 1000 and stamp - held[0] >= 7 * DAY
        if len(held) == (warmup or min(10_000, window.most)) or (not warmup and spans_a_week):
            break
    first = list(range(len(held)))

    means = Means(np.median([abs(amount) for _, _, amount in records[: len(held)]]), most_cards)
    values = np.array(
        [[abs(amount), means.ratio(card, abs(amount))] for _, card, amount in records]
    )
    points = values / np.subtract(*np.quantile(values[first], [0.75, 0.25], axis=0))
    if radius is None:
        least = naive_outliers.needed(len(first), **rule)
        reaches = [math.sqrt(naive_outliers.nearest(points, first, n)[least - 1][0]) for n in first]
        radius = np.quantile(np.maximum(reaches, 1.0), 0.98)

    events, standing, evaluated = [], [], set()
    last_slide = 0

    def judge(number, members):
        least = naive_outliers.needed(len(members), **rule)
        if naive_outliers.is_outlier(points, members, number, radius, least):
            others = naive_outliers.nearest(points, members, number)
            if len(others) >= least:
                similar = sum(square <= radius * radius for square, _ in others)
                score = math.sqrt(others[least - 1][0]) / radius
                nearest = [other for _, other in others[:3]]
                events.append(("alert", number, score, nearest, (similar, len(members), least)))

    def evaluate(members, arrivals):
        nonlocal standing, last_slide
        if arrivals == last_slide:
            return
        least = naive_outliers.needed(len(members), **rule)
        now = (
            naive_outliers.outliers(points, members, radius, least) if len(members) > least else []
        )
        cells = Counter(
            c for _, c in naive_outliers.colours(points[members], radius, least).values()
        )
        entered, left = sorted({*now} - {*standing}), sorted({*standing} - {*now})
        events.append(("window", arrivals, len(members), entered, left, dict(cells)))
        standing, last_slide = now, arrivals
        evaluated.update(range(members[-1] + 1))

    for number in first:
        judge(number, first)
        window.arrive(held[number], delayed=False)
    evaluate(window.members, len(first))
    for number in range(len(first), len(records)):
        if number in returns:
            window.times = [min(time, stamps[number]) for time in window.times]
        before, previous = list(window.members), window.times[-1]
        window.arrive(stamps[number])
        crosses = slide_is_time and stamps[number] // slide > previous // slide
        if crosses or (window.members[0] > 0 and window.members[0] - 1 not in evaluated):
            evaluate(before, number)
        judge(number, window.members)
        if not slide_is_time and (number + 1) % slide == 0:
            evaluate(window.members, number + 1)
    evaluate(window.members, len(records))
    return events
