"""Keeps the tree, the lists, the densities and the bounds in step with a window's locations."""

from collections.abc import Callable

import numpy as np

from streamdet.core.arrays import Floats, Ints
from streamdet.core.cores import on_all_cores
from streamdet.core.simd import LANES
from streamdet.density.bounds import bound_leaves, mark_reached
from streamdet.density.lists import WEIGHT, empty_lists
from streamdet.density.locations import Locations
from streamdet.density.repair import repair
from streamdet.density.scores import Lookup, measure_reach, new_lookup, score_leaves
from streamdet.density.search import new_scratch
from streamdet.density.tree import (
    FRESH,
    LEAVES,
    LIVE,
    NODES,
    Tree,
    build_tree,
    fit_boxes,
    fold_up,
    insert,
)

_WORK_PER_THREAD = 8000  # leaves times list length


class Index:
    def __init__(self, locations: Locations, neighbors: int, textbook: bool, sliding: bool) -> None:
        """Only a `sliding` index keeps room for new leaves, and spare neighbours."""
        self._locations = locations
        entries = locations.occupied()
        self.tree = tree = build_tree(self._rows(entries), spare=0.5 * sliding)
        leaves, wanted = len(tree.leaves), neighbors + (neighbors // 4 + 1) * sliding
        repeats = len(entries) < len(locations.window)  # data with repeats has ties too
        width = wanted + (8 if repeats else 5 if sliding else 2)
        self.lists = empty_lists(leaves * LANES, neighbors, wanted, width, textbook)
        lanes = (tree.leaves[:, LIVE, None] >> np.arange(LANES)) & 1
        slots = np.flatnonzero(lanes)
        entries = tree.blocks[:, -1].reshape(-1)[slots].astype(np.int64)
        self.slot_of = np.full(len(locations.counts), -1)
        self.slot_of[entries] = slots
        self.lists.facts[slots, WEIGHT] = locations.counts[entries]
        self._radii = np.full(leaves, -1.0)
        self._extremes = np.zeros((3, leaves))
        self.bounds = np.zeros(leaves)
        self._unbounded = np.zeros(leaves, np.bool_)
        self._refresh(self.leaves, tree)

    @property
    def leaves(self) -> Ints:
        return np.arange(self.tree.sizes[LEAVES])

    def update(self, changed: Ints) -> bool:
        """Follow a change in these entries' counts, unless a new index would be cheaper."""
        tree, counts = self.tree, self._locations.counts
        if more := len(counts) - len(self.slot_of):
            self.slot_of = np.append(self.slot_of, np.full(more, -1))
        new, gone = changed[self.slot_of[changed] < 0], changed[counts[changed] == 0]
        slots, held = np.empty(len(new), np.int64), np.count_nonzero(counts)
        if len(new) + len(gone) > held // 2 or held < 6 * tree.sizes[LEAVES]:
            return False
        if not insert(tree, self._rows(new), slots):
            return False
        self.slot_of[new] = slots
        self.lists.facts[self.slot_of[changed], WEIGHT] = counts[changed]
        rows = np.column_stack([self._locations.points(changed), self.slot_of[changed]])
        touched = np.flatnonzero(np.bincount(self.slot_of[changed] // LANES))
        fit_boxes(tree, touched)
        # Before the departed leave their boxes, so that the lists which held them are found.
        reached = self._reached(touched)
        leaves, lanes = np.divmod(self.slot_of[gone], LANES)
        np.subtract.at(tree.leaves[:, LIVE], leaves, 1 << lanes)
        self.slot_of[gone] = -1
        self._refresh(reached, build_tree(rows, spare=0))
        return True

    def update_bounds(self) -> None:
        if len(leaves := np.flatnonzero(self._unbounded)):
            least = self._per_node(self._extremes[0], -1)
            self.share(
                lambda part: bound_leaves(
                    self.tree, part, self._extremes, least, self._stack(), self.bounds
                ),
                leaves,
            )
            self._unbounded[:] = False

    def score(self, leaves: Ints, scores: Floats) -> None:
        self.share(
            lambda part: score_leaves(self.tree, self.lists, part, self.lookup(), scores), leaves
        )

    def scores(self) -> Floats:
        """Of each of the window's records."""
        self.score(self.leaves, by_slot := np.empty(len(self.lists.radius)))
        return by_slot.take(self.slot_of.take(self._locations.window))

    def lookup(self) -> Lookup:
        return new_lookup(self.tree, self._occupied)

    def _refresh(self, leaves: Ints, changes: Tree) -> None:
        """New lists change k-distances, these the densities around, and those the bounds around."""
        tree, lists = self.tree, self.lists
        self._occupied = self._per_node(tree.leaves[:, LIVE].astype(np.float64))
        self.share(
            lambda part: repair(
                tree,
                lists,
                part,
                self._occupied,
                changes,
                new_scratch(tree, changes, lists),
                self._radii,
            ),
            leaves,
        )
        tree.leaves[:, FRESH] = 0
        leaves = self._reached(leaves)
        self.share(
            lambda part: measure_reach(tree, lists, part, self.lookup(), self._extremes), leaves
        )
        self._unbounded[self._reached(leaves)] = True

    def _reached(self, leaves: Ints) -> Ints:
        """These leaves, and those whose lists can reach into them."""
        if len(leaves) > self.tree.sizes[LEAVES] // 8:
            return self.leaves
        reached = np.zeros(len(self._radii), np.bool_)
        mark_reached(self.tree, leaves, self._per_node(self._radii), self._stack(), reached)
        return np.flatnonzero(reached)

    def _rows(self, entries: Ints) -> Floats:
        return np.column_stack([self._locations.points(entries), entries])

    def _per_node(self, per_leaf: Floats, sign: float = 1) -> Floats:
        per_node = np.empty(self.tree.sizes[NODES])
        fold_up(self.tree, per_leaf, float(sign), per_node)
        return per_node

    def _stack(self) -> Ints:
        return np.empty(self.tree.sizes[NODES] + 1, np.int64)

    def share(self, work: Callable[[Ints], None], leaves: Ints) -> None:
        effort = self.lists.wanted * max(1, self.tree.blocks.shape[1] // 2)
        on_all_cores(work, leaves, max(1, _WORK_PER_THREAD // effort))
