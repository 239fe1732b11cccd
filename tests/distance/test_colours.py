import numpy as np
import pytest
from oracles import naive_outliers
from support import streams

from streamdet.distance.colours import COLOURS
from streamdet.distance.layers import layers_for
from streamdet.distance.sliding_colours import ColouredGrid

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("dimensions", [1, 2, 3, 4])
@pytest.mark.parametrize("shape", streams.SHAPES)
def test_colours_equal_a_recount_after_every_slide(shape, dimensions):
    rng = np.random.default_rng([dimensions, streams.SHAPES.index(shape)])
    points, grid = shape(rng, 1500, dimensions), ColouredGrid(1.0, dimensions)
    start, least = 0, 5
    for _, end in streams.cuts(rng, len(points), 300):
        start = max(start, end - rng.choice([20, 250, 250, 250]))
        least = int(rng.choice([least, least, least, rng.integers(1, 12)]))
        window = points[start:end]
        grid.update(start, window, least)
        expected = naive_outliers.colours(window, 1.0, least)
        found = {
            tuple(index): (count, COLOURS[colour])
            for index, count, colour in zip(*(part.tolist() for part in grid.cells()), strict=True)
        }
        assert found == expected
        assert len(grid) == len(expected)
        listed = [colour for _, colour in expected.values()]
        assert grid.totals() == {colour: listed.count(colour) for colour in COLOURS}


@pytest.mark.parametrize("dimensions", [1, 2, 3, 4])
@pytest.mark.parametrize("shape", streams.SHAPES)
def test_colours_never_contradict_distances(shape, dimensions):
    points = shape(np.random.default_rng(dimensions), 600, dimensions)
    grid = ColouredGrid(1.0, dimensions)
    grid.update(0, points, 6)
    indices, _, colours = grid.cells()
    colour_of = dict(zip(map(tuple, indices.tolist()), colours, strict=True))
    outliers = set(naive_outliers.outliers(points, list(range(600)), 1.0, 6))
    with np.errstate(over="ignore"):
        cells = np.clip(np.floor(points / grid.side), -(2**28), 2**28).tolist()
    for number, cell in enumerate(cells):
        allowed = ("yellow", "white") if number in outliers else ("red", "pink", "white")
        assert COLOURS[colour_of[tuple(cell)]] in allowed


def test_pink_fades_when_the_red_cell_beside_it_expires():
    points, grid = np.array([[0.1]] * 3 + [[0.6]]), ColouredGrid(1.0, 1)
    grid.update(0, points, 2)
    assert grid.totals() == {"red": 1, "pink": 1, "yellow": 0, "white": 0}
    grid.update(3, points[3:], 2)
    assert grid.totals() == {"red": 0, "pink": 0, "yellow": 1, "white": 0}


def test_layer_sizes():
    sizes = [(layers.in_l1, len(layers.offsets)) for layers in map(layers_for, range(1, 5))]
    assert sizes == [(3, 7), (9, 49), (33, 493), (137, 4817)]
