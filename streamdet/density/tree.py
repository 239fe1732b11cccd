"""The ZH-tree: distinct locations in Z-order, in a hierarchy whose leaves are micro-clusters.

A fixed-width Z-address runs out of bits with many dimensions or one far outlier, so each node
works out its own next bit: which side of a cut through its box a point lies on. A leaf holds up
to 32 locations as one block, and location `slot` is lane `slot % 32` of leaf `slot // 32`.
"""

from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import Floats, Ints
from streamdet.core.cores import on_all_cores
from streamdet.core.cutting import PROBES, choose_cut, separate
from streamdet.core.hints import natural, shaped, unrolled_axes
from streamdet.core.jit import inline, kernel
from streamdet.core.simd import (
    LANES,
    first_lane,
    keep,
    lane_blocks,
    larger,
    largest,
    load,
    smaller,
    smallest,
    splat,
)

LEFT, AXIS, LEAF = range(3)  # a node's links; the right child is the left plus one
NODE, LIVE, FRESH = range(3)  # a leaf's node, and its lanes that are in use and that are new
NODES, LEAVES = range(2)
NONE = -1
_FULL = 2**LANES - 1
_DEEPEST_INSERT = 200
_TOP_PARTS = 8


class Tree(NamedTuple):
    blocks: Floats  # (leaves, d + 1, 32); the last row is each location's entry
    leaves: Ints  # (leaves, 3)
    links: Ints  # (nodes, 3); children come after their parent
    cuts: Floats  # (nodes,) values above go right
    boxes: Floats  # (nodes, 2d)
    sizes: Ints  # nodes and leaves in use
    axes: tuple[int, ...]  # its length is the dimension, or 0 for many


@inline
def sized_tree(tree: Tree) -> Tree:
    """The same tree. With few dimensions, the caller is compiled for just that many."""
    dimensions = len(tree.axes) or natural(tree.blocks.shape[1] - 1)
    return Tree(
        shaped(tree.blocks, (dimensions + 1, LANES)),
        shaped(tree.leaves, (3,)),
        shaped(tree.links, (3,)),
        tree.cuts,
        shaped(tree.boxes, (2 * dimensions,)),
        tree.sizes,
        tree.axes,
    )


