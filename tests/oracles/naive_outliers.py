"""Slow and obvious versions of the algorithms. Nothing here imports the product."""

import math
from collections import Counter
from fractions import Fraction

import numpy as np


def squared_distances(points, point):
    total = np.zeros(len(points))
    with np.errstate(over="ignore", under="ignore"):
        for column, value in zip(points.T, point, strict=True):
            total = total + (column - value) * (column - value)
    return total


def needed(size, min_neighbors=None, fraction=None):
    by_share = 0 if fraction is None else math.floor(size * (1 - Fraction(str(fraction))))
    return max(min_neighbors or 0, by_share)


def is_outlier(points, members, number, radius, least):
    others = [member for member in members if member != number]
    close = squared_distances(points[others], points[number]) <= radius * radius
    return close.sum() < least


def outliers(points, members, radius, least):
    window = points[members]
    return [
        number
        for number in members
        if (squared_distances(window, points[number]) <= radius * radius).sum() - 1 < least
    ]


def nearest(points, members, number):
    """(squared distance, record number) of the others; of two equally far, the newer first."""
    others = [member for member in members if member != number]
    squares = squared_distances(points[others], points[number]).tolist()
    return sorted(zip(squares, others, strict=True), key=lambda pair: (pair[0], -pair[1]))


class Window:
    """Who is in the window, and who is waiting to join it."""

    def __init__(self, most, duration=None, min_records=0, delay_records=None, delay_time=None):
        self.most, self.duration, self.min_records = most, duration, min_records
        self.delay_records, self.delay_time = delay_records, delay_time
        self.members, self.waiting, self.times, self.most_waiting = [], [], [], most

    def arrive(self, time=0.0, delayed=True):
        number = len(self.times)
        self.times.append(time)
        self.waiting.append(number)
        while self.waiting and (not delayed or self._is_due(self.waiting[0], number)):
            self.members.append(self.waiting.pop(0))
        del self.members[: -self.most]
        while (
            self.duration
            and len(self.members) > self.min_records
            and self.times[self.members[-1]] - self.times[self.members[0]] >= self.duration
        ):
            self.members.pop(0)
        return number

    def _is_due(self, oldest, newest):
        if len(self.waiting) > self.most_waiting:
            return True
        if self.delay_time:
            return self.times[newest] - self.times[oldest] >= self.delay_time
        return newest - oldest >= (self.delay_records or 0)


def colours(points, radius, least):
    """Knorr and Ng's colour for each non-empty cell, from all pairs of cells."""
    dimensions, edge = points.shape[1], 2**28
    side = radius / (2 * math.sqrt(dimensions)) * (1 - 2**-20)
    with np.errstate(over="ignore"):
        indices = np.clip(np.floor(points / side), -edge, edge).astype(np.int64)
    counts = Counter(map(tuple, indices.tolist()))
    cells, sizes = np.array(list(counts)).reshape(-1, dimensions), np.array(list(counts.values()))
    bounded = (abs(cells) < edge).all(axis=1)
    result = {}
    for cell, size, is_bounded in zip(cells, sizes, bounded, strict=True):
        offsets = abs(cells - cell)
        certain = bounded & (((offsets + 1) ** 2).sum(axis=1) <= 4 * dimensions)
        possible = (np.maximum(offsets - 1, 0) ** 2).sum(axis=1) <= 4 * dimensions
        if is_bounded and size > least:
            colour = "red"
        elif is_bounded and sizes[certain].sum() > least:
            colour = "pink"
        else:
            colour = "yellow" if sizes[possible].sum() <= least else "white"
        result[tuple(cell.tolist())] = (size, colour)
    return result


def lof(points, k, duplicates="distinct", new=None):
    """Every record's local outlier factor, or none if there are too few; or those of `new` ones."""
    squares = np.array([squared_distances(points, point) for point in points])
    places = points[[number for number, row in enumerate(squares) if row[:number].all()]]
    if len(places if duplicates == "distinct" else points) <= k:
        return np.empty(0)
    k_squares, neighbours = np.empty(len(points)), []
    for number, point in enumerate(points):
        if duplicates == "distinct":
            others = squared_distances(places, point)
            others = [*np.sort(others[others > 0]), *[np.inf] * k]
        else:
            others = np.sort(np.delete(squares[number], number))
        k_squares[number] = others[k - 1]
        within = np.flatnonzero(squares[number] <= k_squares[number])
        neighbours.append(within[within != number])
    reach = np.array(
        [
            np.sqrt(np.maximum(squares[number, near], k_squares[near])).mean()
            for number, near in enumerate(neighbours)
        ]
    )
    scored = list(zip(reach, neighbours, strict=True)) if new is None else []
    for point in [] if new is None else new:
        own = squared_distances(points, point)
        counted = squared_distances(places, point) if duplicates == "distinct" else own
        near = np.flatnonzero(own <= np.sort(counted)[k - 1])
        scored.append((np.sqrt(np.maximum(own[near], k_squares[near])).mean(), near))
    with np.errstate(all="ignore"):
        ratios = [np.where(reach[near] == own, 1.0, own / reach[near]) for own, near in scored]
        return np.array([each.mean() for each in ratios])


def brute_force(points, radius, needed):
    counts = np.array(
        [(squared_distances(points, point) <= radius * radius).sum() - 1 for point in points]
    )
    rows = np.flatnonzero(counts < needed)
    return [rows.tolist(), counts[rows].tolist()]
