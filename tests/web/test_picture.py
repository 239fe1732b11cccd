import numpy as np
import pytest
from support.product import MARCH, config_with, run_pipeline

from streamdet.web.picture import Measure, draw
from streamdet.web.window_view import WindowView


def test_data_far_from_zero_is_drawn_where_it_is():
    points = np.random.default_rng(0).normal(0, 50, (3000, 2)) + np.array([1.7e9, 0])
    picture = draw([points], [Measure("a"), Measure("b")], 15.0, 5, {"outlier": points[:1]})
    assert picture.totals["red"] > 10
    assert 20 < picture.marks["outlier"][0][0] < 80


@pytest.mark.parametrize("far", [1.0, 1e9, 1.7e308])
def test_a_picture_holds_everything_within_a_bounded_size(far):
    points = np.random.default_rng(0).uniform(0, 100, (100_000, 2))
    points[:2] = [[far, -far], [-far, far]]
    picture = draw(
        [points], [Measure("a", 50.0), Measure("b", 1e-3)], 1.0, 5, {"outlier": points[:2]}
    )
    assert all(0 <= place <= 100 for mark in picture.marks["outlier"] for place in mark)
    assert sum(picture.totals.values()) > 50_000
    assert sum(path.count("M") for path in picture.cells.values()) <= 4900
    assert "nan" not in repr(picture)
    assert all(len(ticks) >= 3 for ticks in picture.ticks)


def test_each_outlier_is_marked_with_its_own_id_though_old_records_become_outliers():
    rng = np.random.default_rng(0)
    amounts = np.abs(rng.standard_cauchy(12_000)).round(2) + 1
    records = [(MARCH + 9 * n, "c1", amount) for n, amount in enumerate(amounts)]
    config = config_with(distance={"delay": None}, window={"length": 9000, "warmup": 1000})
    cuts = [(start, start + 1000) for start in range(0, 12_000, 1000)]
    _, pipeline = run_pipeline(config, records, cuts, kinds=["window"])
    view = WindowView.of(pipeline.groups[""], [0])
    shown = view.outliers[:, 0] * view.measures[0].scale
    assert len(shown) > 20
    assert shown == pytest.approx(amounts[list(map(int, view.outlier_ids))])