def build_tree(rows: Floats, spare: float) -> Tree:
    """`rows` are (n, d + 1): distinct locations and their entries. They are put into Z-order."""
    count, dimensions = len(rows), rows.shape[1] - 1
    axes = unrolled_axes(dimensions)
    # A cut is filed under the row where its right side begins: its axis, value, and row range.
    splits = np.empty((count + 1, 4))
    splits[:, 0] = NONE
    _sort(
        rows,
        axes,
        splits,
        0,
        count,
        max(count // _TOP_PARTS, 4096),
        np.empty((count + 1, 2), np.int64),
        np.empty(PROBES),
    )
    bounds = np.array([0, *np.flatnonzero(splits[:, 0] != NONE), count])

    def sort_parts(parts: Ints) -> None:
        for low, high in zip(bounds[parts].tolist(), bounds[parts + 1].tolist(), strict=True):
            _sort(
                rows,
                axes,
                splits,
                low,
                high,
                LANES,
                np.empty((high - low + 1, 2), np.int64),
                np.empty(PROBES),
            )

    on_all_cores(sort_parts, np.arange(len(bounds) - 1), 2)
    middles = np.flatnonzero(splits[:, 0] != NONE)
    # In this order, each cut is followed by those of its left side and then those of its right.
    middles = middles[np.lexsort((-splits[middles, 3], splits[middles, 2]))]
    leaves = len(middles) + 1 + int(spare * (len(middles) + 32))
    tree = Tree(
        lane_blocks(leaves, dimensions + 1),
        np.zeros((leaves, 3), np.int64),
        np.full((2 * leaves, 3), NONE),
        np.zeros(2 * leaves),
        np.empty((2 * leaves, 2 * dimensions)),
        np.array([1, 0]),
        axes,
    )
    tree.blocks[:] = 0
    _link(tree, rows, splits, middles, np.empty((leaves + 1, 3), np.int64))
    fit_boxes(tree, np.arange(tree.sizes[LEAVES]))
    return tree


@kernel
def _sort(
    rows: Floats,
    axes: tuple[int, ...],
    splits: Floats,
    low: int,
    high: int,
    most: int,
    stack: Ints,
    probes: Floats,
) -> None:
    """Cut rows [low, high) until no part has more than `most`."""
    dimensions = len(axes) or natural(rows.shape[1] - 1)
    rows, depth = shaped(rows, (dimensions + 1,)), 0
    while True:
        if high - low > most:
            axis, cut = choose_cut(rows, dimensions, low, high, -1.0, probes)
            middle = separate(rows, low, high, axis, cut)
            splits[middle, 0], splits[middle, 1] = axis, cut
            splits[middle, 2], splits[middle, 3] = low, high
            stack[depth, 0], stack[depth, 1] = middle, high
            high, depth = middle, depth + 1
        elif depth:
            depth -= 1
            low, high = stack[depth, 0], stack[depth, 1]
        else:
            return


@kernel
def _link(tree: Tree, rows: Floats, splits: Floats, middles: Ints, stack: Ints) -> None:
    node, low, high, depth, used = 0, 0, len(rows), 0, 0
    while True:
        if high - low > LANES:
            middle, used = middles[used], used + 1
            left = _branch(tree, node, int(splits[middle, 0]), splits[middle, 1])
            stack[depth, 0], stack[depth, 1], stack[depth, 2] = left + 1, middle, high
            node, high, depth = left, middle, depth + 1
            continue
        leaf = _new_leaf(tree, node)
        tree.leaves[leaf, LIVE] = tree.leaves[leaf, FRESH] = (1 << high - low) - 1
        for column in range(rows.shape[1]):
            for lane in range(high - low):
                tree.blocks[leaf, column, lane] = rows[natural(low + lane), column]
        if not depth:
            return
        depth -= 1
        node, low, high = stack[depth, 0], stack[depth, 1], stack[depth, 2]


@inline
def _branch(tree: Tree, node: int, axis: int, cut: float) -> int:
    left: int = tree.sizes[NODES]
    tree.sizes[NODES] += 2
    tree.links[node, LEFT], tree.links[node, AXIS], tree.links[node, LEAF] = left, axis, NONE
    tree.cuts[node] = cut
    return left


@inline
def _new_leaf(tree: Tree, node: int) -> int:
    leaf: int = tree.sizes[LEAVES]
    tree.sizes[LEAVES] += 1
    tree.links[node, LEAF], tree.leaves[leaf, NODE] = leaf, node
    return leaf


@kernel
def insert(tree: Tree, rows: Floats, slots: Ints) -> bool:
    """Give each of the (n, d + 1) rows a slot, unless the tree has outgrown its shape."""
    links = tree.links
    for row in range(len(rows)):
        node = depth = 0
        while links[node, LEAF] == NONE:
            node = links[node, LEFT] + (rows[row, links[node, AXIS]] > tree.cuts[node])
            depth += 1
        leaf = links[node, LEAF]
        if tree.leaves[leaf, LIVE] == _FULL:
            if tree.sizes[LEAVES] == len(tree.leaves) or depth > _DEEPEST_INSERT:
                return False
            # Neighbour lists name slots, so the full leaf stays as it is and gets a sibling.
            left = _branch(tree, node, 0, np.inf)
            links[left + 1, LEAF], tree.leaves[leaf, NODE] = leaf, left + 1
            for face in range(tree.boxes.shape[1]):
                tree.boxes[left + 1, face] = tree.boxes[node, face]
            leaf = _new_leaf(tree, left)
        lane = first_lane(~tree.leaves[leaf, LIVE])
        tree.leaves[leaf, LIVE] |= 1 << lane
        tree.leaves[leaf, FRESH] |= 1 << lane
        for column in range(rows.shape[1]):
            tree.blocks[leaf, column, lane] = rows[row, column]
        slots[row] = leaf * LANES + lane
    return True


@kernel
def fit_boxes(tree: Tree, leaves: Ints) -> None:
    """Fit the boxes of these leaves to their locations, and those above them to match."""
    boxes, dimensions = tree.boxes, tree.boxes.shape[1] // 2
    for leaf in leaves:
        node = tree.leaves[leaf, NODE]
        for axis in range(dimensions):
            values = keep(load(tree.blocks, (leaf, axis, 0)), tree.leaves[leaf, LIVE])
            boxes[node, axis] = smallest(smaller(values, splat(np.inf)))
            boxes[node, dimensions + axis] = largest(larger(values, splat(-np.inf)))
    for node in range(tree.sizes[NODES] - 1, -1, -1):
        left = tree.links[node, LEFT]
        for axis in range(dimensions if left >= 0 else 0):
            upper = dimensions + axis
            boxes[node, axis] = min(boxes[left, axis], boxes[left + 1, axis])
            boxes[node, upper] = max(boxes[left, upper], boxes[left + 1, upper])


@kernel
def fold_up(tree: Tree, per_leaf: Floats, sign: float, per_node: Floats) -> None:
    """Each node's largest leaf value, or with `sign` -1 its smallest."""
    for node in range(tree.sizes[NODES] - 1, -1, -1):
        left = tree.links[node, LEFT]
        if left < 0:
            per_node[node] = per_leaf[tree.links[node, LEAF]]
        else:
            per_node[node] = sign * max(sign * per_node[left], sign * per_node[left + 1])
