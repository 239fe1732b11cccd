"""Cuts space into cells that fit the data, and finds the cell of a point.

A region is cut along its widest column until all its records are each other's neighbours, or
too few are left to be worth telling apart. The cuts only affect speed, never a verdict.
"""

from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import Floats, Int32s, Ints
from streamdet.core.cutting import PROBES, choose_cut, separate
from streamdet.core.hints import natural, shaped
from streamdet.core.jit import inline, kernel
from streamdet.distance.records import HOMELESS

_CELL_RECORDS = 256  # a region with no more than this is not cut
_SAMPLE_STEP = 7  # one record in this many guides the cuts
_SNUG = 0.8  # of the squared radius; the rest is room for what the sample missed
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
    return tree, _cut_regions(tree, sample, limit * _SNUG, stack, np.empty(PROBES))


@kernel
def _cut_regions(tree: Partition, sample: Floats, snug: float, stack: Ints, probes: Floats) -> int:
    nodes, cells, depth = 1, 0, 0
    node, low, high = 0, 0, len(sample)
    while True:
        axis, cut = -1, 0.0
        if (high - low) * _SAMPLE_STEP > _CELL_RECORDS and nodes < len(tree.cut):
            axis, cut = choose_cut(sample, sample.shape[1], low, high, snug, probes)
        if axis >= 0:
            middle = separate(sample, low, high, axis, cut)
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
