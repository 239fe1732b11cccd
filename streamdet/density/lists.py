"""Each location's nearest locations, and the k-distance that follows from them.

A list is sorted, and complete up to its squared `radius`. Where ties make the neighbourhood too
large for it, the location is *unlisted*, and its neighbours are looked up whenever they are needed.
"""

from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import Floats, Int32s
from streamdet.core.hints import natural, prefetch, shaped
from streamdet.core.jit import inline

WEIGHT, K_SQUARE, MEAN_REACH = range(3)
LENGTH, SIZE = range(2)
UNLISTED = -1


class Lists(NamedTuple):
    slots: Int32s  # (slots, width)
    squares: Floats  # (slots, width)
    counts: Int32s  # (slots, 2) a list's length; how much of it is the neighbourhood, or UNLISTED
    radius: Floats  # (slots,)
    facts: Floats  # (slots, 3) records there, squared k-distance, mean reach distance
    neighbors: int  # k
    wanted: int  # locations that a search finds; the spare ones make most expiries free
    textbook: bool


def empty_lists(slots: int, neighbors: int, wanted: int, width: int, textbook: bool) -> Lists:
    return Lists(
        np.empty((slots, width), np.int32),
        np.empty((slots, width)),
        np.zeros((slots, 2), np.int32),
        np.zeros(slots),
        np.zeros((slots, 3)),
        neighbors,
        wanted,
        textbook,
    )


@inline
def fact(lists: Lists, slot: int, which: int) -> float:
    value: float = shaped(lists.facts, (3,))[natural(slot), which]
    return value


@inline
def prefetch_list(lists: Lists, slot: int) -> None:
    """The lists are too large for the cache, so their loading is overlapped with other work."""
    for place in range(0, lists.slots.shape[1], 8):
        prefetch(lists.squares, slot, place)
        prefetch(lists.slots, slot, place)


@inline
def offer(lists: Lists, slot: int, other: int, square: float) -> None:
    """Put a location within the radius into a list. A full list gives up its farthest."""
    slots, squares = lists.slots[slot], lists.squares[slot]
    length = natural(lists.counts[slot, LENGTH])
    if length == len(slots):
        farthest = max(square, squares[length - 1])
        while length and squares[length - 1] == farthest:
            length -= 1
        lists.radius[slot], lists.counts[slot, LENGTH] = np.nextafter(farthest, 0), length
        if square == farthest:
            return
    lists.counts[slot, LENGTH] = length + 1
    while length and squares[natural(length - 1)] > square:
        slots[length], squares[length] = slots[natural(length - 1)], squares[natural(length - 1)]
        length = natural(length - 1)
    slots[length], squares[length] = other, square


@inline
def withdraw(lists: Lists, slot: int, other: int) -> None:
    """Take a location out of a list, if it is there."""
    slots = lists.slots[slot]
    squares = lists.squares[slot]
    length = natural(lists.counts[slot, LENGTH])
    found = length
    for place in range(length):
        found = place if slots[place] == other else found
    for place in range(natural(found + 1), length):
        slots[natural(place - 1)], squares[natural(place - 1)] = slots[place], squares[place]
    lists.counts[slot, LENGTH] -= found < length


@inline
def kth_place(lists: Lists, slots: Floats | Int32s, length: int, at_zero: float) -> int:
    """Where in a sorted list the k-th neighbour is: -1 at distance 0, and `length` if beyond it."""
    if not lists.textbook:
        return min(lists.neighbors - 1, length)
    place, records = -1, at_zero
    while records < lists.neighbors and place < length:
        place += 1
        records += fact(lists, int(slots[place]), WEIGHT) if place < length else 0
    return place


@inline
def update_size(lists: Lists, slot: int) -> bool:
    """Work out the k-distance and the neighbourhood from the list, if it reaches that far."""
    squares, length = lists.squares[slot], lists.counts[slot, LENGTH]
    place = kth_place(lists, lists.slots[slot], length, fact(lists, slot, WEIGHT) - 1)
    if place == length:
        return False
    k_square = squares[place] if place >= 0 else 0.0
    while place + 1 < length and squares[place + 1] == k_square:
        place += 1
    lists.facts[slot, K_SQUARE], lists.counts[slot, SIZE] = k_square, place + 1
    return True
