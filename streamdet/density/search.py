"""Finds and repairs neighbour lists, for all the locations of a leaf in one walk of the tree."""

from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import LARGEST, Floats, Ints
from streamdet.core.hints import natural
from streamdet.core.jit import inline, kernel
from streamdet.core.lanes import (
    LANES,
    at_most,
    first_lane,
    keep,
    lane,
    lane_blocks,
    larger,
    largest,
    load,
    select,
    shifted,
    smaller,
    splat,
    store,
)
from streamdet.core.metric import squared_distances, squared_gaps_to_box
from streamdet.density.lists import (
    K_SQUARE,
    LENGTH,
    SIZE,
    UNLISTED,
    WEIGHT,
    Lists,
    drop_departed,
    fact,
    kth_place,
    offer,
    settle_size,
)
from streamdet.density.tree import AXIS, FRESH, LEAF, LEFT, LIVE, NODE, NODES, Tree, sized_tree


class Scratch(NamedTuple):
    """One thread's working memory."""

    ranked: Floats  # (32, 2, a multiple of 32) per lane: sorted squares, and their slots
    limits: Floats  # (32,) per lane: the square beyond which nothing is wanted
    at_zero: Floats  # (32,) per lane: records of other locations whose square rounds to 0
    points: Floats  # (32, d)
    stack: Ints


def new_scratch(tree: Tree, lists: Lists) -> Scratch:
    vectors = lists.slots.shape[1] // LANES + 1
    return Scratch(
        lane_blocks(LANES, 2 * vectors).reshape(LANES, 2, -1),
        np.empty(LANES),
        np.empty(LANES),
        np.empty((LANES, tree.blocks.shape[1] - 1)),
        np.empty(tree.sizes[NODES] + 1, np.int64),
    )


@inline
def next_leaf(
    tree: Tree, leaf: int, lanes: int, limits: Floats, open_nodes: Floats, stack: Ints, depth: int
) -> tuple[int, int, int]:
    """Go on with a walk of the nodes that are open and within the `limits` of a leaf's `lanes`.

    Returns the next leaf, the lanes that it matters to (none at the end), and the stack's depth.
    """
    own = tree.boxes[natural(tree.leaves[leaf, NODE])]
    while depth:
        depth = natural(depth - 1)
        node = natural(stack[depth])
        if not open_nodes[node]:
            continue
        near = lanes & at_most(
            squared_gaps_to_box(tree.blocks, leaf, tree.boxes[node]), load(limits, (0,))
        )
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


@kernel
def repair(
    tree: Tree,
    lists: Lists,
    leaves: Ints,
    occupied: Floats,
    has_fresh: Floats,
    scratch: Scratch,
    radii: Floats,
) -> None:
    """Bring these leaves' lists and k-distances up to date, and note each one's largest radius."""
    tree = sized_tree(tree)
    for leaf in leaves:
        leaf = natural(leaf)
        live = tree.leaves[leaf, LIVE]
        stale = tree.leaves[leaf, FRESH]
        old = left = live & ~stale
        while left:
            slot, left = natural(leaf * LANES + first_lane(left)), left & (left - 1)
            drop_departed(lists, slot)
        if old:
            stale |= _take_arrivals(tree, lists, leaf, old, has_fresh, scratch)
        while old:
            at, old = first_lane(old), old & (old - 1)
            slot = natural(leaf * LANES + at)
            if lists.counts[slot, SIZE] == UNLISTED or not settle_size(lists, slot):
                stale |= 1 << at
        if stale:
            _search(tree, lists, leaf, stale, occupied, scratch)
        radii[leaf] = largest(larger(keep(load(lists.radius, (leaf * LANES,)), live), splat(-1.0)))


@inline
def _take_arrivals(
    tree: Tree, lists: Lists, leaf: int, lanes: int, has_fresh: Floats, scratch: Scratch
) -> int:
    """Offer new locations to the lists that they fall within. Returns the lanes to search anew."""
    radius, point = lists.radius[leaf * LANES :], scratch.points[0][: tree.blocks.shape[1] - 1]
    scratch.stack[0], depth, stale = 0, 1, 0
    while True:
        other, near, depth = next_leaf(tree, leaf, lanes, radius, has_fresh, scratch.stack, depth)
        if not near:
            return stale
        fresh = tree.leaves[other, FRESH]
        while fresh:
            arrival, fresh = first_lane(fresh), fresh & (fresh - 1)
            copy_point(tree, other, arrival, point)
            squares = squared_distances(tree.blocks, leaf, point, np.inf)
            stale |= near & at_most(squares, splat(0.0))
            hits = near & at_most(squares, load(radius, (0,)))
            store(scratch.limits, (0,), squares)
            while hits:
                at, hits = first_lane(hits), hits & (hits - 1)
                offer(
                    lists, natural(leaf * LANES + at), other * LANES + arrival, scratch.limits[at]
                )


@inline
def _search(
    tree: Tree, lists: Lists, leaf: int, lanes: int, occupied: Floats, scratch: Scratch
) -> None:
    ranked, limits, dimensions = scratch.ranked, scratch.limits, tree.blocks.shape[1] - 1
    last = natural(lists.wanted - 1)
    left = lanes
    while left:
        at, left = natural(first_lane(left)), left & (left - 1)
        copy_point(tree, leaf, at, scratch.points[at][:dimensions])
        limits[at], scratch.at_zero[at] = LARGEST, 0
        for first in range(0, ranked.shape[2], LANES):
            store(ranked, (at, 0, first), splat(np.inf))
    # The leaf itself comes first, which gives limits that rule out most of the others.
    other, near = leaf, lanes
    scratch.stack[0], depth = 0, 1
    while near:
        live = tree.leaves[other, LIVE]
        while near:
            at, near = natural(first_lane(near)), near & (near - 1)
            squares = squared_distances(
                tree.blocks, other, scratch.points[at][:dimensions], limits[at]
            )
            hits = live & at_most(squares, splat(limits[at])) & ~((other == leaf) << at)
            if hits:
                while hits:
                    hit, hits = first_lane(hits), hits & (hits - 1)
                    if lane(squares, hit) > 0:
                        _rank(ranked, at, lane(squares, hit), other * LANES + hit)
                    else:
                        scratch.at_zero[at] += fact(lists, other * LANES + hit, WEIGHT)
                limits[at] = min(ranked[at, 0, last], LARGEST)
        while True:
            other, near, depth = next_leaf(
                tree, leaf, lanes, limits, occupied, scratch.stack, depth
            )
            if other != leaf or not near:
                break
    while lanes:
        at, lanes = natural(first_lane(lanes)), lanes & (lanes - 1)
        _keep_list(lists, natural(leaf * LANES + at), ranked[at], limits[at], scratch.at_zero[at])


@inline
def _rank(ranked: Floats, at: int, square: float, slot: int) -> None:
    """Insert into a sorted list, without a branch: a lane keeps its own or takes the one before."""
    new, before, slots_before = splat(square), splat(0.0), splat(0.0)
    for first in range(0, ranked.shape[2], LANES):
        squares, slots = load(ranked, (at, 0, first)), load(ranked, (at, 1, first))
        moved = shifted(before, squares)
        displaced = select(at_most(moved, new), splat(slot), shifted(slots_before, slots))
        store(ranked, (at, 0, first), smaller(squares, larger(moved, new)))
        store(ranked, (at, 1, first), select(at_most(squares, new), slots, displaced))
        before, slots_before = squares, slots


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
        settle_size(lists, slot)
