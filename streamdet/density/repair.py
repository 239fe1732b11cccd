"""Brings neighbour lists up to date with a slide, and searches anew only where they run short."""

import numpy as np

from streamdet.core.arrays import Floats, Ints
from streamdet.core.hints import natural
from streamdet.core.jit import inline, kernel
from streamdet.core.metric import squared_distances, squared_gap_between, squared_gaps_to_box
from streamdet.core.simd import (
    LANES,
    at_most,
    first_lane,
    keep,
    larger,
    largest,
    load,
    splat,
    store,
)
from streamdet.density.lists import (
    SIZE,
    UNLISTED,
    WEIGHT,
    Lists,
    fact,
    offer,
    prefetch_list,
    update_size,
    withdraw,
)
from streamdet.density.search import Scratch, copy_point, search_leaf
from streamdet.density.tree import FRESH, LEAF, LEFT, LIVE, NODE, Tree, sized_tree


@kernel
def repair(
    tree: Tree,
    lists: Lists,
    leaves: Ints,
    occupied: Floats,
    changes: Tree,
    scratch: Scratch,
    radii: Floats,
) -> None:
    """Bring these leaves' lists and k-distances up to date, and note each one's largest radius.

    `changes` holds the locations whose records changed, with their slots in place of entries. It is
    far quicker to walk than the whole tree.
    """
    tree, changes = sized_tree(tree), sized_tree(changes)
    for leaf in leaves:
        leaf = natural(leaf)
        live = tree.leaves[leaf, LIVE]
        stale = tree.leaves[leaf, FRESH]
        left = live
        while left:
            prefetch_list(lists, leaf * LANES + first_lane(left))
            left &= left - 1
        if live & ~stale:
            shaken, piled = _take_changes(tree, lists, leaf, live & ~stale, changes, scratch)
            stale |= piled
            while shaken:
                at, shaken = first_lane(shaken), shaken & (shaken - 1)
                slot = natural(leaf * LANES + at)
                if lists.counts[slot, SIZE] == UNLISTED or not update_size(lists, slot):
                    stale |= 1 << at
        if stale:
            search_leaf(tree, lists, leaf, stale, occupied, scratch)
        radii[leaf] = largest(larger(keep(load(lists.radius, (leaf * LANES,)), live), splat(-1.0)))


@inline
def _take_changes(
    tree: Tree, lists: Lists, leaf: int, lanes: int, changes: Tree, scratch: Scratch
) -> tuple[int, int]:
    """Enter arrivals and departures in the lists that they fall within.

    Returns the lanes that any change reached, and those that an arrival is at distance 0 from.
    """
    dimensions, box = tree.blocks.shape[1] - 1, tree.boxes[natural(tree.leaves[leaf, NODE])]
    radius = lists.radius[leaf * LANES :]
    point = scratch.points[0][:dimensions]
    stack = scratch.stack
    widest = largest(larger(keep(load(radius, (0,)), lanes), splat(0.0)))
    stack[0], depth, shaken, piled = 0, 1, 0, 0
    while depth:
        depth = natural(depth - 1)
        node = natural(stack[depth])
        if squared_gap_between(box, changes.boxes[node]) > widest:
            continue
        if changes.links[node, LEAF] < 0:
            stack[depth] = changes.links[node, LEFT]
            stack[depth + 1] = changes.links[node, LEFT] + 1
            depth += 2
            continue
        block = natural(changes.links[node, LEAF])
        near = at_most(squared_gaps_to_box(changes.blocks, block, box), splat(widest))
        near &= changes.leaves[block, LIVE]
        while near:
            source, near = natural(first_lane(near)), near & (near - 1)
            copy_point(changes, block, source, point)
            squares = squared_distances(tree.blocks, leaf, point, np.inf)
            hits = lanes & at_most(squares, load(radius, (0,)))
            if not hits:
                continue
            shaken |= hits
            other = natural(int(changes.blocks[block, dimensions, source]))
            if tree.leaves[other // LANES, FRESH] >> other % LANES & 1:
                piled |= lanes & at_most(squares, splat(0.0))
                store(scratch.squares, (0,), squares)
                while hits:
                    at, hits = natural(first_lane(hits)), hits & (hits - 1)
                    offer(lists, natural(leaf * LANES + at), other, scratch.squares[at])
            elif not fact(lists, other, WEIGHT):
                while hits:
                    at, hits = first_lane(hits), hits & (hits - 1)
                    withdraw(lists, natural(leaf * LANES + at), other)
    return shaken, piled
