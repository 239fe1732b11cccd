"""Cuts space into cells that fit the data, and finds the cell of a point.

A region is cut along its widest column until all its records are each other's neighbours, or
too few are left to be worth telling apart. The cuts only affect speed, never a verdict.
"""

from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import Floats, Int32s, Ints
from streamdet.core.hints import natural, shaped
from streamdet.core.jit import inline, kernel
from streamdet.distance.records import HOMELESS

_CELL_RECORDS = 256  # a region with no more than this is not cut
_SAMPLE_STEP = 7  # one record in this many guides the cuts
_SNUG = 0.8  # of the squared radius; the rest is room for what the sample missed
_PROBES = 15  # values that estimate a region's quantiles
_ABREAST = 256  # points that descend together, so that their loads overlap


class Partition(NamedTuple):
    """A binary tree. A leaf is its own child, and cells are numbered from left to right."""

    cut: Floats  # (nodes,) values above it go to the right child
    links: Int32s  # (nodes, 4) the columns below
    walkers: Ints  # (2, n) room for the rows and nodes of points on their way down


_AXIS, _LEFT, _CELL = range(3)


def fit_partition(points: Floats, limit: float) -> tuple[Partition, int]:
    """Cells for the (n, d) `points` and the squared radius `limit`, and how many there are."""
    sample = points[::_SAMPLE_STEP].copy()
    # Bounds the memory in part-filled blocks when repeats force lopsided cuts.
    most_nodes = 2 * (len(points) // (_CELL_RECORDS // 4)) + 1
    tree = Partition(
        np.full(most_nodes, np.inf),
        np.zeros((most_nodes, 4), np.int32),
        np.empty((2, _ABREAST), np.int64),
    )
    stack = np.empty((most_nodes, 3), np.int64)
    return tree, _cut_regions(tree, sample, limit * _SNUG, stack, np.empty(_PROBES))


@kernel
def _cut_regions(tree: Partition, sample: Floats, snug: float, stack: Ints, probes: Floats) -> int:
    nodes, cells, depth = 1, 0, 0
    node, low, high = 0, 0, len(sample)
    while True:
        axis, cut = -1, 0.0
        if (high - low) * _SAMPLE_STEP > _CELL_RECORDS and nodes < len(tree.cut):
            axis, cut = _choose_cut(sample, low, high, snug, probes)
        if axis >= 0:
            middle = _separate(sample, low, high, axis, cut)
            tree.cut[node], tree.links[node, _AXIS], tree.links[node, _LEFT] = cut, axis, nodes
            stack[depth, 0], stack[depth, 1], stack[depth, 2] = nodes + 1, middle, high
            node, high = nodes, middle
            nodes += 2
            depth += 1
            continue
        tree.links[node, _LEFT], tree.links[node, _CELL] = node, cells
        cells += 1
        if depth == 0:
            return cells
        depth -= 1
        node, low, high = stack[depth, 0], stack[depth, 1], stack[depth, 2]


@inline
def _choose_cut(
    sample: Floats, low: int, high: int, snug: float, probes: Floats
) -> tuple[int, float]:
    """The column and value to cut rows [low, high) at; column -1 if they are close enough."""
    widest, bottom, top, diagonal = 0, 0.0, 0.0, 0.0
    for axis in range(sample.shape[1]):
        least, most = np.inf, -np.inf
        for row in range(low, high):
            least, most = min(least, sample[row, axis]), max(most, sample[row, axis])
        diagonal += (most - least) * (most - least)
        if most - least > top - bottom:
            widest, bottom, top = axis, least, most
    if diagonal <= snug:
        return -1, 0.0
    for probe in range(_PROBES):
        value = sample[low + (high - low) * probe // _PROBES, widest]
        place = probe
        while place > 0 and probes[place - 1] > value:
            probes[place] = probes[place - 1]
            place -= 1
        probes[place] = value
    # Halving the width keeps cells round; staying between the quartiles keeps the tree shallow.
    halfway = bottom / 2 + top / 2
    cut = min(max(halfway, probes[_PROBES // 4]), probes[_PROBES * 3 // 4])
    if bottom < cut < top:
        return widest, cut
    return widest, halfway if halfway < top else bottom


@inline
def _separate(sample: Floats, low: int, high: int, axis: int, cut: float) -> int:
    """Move the rows at or below the cut to the front, and return where the others begin."""
    middle = low
    for row in range(low, high):
        stays = sample[row, axis] <= cut
        for column in range(sample.shape[1]):
            sample[row, column], sample[middle, column] = (
                sample[middle, column],
                sample[row, column],
            )
        middle += stays
    return middle


@inline
def _step(tree: Partition, node: int, point: Floats) -> int:
    link = shaped(tree.links, (4,))[natural(node)]
    return natural(link[_LEFT] + (point[natural(link[_AXIS])] > tree.cut[natural(node)]))


@inline
def home_of(tree: Partition, point: Floats) -> int:
    node = 0
    while tree.links[node, _LEFT] != node:
        node = _step(tree, node, point)
    return int(tree.links[node, _CELL])


@kernel
def locate(tree: Partition, points: Floats, homes: Int32s, first: int, last: int) -> None:
    """Give a cell to each homeless row in [first, last)."""
    rows, nodes, links = tree.walkers[0], tree.walkers[1], shaped(tree.links, (4,))
    row = natural(first)
    while row < last:
        count = 0
        while row < last and count < _ABREAST:
            rows[natural(count)], nodes[natural(count)] = row, 0
            count += homes[natural(row)] == HOMELESS
            row += 1
        while count:
            walking = 0
            for walker in range(count):
                own = natural(rows[walker])
                node = _step(tree, nodes[walker], points[own])
                homes[own] = links[node, _CELL]
                rows[natural(walking)], nodes[natural(walking)] = own, node
                walking += links[node, _LEFT] != node
            count = walking
