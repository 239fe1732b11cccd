"""Finds neighbour lists, for all the locations of a leaf in one walk of the tree."""

from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import LARGEST, Floats, Ints
from streamdet.core.hints import natural
from streamdet.core.jit import inline
from streamdet.core.metric import squared_distances, squared_gaps_to_box
from streamdet.core.simd import (
    LANES,
    Lanes,
    at_most,
    first_lane,
    lane_blocks,
    larger,
    load,
    select,
    shifted,
    smaller,
    splat,
    store,
)
from streamdet.density.lists import (
    K_SQUARE,
    LENGTH,
    SIZE,
    UNLISTED,
    WEIGHT,
    Lists,
    fact,
    kth_place,
    update_size,
)
from streamdet.density.tree import AXIS, LEAF, LEFT, LIVE, NODE, NODES, NONE, Tree

Pair = tuple[Lanes, Lanes]  # squares, and their slots


class Seekers(NamedTuple):
    """Some locations of one leaf, whose neighbours are wanted."""

    home: Tree
    leaf: int
    lanes: int
    own_leaf: int  # `leaf` if they are in the tree that is searched, and else NONE


class Scratch(NamedTuple):
    """One thread's working memory."""

    ranked: Floats  # (32, 2, a multiple of 32) per lane: sorted squares, and their slots
    limits: Floats  # (32,) per lane: the square beyond which nothing is wanted
    at_zero: Floats  # (32,) per lane: records of other locations whose square rounds to 0
    squares: Floats  # (32,)
    points: Floats  # (32, d)
    stack: Ints


def new_scratch(tree: Tree, changes: Tree, lists: Lists) -> Scratch:
    vectors = lists.slots.shape[1] // LANES + 1
    limits, at_zero, squares = lane_blocks(1, 3)[0]
    return Scratch(
        lane_blocks(LANES, 2 * vectors).reshape(LANES, 2, -1),
        limits,
        at_zero,
        squares,
        np.empty((LANES, tree.blocks.shape[1] - 1)),
        np.empty(max(tree.sizes[NODES], changes.sizes[NODES]) + 1, np.int64),
    )


@inline
def next_leaf(
    tree: Tree, seekers: Seekers, limits: Floats, occupied: Floats, stack: Ints, depth: int
) -> tuple[int, int, int]:
    """Go on with a walk of the nodes that are occupied and within the `limits` of the seekers.

    Returns the next leaf, the lanes that it matters to (none at the end), and the stack's depth.
    """
    home, leaf, lanes, _ = seekers
    own = home.boxes[natural(home.leaves[leaf, NODE])]
    while depth:
        depth = natural(depth - 1)
        node = natural(stack[depth])
        if not occupied[node]:
            continue
        gaps = squared_gaps_to_box(home.blocks, leaf, tree.boxes[node])
        near = lanes & at_most(gaps, load(limits, (0,)))
        if not near:
            continue
        if tree.links[node, LEAF] >= 0:
            return natural(tree.links[node, LEAF]), near, depth
        right_first = own[natural(tree.links[node, AXIS])] > tree.cuts[node]
        stack[depth] = tree.links[node, LEFT] + (not right_first)
        stack[depth + 1] = tree.links[node, LEFT] + right_first
        depth += 2
    return 0, 0, 0


@inline
def copy_point(tree: Tree, leaf: int, at: int, point: Floats) -> None:
    for axis in range(len(point)):
        point[axis] = tree.blocks[leaf, axis, at]


@inline
def search_leaf(
    tree: Tree, lists: Lists, leaf: int, lanes: int, occupied: Floats, scratch: Scratch
) -> None:
    rank_nearest(tree, lists, Seekers(tree, leaf, lanes, leaf), occupied, scratch)
    while lanes:
        at, lanes = natural(first_lane(lanes)), lanes & (lanes - 1)
        slot = natural(leaf * LANES + at)
        _keep_list(lists, slot, scratch.ranked[at], scratch.limits[at], scratch.at_zero[at])


