"""Remembers the last so many ids, to tell when one comes again."""

import numpy as np

from streamdet.core.arrays import Bools, Ints
from streamdet.core.jit import kernel
from streamdet.core.table import HELD, Table, claim, empty_table, find, release, with_room


class Repeats:
    def __init__(self, most: int) -> None:
        self._most, self._table, self._taken = most, empty_table(2), 0

    def find(self, keys: Ints) -> Bools:
        """Which keys are repeats; the others are remembered. A blank is never one."""
        held = int(self._table.counters[HELD])
        self._table = with_room(self._table, min(len(keys), self._most - held))
        repeated = np.empty(len(keys), np.bool_)
        self._taken = _find(self._table, self._most, self._taken, keys, repeated)
        return repeated


@kernel
def _find(table: Table, most: int, taken: int, keys: Ints, repeated: Bools) -> int:
    for row, key in enumerate(keys):
        repeated[row] = find(table, key) >= 0
        if not repeated[row] and key[0] | key[1]:
            if taken >= most:
                release(table, taken % most)  # each key takes the entry of the one it replaces
            claim(table, key)
            taken += 1
    return taken
