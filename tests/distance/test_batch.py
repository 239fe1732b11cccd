"""FindAllOutsM, FindAllOutsD and NL against brute force, and what they read and hold."""

import tracemalloc
from contextlib import closing

import numpy as np
import pytest
from oracles import naive_outliers
from oracles.naive_outliers import brute_force
from support import streams
from support.product import listed

from streamdet import distance_outliers, top_lof
from streamdet.core.errors import StreamdetError
from streamdet.density.window import lof_bytes
from streamdet.distance.batch.choice import find_outliers
from streamdet.distance.batch.find_all_outs import DoesNotFit, find_all_outs_d
from streamdet.distance.batch.nested_loop import nested_loop
from streamdet.features.table_scaling import order_statistics
from streamdet.storage.paged_table import ArrayTable, SpilledTable, page_rows_for

pytestmark = pytest.mark.kernels
ALGORITHMS = ["auto", "cell", "cell-disk", "nested-loop"]
PLENTY = 1 << 40


def spilled(points, page_rows):
    table = SpilledTable(points.shape[1], page_rows)
    for part in np.array_split(points, 3):
        table.append(part)
    table.seal()
    return closing(table)


@pytest.mark.parametrize("shape", streams.SHAPES)
@pytest.mark.parametrize("dimensions", [1, 2, 3, 4, 5, 9])
def test_all_equal_brute_force_over_pages_budgets_and_orders(shape, dimensions):
    rng = np.random.default_rng(dimensions)
    points = shape(rng, 900, dimensions)
    for order in (rng.permutation(900), np.argsort(points[:, 0])):
        needed, page_rows = int(rng.choice([1, 4, 30, 200, 450])), int(rng.choice([7, 64, 1000]))
        expected = brute_force(points[order], 1.0, needed)
        for algorithm, memory in [
            *((algorithm, PLENTY) for algorithm in ALGORITHMS),
            ("auto", 40_000 * dimensions + 100_000),
            ("nested-loop", 40_000 * dimensions + 60_000),
        ]:
            with spilled(points[order], page_rows) as table:
                found = find_outliers(table, 1.0, needed, algorithm, memory)
                assert listed(found.outliers) == expected, algorithm
                assert algorithm != "cell-disk" or table.reads.max() <= 3


@pytest.mark.parametrize("dimensions", [2, 6])
def test_threads_and_several_buffers_change_nothing(dimensions):
    points = streams.blobs(np.random.default_rng(1), 60_000, dimensions)
    results = [
        find_outliers(ArrayTable(points, 500), 0.5, 20, algorithm, memory).outliers
        for algorithm, memory in [("cell", PLENTY), ("nested-loop", 1 << 20), ("auto", 3 << 20)]
    ]
    assert listed(results[0]) == listed(results[1]) == listed(results[2])
    counts = dict(zip(*listed(results[0]), strict=True))
    for row in [*list(counts)[:100], *range(100)]:
        true = (naive_outliers.squared_distances(points, points[row]) <= 0.25).sum() - 1
        assert counts.get(row, 20) == min(true, 20)


@pytest.mark.parametrize("blocks", [1, 2, 3, 4, 7, 12])
def test_the_nested_loop_reads_the_papers_number_of_blocks_at_worst(blocks):
    table = ArrayTable(np.arange(blocks * 10.0)[:, None] * 5, 5)
    assert len(nested_loop(table, 1.0, 1, block_pages=2).rows) == table.rows
    assert table.reads.sum() == 2 * (blocks + (blocks - 2) * (blocks - 1))


def test_the_nested_loop_needs_two_passes_for_few_outliers():
    points = np.zeros((4000, 1))
    points[::100, 0] = np.arange(1, 41) * 10
    table = ArrayTable(points, 100)
    assert nested_loop(table, 1.0, 3, block_pages=1).rows.tolist() == list(range(0, 4000, 100))
    assert table.passes <= 2


def test_pages_are_read_by_their_class():
    crowd, far = np.full(8, 0.9), np.full(8, 50.0)
    pages = [[0.0, *crowd[1:]], crowd, far, [-0.2, 0.9, *far[2:]]]  # B, B, C, A
    table = ArrayTable(np.concatenate(pages)[:, None], 8)
    assert listed(find_all_outs_d(table, 1.0, 3, PLENTY)) == [[24], [1]]
    assert table.reads.tolist() == [2, 2, 1, 3]


