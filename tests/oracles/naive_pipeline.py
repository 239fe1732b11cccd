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
        self.start, self.most, self.amounts, self.first_seen = start, most, OrderedDict(), {}

    def ratio(self, number, card, amount):
        if card not in self.amounts:
            self.first_seen[card] = number
        earlier, total = self.amounts.pop(card, []), self.start
        for value in earlier:
            total += value
        mean = total / (len(earlier) + 1)
        if card:
            self.amounts[card] = [*earlier, min(amount, 5 * max(mean, self.start))]
        if len(self.amounts) > self.most:
            self.amounts.popitem(last=False)
        return amount / mean

    def start_again(self, start):
        self.start, self.amounts = start, OrderedDict((card, []) for card in self.amounts)


def percentiles(amounts):
    return np.quantile([abs(amount) for amount in amounts if amount], [0.1, 0.5, 0.9])


class Unit:
    """Watches blocks of 1,000 records for a change of unit."""

    def __init__(self, records, learnt):
        self.records, self.learnt, self.moves = records, learnt, []

    def factor_after(self, end, means):
        factors = (
            percentiles(amount for _, _, amount in self.records[end - 1000 : end]) / self.learnt
        )
        way = 1 if factors[1] >= 3 else -1 if factors[1] <= 1 / 3 else 0
        self.moves = [*self.moves, way] if way else []
        began = end - 1000 * len(self.moves)
        if len(self.moves) == 1:
            self.had_known = len(self.known(max(began, 1000), began, means)) >= 10
        if (
            self.moves[-2:] != [way, way]
            or min(factors**way) < 2
            or max(factors) > 10 * min(factors)
        ):
            return None
        known = self.known(end, began, means)
        if self.had_known and len(known) >= 10:
            if (np.median(known) / self.learnt[1]) ** way < 2:
                return None
        elif self.had_known:
            has_lasted = self.moves[-5:] == [way] * 5 and max(factors) <= 1.5 * min(factors)
            if not has_lasted or len(self.known(end, end - 1000, means)) < 10:
                return None
        self.learnt, self.moves = self.learnt * factors[1], []
        return factors[1]

    def known(self, end, began, means):
        """The first amount in a block of each card that was seen a block before `began`."""
        amounts = {}
        for number in range(end - 1000, end):
            _, card, amount = self.records[number]
            before = min(number, max(began - 1000, 1000))
            if amount and card in means.amounts and means.first_seen[card] < before:
                amounts.setdefault(card, abs(amount))
        return list(amounts.values())


def run(records, window, *, rule, slide, slide_is_time, max_jump, warmup, radius, most_cards):
    """The events for (seconds, card, amount) records, with the two usual features."""
    clock, stamps, returns = Clock(max_jump), [], set()
    for number, (time, _, _) in enumerate(records):
        if clock.tick(time):
            returns.add(number)
        stamps.append(clock.now)

    held = []  # too few to span a week
    for number, stamp in enumerate(stamps[: warmup or window.most]):
        held = [min(old, stamp) for old in held] if number in returns else held
        held.append(stamp)
    first = list(range(len(held)))
    values, events, standing, evaluated = np.zeros((len(records), 2)), [], [], set()
    last_slide, given_radius = 0, radius

    def measure(numbers):
        for number in numbers:
            _, card, amount = records[number]
            values[number] = abs(amount), means.ratio(number, card, abs(amount))

    def learn(count):
        nonlocal means, scales, radius
        means = Means(np.median([abs(amount) for _, _, amount in records[:count]]), most_cards)
        measure(range(count))
        scales = np.subtract(*np.quantile(values[:count], [0.75, 0.25], axis=0))
        if given_radius is None:
            points, least = values / scales, naive_outliers.needed(count, **rule)
            nearest = (naive_outliers.nearest(points, range(count), n) for n in range(count))
            reaches = [math.sqrt(others[least - 1][0]) for others in nearest]
            wide = np.quantile(np.maximum(reaches, 1.0), 0.98)
            radius = max(min(wide, 10 * np.quantile(np.maximum(reaches, 0.1), 0.9)), 1.0)

    def judge(number, members, least_score=0):
        least, points = naive_outliers.needed(len(members), **rule), values / scales
        if naive_outliers.is_outlier(points, members, number, radius, least):
            others = naive_outliers.nearest(points, members, number)
            score = math.sqrt(others[least - 1][0]) / radius if len(others) >= least else -1
            if score >= least_score:
                similar = sum(square <= radius * radius for square, _ in others)
                nearest = [other for _, other in others[:3]]
                events.append(("alert", number, score, nearest, (similar, len(members), least)))

    def evaluate(members, arrivals):
        nonlocal standing, last_slide
        if arrivals == last_slide:
            return
        least, points = naive_outliers.needed(len(members), **rule), values / scales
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

    means = scales = None
    for number in range(len(first) if warmup else 30, len(first)):
        if number in (30, 60, 120, 240):
            learn(number)
        measure([number])
        judge(number, range(number + 1), least_score=10)
    alerted = {event[1] for event in events}
    learn(len(first))
    for number in first:
        if number not in alerted:
            judge(number, first)
        window.arrive(held[number], delayed=False)
    evaluate(window.members, len(first))

    unit = Unit(records, percentiles(amount for _, _, amount in records[: len(first)]))
    for number in range(len(first), len(records)):
        if number in returns:
            window.times = [min(time, stamps[number]) for time in window.times]
        before, previous, end = list(window.members), window.times[-1], number + 1
        window.arrive(stamps[number])
        crosses = slide_is_time and stamps[number] // slide > previous // slide
        if crosses or (window.members[0] > 0 and window.members[0] - 1 not in evaluated):
            evaluate(before, number)
        measure([number])
        judge(number, window.members)
        if not slide_is_time and end % slide == 0:
            evaluate(window.members, end)
        if end % 1000 == 0 and (factor := unit.factor_after(end, means)):
            evaluate(window.members, end)
            events.append(("mend", factor))
            scales = scales * [factor, 1]
            means.start_again(means.start * factor)
            measure(range(end - 1000, end))
            block, window.times = window.times[-1000:], window.times[:-1000]
            window.members, window.waiting = [], []
            for stamp in block:
                window.arrive(stamp, delayed=False)
            evaluated.update(range(end))
    evaluate(window.members, len(records))
    return events
