"""Mean reach distances and local outlier factors, from the neighbour lists.

With m the mean reach distance, which is one over the density, LOF(p) is the mean of m(p) / m(o)
over p's neighbours o.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import Floats, Int32s, Ints
from streamdet.core.hints import natural
from streamdet.core.jit import inline, kernel
from streamdet.core.metric import squared_distances
from streamdet.core.simd import LANES, at_most, first_lane, lane, splat
from streamdet.density.lists import (
    K_SQUARE,
    MEAN_REACH,
    SIZE,
    UNLISTED,
    WEIGHT,
    Lists,
    fact,
    prefetch_list,
)
from streamdet.density.search import Seekers, copy_point, next_leaf
from streamdet.density.tree import LIVE, NODES, Tree, sized_tree


class Lookup(NamedTuple):
    """One thread's room for the neighbours of an unlisted location."""

    slots: Int32s
    squares: Floats
    limits: Floats
    point: Floats
    stack: Ints
    occupied: Floats


def new_lookup(tree: Tree, occupied: Floats) -> Lookup:
    slots, point = len(tree.leaves) * LANES, np.empty(tree.blocks.shape[1] - 1)
    stack = np.empty(tree.sizes[NODES] + 1, np.int64)
    return Lookup(
        np.empty(slots, np.int32), np.empty(slots), np.zeros(LANES), point, stack, occupied
    )


@kernel
def look_up(tree: Tree, lists: Lists, slot: int, room: Lookup) -> int:
    """Put the other locations within a location's k-distance into `room`; return how many."""
    seeker = Seekers(tree, slot // LANES, 1 << slot % LANES, slot // LANES)
    return gather_within(tree, seeker, fact(lists, slot, K_SQUARE), room)


@inline
def gather_within(tree: Tree, seeker: Seekers, limit: float, room: Lookup) -> int:
    """Put the locations within a squared distance of one seeker into `room`; return how many."""
    at, point, depth, count = first_lane(seeker.lanes), room.point, 1, 0
    copy_point(seeker.home, seeker.leaf, at, point)
    room.limits[at], room.stack[0] = limit, 0
    while True:
        other, near, depth = next_leaf(tree, seeker, room.limits, room.occupied, room.stack, depth)
        if not near:
            return count
        squares = squared_distances(tree.blocks, other, point, limit)
        hits = tree.leaves[other, LIVE] & at_most(squares, splat(limit))
        hits &= ~((other == seeker.own_leaf) << at)
        while hits:
            hit, hits = first_lane(hits), hits & (hits - 1)
            room.slots[count], room.squares[count] = other * LANES + hit, lane(squares, hit)
            count += 1


@inline
def _neighbourhood(tree: Tree, lists: Lists, slot: int, room: Lookup) -> tuple[Int32s, Floats]:
    size = lists.counts[slot, SIZE]
    if size == UNLISTED:
        size = look_up(tree, lists, slot, room)
        return room.slots[:size], room.squares[:size]
    return lists.slots[slot][: natural(size)], lists.squares[slot][: natural(size)]


@inline
def _add(total: float, error: float, term: float) -> tuple[float, float]:
    """A sum that keeps its rounding errors, so that the order of tied neighbours does not show."""
    rounded = total + term
    part = rounded - total
    return rounded, error + ((total - (rounded - part)) + (term - part))


@inline
def _mean(total: float, error: float, count: float) -> float:
    return (total + error) / count if total < np.inf else np.inf


@inline
def ratio(own: float, other: float) -> float:
    """Of two mean reach distances. Equally dense is 1, even where that is infinitely dense."""
    return 1.0 if own == other else own / other


@inline
def mean_reach(
    lists: Lists, slots: Int32s, squares: Floats, copies: float, k_square: float
) -> float:
    """Of a record with these neighbouring locations, and so many `copies` at its own."""
    total, error, count = copies * math.sqrt(k_square) if copies else 0.0, 0.0, copies
    for place in range(len(slots)):
        weight = fact(lists, slots[place], WEIGHT)
        reach = math.sqrt(max(squares[place], fact(lists, slots[place], K_SQUARE)))
        total, error = _add(total, error, weight * reach)
        count += weight
    return _mean(total, error, count)


@inline
def outlier_factor(lists: Lists, slots: Int32s, own: float, copies: float) -> float:
    """Of a record whose mean reach distance is `own`."""
    total, error, count = copies, 0.0, copies
    for other in slots:
        weight = fact(lists, other, WEIGHT)
        total, error = _add(total, error, weight * ratio(own, fact(lists, other, MEAN_REACH)))
        count += weight
    return _mean(total, error, count)


@kernel
def measure_reach(tree: Tree, lists: Lists, leaves: Ints, room: Lookup, extremes: Floats) -> None:
    """Mean reach distances. Per leaf, `extremes` gets the least and most, and the most k-square."""
    tree = sized_tree(tree)
    for leaf in leaves:
        left, least, most, widest = tree.leaves[leaf, LIVE], np.inf, 0.0, -1.0
        while left:
            slot, left = natural(leaf * LANES + first_lane(left)), left & (left - 1)
            prefetch_list(lists, min(slot + LANES, len(lists.slots) - 1))
            slots, squares = _neighbourhood(tree, lists, slot, room)
            copies, k_square = fact(lists, slot, WEIGHT) - 1, fact(lists, slot, K_SQUARE)
            mean = mean_reach(lists, slots, squares, copies, k_square)
            lists.facts[slot, MEAN_REACH] = mean
            least = min(least, mean)
            most = max(most, mean)
            widest = max(widest, k_square)
        extremes[0, leaf], extremes[1, leaf], extremes[2, leaf] = least, most, widest


@kernel
def score_leaves(tree: Tree, lists: Lists, leaves: Ints, room: Lookup, scores: Floats) -> None:
    """Set the `scores`, which are by slot, of these leaves' locations."""
    tree = sized_tree(tree)
    for leaf in leaves:
        left = tree.leaves[leaf, LIVE]
        while left:
            slot, left = natural(leaf * LANES + first_lane(left)), left & (left - 1)
            slots, _ = _neighbourhood(tree, lists, slot, room)
            own, copies = fact(lists, slot, MEAN_REACH), fact(lists, slot, WEIGHT) - 1
            scores[slot] = outlier_factor(lists, slots, own, copies)
