"""Scores new points against an index, which stays as it is."""

import numpy as np

from streamdet.core.arrays import Floats, Ints
from streamdet.core.hints import natural
from streamdet.core.jit import kernel
from streamdet.core.simd import first_lane
from streamdet.density.index import Index
from streamdet.density.lists import Lists, kth_place
from streamdet.density.locations import Locations
from streamdet.density.scores import Lookup, gather_within, mean_reach, outlier_factor
from streamdet.density.search import Scratch, Seekers, new_scratch, rank_nearest
from streamdet.density.tree import LEAVES, LIVE, NONE, Tree, build_tree, sized_tree


def score_outsiders(index: Index, points: Floats) -> Floats:
    """The LOF of each of (n, d) `points`, were it alone to come. The index keeps no spare room."""
    locations = Locations(points.shape[1], 0)
    entries = locations.slide(0, points)
    # In a tree of their own, since points that lie together share a walk.
    outsiders = build_tree(np.column_stack([locations.points(entries), entries]), spare=0)
    tree, lists, scores = index.tree, index.lists, np.empty(len(locations.counts))

    def score(leaves: Ints) -> None:
        scratch = new_scratch(tree, outsiders, lists)
        _score(tree, lists, outsiders, leaves, scratch, index.lookup(), scores)

    index.share(score, np.arange(outsiders.sizes[LEAVES]))
    return scores.take(locations.window)


@kernel
def _score(
    tree: Tree,
    lists: Lists,
    outsiders: Tree,
    leaves: Ints,
    scratch: Scratch,
    room: Lookup,
    scores: Floats,
) -> None:
    tree, outsiders = sized_tree(tree), sized_tree(outsiders)
    width = min(scratch.ranked.shape[2], len(room.slots))
    for leaf in leaves:
        left, none = outsiders.leaves[leaf, LIVE], min(leaf, NONE)  # not a literal, to compile once
        rank_nearest(tree, lists, Seekers(outsiders, leaf, left, none), room.occupied, scratch)
        while left:
            at, left = natural(first_lane(left)), left & (left - 1)
            ranked, limit, count = scratch.ranked[at], scratch.limits[at], 0
            while count < width and ranked[0, count] <= limit:
                room.squares[count], room.slots[count] = ranked[0, count], ranked[1, count]
                count += 1
            if lists.textbook and count:  # the k-th record may be at a nearer location
                limit = ranked[0, min(kth_place(lists, ranked[1], count, 0.0), count - 1)]
                while ranked[0, count - 1] > limit:
                    count -= 1
            if count == width:  # there may be more ties
                count = gather_within(tree, Seekers(outsiders, leaf, 1 << at, none), limit, room)
            score = np.inf  # if every distance overflows
            if count:
                own = mean_reach(lists, room.slots[:count], room.squares[:count], 0.0, 0.0)
                score = outlier_factor(lists, room.slots[:count], own, 0.0)
            scores[int(outsiders.blocks[leaf, outsiders.blocks.shape[1] - 1, at])] = score