def test_auto_goes_to_the_nested_loop_when_every_row_is_undecided():
    points = np.random.default_rng(0).uniform(0, 40, (30_000, 2))
    found = find_outliers(ArrayTable(points, 256), 1.0, 55, "auto", 3 << 20)
    assert found.algorithm == "nested-loop"
    assert "white and yellow" in found.why
    with pytest.raises(DoesNotFit) as refusal:
        find_all_outs_d(ArrayTable(points, 256), 1.0, 55, 3 << 20)
    within_advice = find_all_outs_d(ArrayTable(points, 256), 1.0, 55, refusal.value.needs)
    assert listed(within_advice) == listed(found.outliers)


def peak_bytes(work):
    """The least of several, since whatever else the process allocates is traced too."""
    work()
    peaks = []
    for _ in range(3):
        tracemalloc.start()
        try:
            work()
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    return min(peaks)


@pytest.mark.parametrize("shape", [streams.blobs, streams.repeats, streams.sparse])
@pytest.mark.parametrize(
    ("algorithm", "dimensions"), [("auto", 2), ("nested-loop", 3), ("auto", 12)]
)
def test_the_budget_holds(shape, algorithm, dimensions):
    points, memory = shape(np.random.default_rng(0), 150_000 // dimensions, dimensions), 2 << 20
    with spilled(points, page_rows_for(memory, dimensions)) as table:
        assert peak_bytes(lambda: find_outliers(table, 1.0, 3, algorithm, memory)) < memory


@pytest.mark.parametrize(("dimensions", "neighbors"), [(2, 5), (3, 60), (20, 10)])
def test_lof_takes_no_more_than_it_says(dimensions, neighbors):
    points = streams.blobs(np.random.default_rng(0), 10_000, dimensions)
    peak = peak_bytes(lambda: top_lof(points.copy(), 10, neighbors))
    assert peak < len(points) * lof_bytes(dimensions, neighbors)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
class TestArrays:
    def test_neighbours_that_the_printed_layers_miss(self, algorithm):
        assert not len(distance_outliers([[0.35, 0], [1.1, 0]], 1.0, 1, algorithm=algorithm))
        assert not len(distance_outliers([[0.6], [1.0]], 0.4, 1, algorithm=algorithm))

    @pytest.mark.parametrize("radius", [1e-170, 1e-120, 1e120, 1e170])
    def test_radii_whose_squares_vanish_or_overflow(self, algorithm, radius):
        points = streams.blobs(np.random.default_rng(0), 300, 2) * radius
        found = distance_outliers(points, radius, 5, algorithm=algorithm)
        assert found.tolist() == brute_force(points, radius, 5)[0]

    def test_no_rows_and_too_few(self, algorithm):
        assert distance_outliers([], 1.0, 3, algorithm=algorithm).tolist() == []
        assert distance_outliers([[1], [1]], 1.0, 3, algorithm=algorithm).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"fraction": 0.9999}, "0 neighbours"),
        ({}, "min_neighbors, fraction or both"),
        ({"min_neighbors": 1, "algorithm": "nested_loop"}, "did you mean 'nested-loop'"),
        ({"min_neighbors": 1, "radius": 0}, "radius"),
        ({"min_neighbors": 1, "points": [[np.nan]]}, "NaN"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        distance_outliers(**{"points": [[0], [1]], "radius": 1} | arguments)


def test_the_three_sigma_rule_is_a_distance_rule():
    from scipy.stats import norm

    values = norm.ppf((np.arange(200_000) + 0.5) / 200_000)
    flagged = np.zeros(len(values), bool)
    flagged[distance_outliers(values[:, None], 0.13, fraction=0.9988)] = True
    assert flagged[abs(values) > 3].all()
    assert not flagged[abs(values) < 2.99].any()


@pytest.mark.parametrize(("fraction", "least"), [(0.92, 8), (0.967, 8), (0.9892, 10)])
def test_a_poisson_tail_is_a_distance_rule(fraction, least):
    from scipy.stats import poisson

    values = poisson.ppf((np.arange(100_000) + 0.5) / 100_000, 3)
    found = distance_outliers(values[:, None], 1, fraction=fraction)
    assert found.tolist() == np.flatnonzero(values >= least).tolist()


def test_a_damaged_page_is_noticed():
    with spilled(np.zeros((100, 2)), 10) as table:
        table.file._file.seek(400)
        table.file._file.write(b"\x55")
        with pytest.raises(StreamdetError, match=r"temporary page in .* is damaged"):
            find_outliers(table, 1.0, 1, "cell-disk", PLENTY)


@pytest.mark.parametrize("shape", [streams.huge, streams.ties])
def test_order_statistics_equal_a_sort(shape):
    points, ranks = shape(np.random.default_rng(0), 500, 3), [0, 1, 124, 250, 499]
    found = order_statistics(lambda: np.array_split(points, 7), ranks, 3)
    assert found.tolist() == np.sort(points, axis=0)[ranks].tolist()
