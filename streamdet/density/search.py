"""Finds and repairs neighbour lists, for all the locations of a leaf in one walk of the tree."""

from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import LARGEST, Floats, Ints
from streamdet.core.hints import natural
from streamdet.core.jit import inline, kernel
from streamdet.core.lanes import (
    LANES,
    Lanes,
    at_most,
    first_lane,
    keep,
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
    fact,
    kth_place,
    offer,
    prefetch_list,
    settle_size,
    withdraw,
)
from streamdet.density.tree import (
    AXIS,
    CHANGED,
    FRESH,
    LEAF,
    LEFT,
    LIVE,
    NODE,
    NODES,
    Tree,
    sized_tree,
)

Pair = tuple[Lanes, Lanes]  # squares, and their slots


class Scratch(NamedTuple):
    """One thread's working memory."""

    ranked: Floats  # (32, 2, a multiple of 32) per lane: sorted squares, and their slots
    limits: Floats  # (32,) per lane: the square beyond which nothing is wanted
    at_zero: Floats  # (32,) per lane: records of other locations whose square rounds to 0
    squares: Floats  # (32,)
    points: Floats  # (32, d)
    stack: Ints


def new_scratch(tree: Tree, lists: Lists) -> Scratch:
    vectors = lists.slots.shape[1] // LANES + 1
    limits, at_zero, squares = lane_blocks(1, 3)[0]
    return Scratch(
        lane_blocks(LANES, 2 * vectors).reshape(LANES, 2, -1),
        limits,
        at_zero,
        squares,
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
        gaps = squared_gaps_to_box(tree.blocks, leaf, tree.boxes[node])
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


@kernel
def repair(
    tree: Tree,
    lists: Lists,
    leaves: Ints,
    occupied: Floats,
    has_changes: Floats,
    scratch: Scratch,
    radii: Floats,
) -> None:
    """Bring these leaves' lists and k-distances up to date, and note each one's largest radius."""
    tree = sized_tree(tree)
    for leaf in leaves:
        leaf = natural(leaf)
        live = tree.leaves[leaf, LIVE]
        stale = tree.leaves[leaf, FRESH]
        left = live
        while left:
            prefetch_list(lists, leaf * LANES + first_lane(left))
            left &= left - 1
        if live & ~stale:
            shaken, piled = _take_changes(tree, lists, leaf, live & ~stale, has_changes, scratch)
            stale |= piled
            while shaken:
                at, shaken = first_lane(shaken), shaken & (shaken - 1)
                slot = natural(leaf * LANES + at)
                if lists.counts[slot, SIZE] == UNLISTED or not settle_size(lists, slot):
                    stale |= 1 << at
        if stale:
            _search(tree, lists, leaf, stale, occupied, scratch)
        radii[leaf] = largest(larger(keep(load(lists.radius, (leaf * LANES,)), live), splat(-1.0)))


@inline
def _take_changes(
    tree: Tree, lists: Lists, leaf: int, lanes: int, has_changes: Floats, scratch: Scratch
) -> tuple[int, int]:
    """Enter arrivals and departures in the lists that they fall within.

    Returns the lanes that any change reached, and those that an arrival is at distance 0 from.
    """
    radius, point = lists.radius[leaf * LANES :], scratch.points[0][: tree.blocks.shape[1] - 1]
    scratch.stack[0], depth, shaken, piled = 0, 1, 0, 0
    while True:
        other, near, depth = next_leaf(tree, leaf, lanes, radius, has_changes, scratch.stack, depth)
        if not near:
            return shaken, piled
        changed = tree.leaves[other, CHANGED]
        while changed:
            source, changed = first_lane(changed), changed & (changed - 1)
            copy_point(tree, other, source, point)
            squares = squared_distances(tree.blocks, leaf, point, np.inf)
            hits = near & at_most(squares, load(radius, (0,)))
            shaken |= hits
            if tree.leaves[other, FRESH] >> source & 1:
                piled |= near & at_most(squares, splat(0.0))
                store(scratch.squares, (0,), squares)
                while hits:
                    at, hits = natural(first_lane(hits)), hits & (hits - 1)
                    offer(
                        lists,
                        natural(leaf * LANES + at),
                        other * LANES + source,
                        scratch.squares[at],
                    )
            elif not tree.leaves[other, LIVE] >> source & 1:
                while hits:
                    at, hits = first_lane(hits), hits & (hits - 1)
                    withdraw(lists, natural(leaf * LANES + at), other * LANES + source)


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
            piled = hits & at_most(squares, splat(0.0))
            if hits:
                store(scratch.squares, (0,), squares)
                _rank(ranked, at, scratch.squares, hits & ~piled, other * LANES)
                limits[at] = min(ranked[at, 0, last], LARGEST)
            while piled:
                hit, piled = first_lane(piled), piled & (piled - 1)
                scratch.at_zero[at] += fact(lists, other * LANES + hit, WEIGHT)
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
        settle_size(lists, slot)