@inline
def rank_nearest(
    tree: Tree, lists: Lists, seekers: Seekers, occupied: Floats, scratch: Scratch
) -> None:
    """Fill in the scratch's `ranked`, `limits` and `at_zero`. An outsider ranks those at 0 too."""
    ranked, limits, dimensions = scratch.ranked, scratch.limits, tree.blocks.shape[1] - 1
    last = natural(lists.wanted - 1)
    home, leaf, left, own_leaf = seekers
    while left:
        at, left = natural(first_lane(left)), left & (left - 1)
        copy_point(home, leaf, at, scratch.points[at][:dimensions])
        limits[at], scratch.at_zero[at] = LARGEST, 0
        for first in range(0, ranked.shape[2], LANES):
            store(ranked, (at, 0, first), splat(np.inf))
    # The leaf itself comes first, which gives limits that rule out most of the others.
    other, near = own_leaf, seekers.lanes
    scratch.stack[0], depth = 0, 1
    if own_leaf == NONE:
        other, near, depth = next_leaf(tree, seekers, limits, occupied, scratch.stack, depth)
    while near:
        live = tree.leaves[other, LIVE]
        while near:
            at, near = natural(first_lane(near)), near & (near - 1)
            squares = squared_distances(
                tree.blocks, other, scratch.points[at][:dimensions], limits[at]
            )
            hits = live & at_most(squares, splat(limits[at])) & ~((other == own_leaf) << at)
            piled = hits & at_most(squares, splat(-1.0 if own_leaf == NONE else 0.0))
            if hits:
                store(scratch.squares, (0,), squares)
                _rank(ranked, at, scratch.squares, hits & ~piled, other * LANES)
                limits[at] = min(ranked[at, 0, last], LARGEST)
            while piled:
                hit, piled = first_lane(piled), piled & (piled - 1)
                scratch.at_zero[at] += fact(lists, other * LANES + hit, WEIGHT)
        while True:
            other, near, depth = next_leaf(tree, seekers, limits, occupied, scratch.stack, depth)
            if other != own_leaf or not near:
                break


@inline
def _rank(ranked: Floats, at: int, squares: Floats, hits: int, first_slot: int) -> None:
    """Insert a leaf's `hits` into a lane's sorted list, whose first vector stays in registers."""
    head = load(ranked, (at, 0, 0)), load(ranked, (at, 1, 0))
    while hits:
        hit, hits = natural(first_lane(hits)), hits & (hits - 1)
        new, before = (splat(squares[hit]), splat(first_slot + hit)), head
        head = _inserted((splat(0.0), splat(0.0)), head, new)
        for first in range(LANES, ranked.shape[2], LANES):
            part = load(ranked, (at, 0, first)), load(ranked, (at, 1, first))
            merged, before = _inserted(before, part, new), part
            store(ranked, (at, 0, first), merged[0])
            store(ranked, (at, 1, first), merged[1])
    store(ranked, (at, 0, 0), head[0])
    store(ranked, (at, 1, 0), head[1])


@inline
def _inserted(before: Pair, part: Pair, new: Pair) -> Pair:
    """Without a branch: each lane keeps its own, takes the new one, or takes the one before it."""
    moved = shifted(before[0], part[0])
    displaced = select(at_most(moved, new[0]), new[1], shifted(before[1], part[1]))
    return smaller(part[0], larger(moved, new[0])), select(
        at_most(part[0], new[0]), part[1], displaced
    )


@inline
def _keep_list(lists: Lists, slot: int, ranked: Floats, radius: float, at_zero: float) -> None:
    squares, slots, width = ranked[0], ranked[1], lists.slots.shape[1]
    length = 0
    while length <= width and squares[length] <= radius:
        length += 1
    place = kth_place(lists, slots, length, fact(lists, slot, WEIGHT) - 1 + at_zero)
    k_square = np.inf if place == length else squares[place] if place >= 0 else 0.0
    if length > width:
        while length and squares[length - 1] == radius:
            length -= 1
        radius = np.nextafter(radius, 0)
    for place in range(length):
        lists.slots[slot, place], lists.squares[slot, place] = slots[place], squares[place]
    lists.counts[slot, LENGTH], lists.radius[slot] = length, max(radius, k_square)
    if at_zero or k_square > radius:
        lists.facts[slot, K_SQUARE], lists.counts[slot, SIZE] = k_square, UNLISTED
    else:
        update_size(lists, slot)
