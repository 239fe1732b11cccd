"""What can be said of a whole micro-cluster: which changes reach it, and how high it can score."""

import numpy as np

from streamdet.core.arrays import Bools, Floats, Ints
from streamdet.core.hints import natural
from streamdet.core.jit import kernel
from streamdet.core.metric import squared_gap_between
from streamdet.density.scores import ratio
from streamdet.density.tree import LEAF, LEFT, NODE, Tree, sized_tree

_SLACK = 1 + 1e-9  # for the rounding in a score


@kernel
def mark_reached(tree: Tree, leaves: Ints, radii: Floats, stack: Ints, reached: Bools) -> None:
    """Mark the leaves whose lists can reach into these. `radii` are by node, and squared."""
    for leaf in leaves:
        box = tree.boxes[tree.leaves[leaf, NODE]]
        stack[0], depth, reached[leaf] = 0, 1, True
        while depth:
            depth -= 1
            node = stack[depth]
            if squared_gap_between(box, tree.boxes[node]) > radii[node]:
                continue
            if tree.links[node, LEAF] >= 0:
                reached[tree.links[node, LEAF]] = True
            else:
                stack[depth], stack[depth + 1] = tree.links[node, LEFT], tree.links[node, LEFT] + 1
                depth += 2


@kernel
def bound_leaves(
    tree: Tree, leaves: Ints, extremes: Floats, least: Floats, stack: Ints, bounds: Floats
) -> None:
    """A leaf's largest mean reach distance, over the least where its neighbours may be.

    The paper divides by a bound on the leaf's own reach distances, which prunes true outliers.
    `least` is each node's least mean reach distance.
    """
    tree = sized_tree(tree)
    for leaf in leaves:
        box = tree.boxes[natural(tree.leaves[leaf, NODE])]
        densest, k_square = extremes[0, leaf], extremes[2, leaf]
        stack[0], depth = 0, 1
        while depth:
            depth = natural(depth - 1)
            node = natural(stack[depth])
            if least[node] >= densest or squared_gap_between(box, tree.boxes[node]) > k_square:
                continue
            left = tree.links[node, LEFT]
            if left < 0:
                densest = least[node]
            else:
                denser_right = least[natural(left + 1)] < least[natural(left)]
                stack[depth], stack[depth + 1] = left + (not denser_right), left + denser_right
                depth += 2
        bounds[leaf] = ratio(extremes[1, leaf], densest) * _SLACK if k_square >= 0 else -np.inf


def sparsest_leaves(tree: Tree, leaves: Ints, records: Floats, count: int) -> Ints:
    """The paper's guess at where outliers are: the leaves with the least for their volume."""
    lower, upper = np.split(tree.boxes.take(tree.leaves[leaves, NODE], axis=0).T.copy(), 2)
    # In logarithms, since a volume overflows in many dimensions and a flat one is 0.
    volume = np.log(upper / 2 - lower / 2 + 1e-300).sum(axis=0)
    return leaves[np.argpartition(np.log(records) - volume, min(count, len(leaves)) - 1)[:count]]
