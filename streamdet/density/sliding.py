"""Exact local outlier factors over a moving range of records. Input is taken as checked."""

import numpy as np

from streamdet.core.arrays import Floats, Ints
from streamdet.core.simd import LANES
from streamdet.density.bounds import sparsest_leaves
from streamdet.density.index import Index
from streamdet.density.lists import WEIGHT
from streamdet.density.locations import Locations
from streamdet.density.scores import look_up
from streamdet.density.tree import LIVE


class SlidingLof:
    def __init__(
        self,
        neighbors: int,
        textbook: bool,
        dimensions: int,
        first: int = 0,
        *,
        sliding: bool = True,
    ) -> None:
        self._settings = neighbors, textbook, sliding
        self.locations = Locations(dimensions, first)
        self.index: Index | None = None  # None while there are too few records for any score
        self.pruned = 0.0  # the share of the leaves that the last `top` did not score

    def slide(self, start: int, arrivals: Floats) -> None:
        """Append the (n, d) `arrivals`, and expire the records numbered below `start`."""
        locations, (neighbors, textbook, _) = self.locations, self._settings
        changed = locations.slide(start, arrivals)
        if (len(locations.window) if textbook else np.count_nonzero(locations.counts)) <= neighbors:
            self.index = None
        elif self.index is None or (len(changed) and not self.index.update(changed)):
            self.index = None  # its memory goes first
            self.index = Index(locations, *self._settings)
        locations.release(changed[locations.counts[changed] == 0])

    def scores(self) -> Floats:
        """Of each of the window's records."""
        return self.index.scores() if self.index else np.empty(0)

    def top(self, count: int, floor: float = -np.inf) -> tuple[Ints, Floats]:
        """DODMD's search: a threshold from the sparsest leaves, then leaves by falling bound."""
        if not (index := self.index):
            return np.empty(0, np.int64), np.empty(0)
        index.update_bounds()
        weights = index.lists.facts[:, WEIGHT]
        left = np.flatnonzero(index.tree.leaves[:, LIVE])
        total, records = len(left), np.bitwise_count(index.tree.leaves[left, LIVE]).astype(float)
        visiting = sparsest_leaves(index.tree, left, records, min(count, total // 16 + 1))
        left = np.delete(left, np.searchsorted(left, visiting))
        left = left[np.argsort(-index.bounds[left])]
        by_slot = np.empty(len(weights))
        best, threshold, step = np.empty(0, np.int64), floor, max(count, total // 32)
        while len(visiting):
            index.score(visiting, by_slot)
            slots = (visiting[:, None] * LANES + np.arange(LANES)).reshape(-1)
            slots = slots[weights[slots] > 0]
            best = np.concatenate([best, slots[by_slot[slots] >= threshold]])
            best = best[np.argsort(-by_slot[best])]
            if (nth := np.searchsorted(np.cumsum(weights[best]), count)) < len(best):
                threshold = by_slot[best[nth]]
                best = best[by_slot[best] >= threshold]
            visiting = left[:step][index.bounds[left[:step]] >= threshold]
            left, step = left[len(visiting) :], 2 * step
        self.pruned = len(left) / total
        rows = self._rows_at(best)
        scores = by_slot[index.slot_of[self.locations.window[rows]]]
        order = np.argsort(-scores, kind="stable")[:count]
        return self.locations.start + rows[order], scores[order]

    def neighbourhood(self, number: int) -> tuple[Ints, Floats]:
        """A record's neighbours by ascending number, and half of each one's offset from it."""
        assert self.index
        locations, room = self.locations, self.index.lookup()
        own = locations.window[[number - locations.start]]
        slot = int(self.index.slot_of[own[0]])
        count = look_up(self.index.tree, self.index.lists, slot, room)
        rows = self._rows_at(np.append(room.slots[:count], slot))
        rows = rows[rows != number - locations.start]
        # Halves, which cannot overflow.
        return locations.start + rows, locations.points(
            locations.window[rows]
        ) / 2 - locations.points(own) / 2

    def _rows_at(self, slots: Ints) -> Ints:
        assert self.index
        chosen = np.zeros(len(self.locations.counts), np.bool_)
        chosen[self.index.tree.blocks[slots // LANES, -1, slots % LANES].astype(np.int64)] = True
        return np.flatnonzero(chosen.take(self.locations.window))
