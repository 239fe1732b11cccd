"""Seeded streams of the shapes that break shortcuts. Each suits a radius of about 1."""

import numpy as np


def blobs(rng, count, dimensions):
    centres = rng.uniform(-6, 6, (3, dimensions))
    spread = rng.choice([0.1, 0.6, 3], count, p=[0.5, 0.4, 0.1])[:, None] / np.sqrt(dimensions)
    return centres[rng.integers(3, size=count)] + rng.normal(size=(count, dimensions)) * spread


def ties(rng, count, dimensions):
    """Many pairs lie at exactly the radius, or one rounding away from it."""
    step = rng.choice([0.1, 0.2, 0.5, 1.0])
    moved = rng.random((count, dimensions)) < 2 / dimensions
    return np.rint(rng.normal(0, 2 / step, (count, dimensions))) * step * moved


def repeats(rng, count, dimensions):
    places = blobs(rng, 40, dimensions)
    return places[np.minimum(rng.geometric(0.15, count), 39)]


def drift(rng, count, dimensions):
    steps = rng.normal(0.002, 0.1, (count, dimensions)) / np.sqrt(dimensions)
    steps[rng.random(count) < 0.002] *= 300
    return np.cumsum(steps, axis=0) + blobs(rng, count, dimensions) * 0.1


def huge(rng, count, dimensions):
    points = blobs(rng, count, dimensions)
    values = [65536.5, 2**28, 2**32 + 0.5, 1e18, 1e154, 1e300, 1.7e308, 5e-324]
    rows = np.flatnonzero(rng.random(count) < 0.1)
    signed = rng.choice(values, len(rows)) * rng.choice([-1, 1], len(rows))
    points[rows, rng.integers(dimensions, size=len(rows))] = signed
    return points


def far_away(rng, count, dimensions):
    """Straddles the largest cell index."""
    return blobs(rng, count, dimensions) + 2**28 / np.sqrt(dimensions) / rng.choice([1, 2])


def sparse(rng, count, dimensions):
    return (
        rng.uniform(0, 2 * (count / 20) ** (1 / dimensions), (count, dimensions)) / dimensions**0.3
    )


SHAPES = [blobs, ties, repeats, drift, huge, far_away, sparse]


def bursty_times(rng, count):
    """Whole seconds, about one apart, with bursts at one instant and long gaps."""
    rates = np.repeat(rng.choice([0, 0.2, 1, 3], count // 50 + 1), 50)[:count]
    gaps = rng.poisson(rates) + (rng.random(count) < 0.002) * 5000
    return np.cumsum(gaps).astype(float)


def cuts(rng, count, largest):
    """(start, end) of batches from empty to `largest` records."""
    start = 0
    while start < count:
        size = rng.choice([0, 1, 7, rng.integers(largest // 8 + 1), rng.integers(largest + 1)])
        yield start, min(count, start + int(size))
        start += int(size)
