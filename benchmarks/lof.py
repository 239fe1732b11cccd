"""`top_lof` and `LofWindow` against pykdtree and scikit-learn, and what the bounds save."""

import statistics
import time
from pathlib import Path

import numpy as np
from pykdtree.kdtree import KDTree
from scipy.spatial import cKDTree
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor

from streamdet import LofWindow, lof_scores, top_lof


def mixture(count, dimensions):
    rng = np.random.default_rng(0)
    centres, widths = rng.uniform(0.15, 0.85, (10, dimensions)), rng.uniform(0.01, 0.05, 10)
    blob = rng.integers(10, size=count)
    points = centres[blob] + rng.normal(size=(count, dimensions)) * widths[blob, None]
    noise = rng.random(count) < 0.001
    points[noise] = rng.random((noise.sum(), dimensions))
    return points


def two_blobs(count, dimensions):
    """The synthetic data of the DODMD paper."""
    rng = np.random.default_rng(0)
    blobs = rng.normal(size=(count - 100, dimensions)) + rng.choice([-2, 2], (count - 100, 1))
    return rng.permutation(np.vstack([blobs, rng.uniform(-6, 6, (100, dimensions))]))


def by_pykdtree(points, k, top=30):
    order = cKDTree(points, balanced_tree=False, compact_nodes=False).indices
    distances, near = KDTree(points[order]).query(points[order], k + 1)
    distances, near = distances[:, 1:], near[:, 1:]
    reach = np.maximum(distances, distances[:, -1][near]).mean(axis=1)
    scores = reach * (1 / reach)[near].mean(axis=1)
    best = np.argpartition(-scores, top)[:top]
    return order[best[np.argsort(-scores[best])]]


def by_scikit_learn(points, k, top=30):
    """Brute force, which is its best algorithm wherever it beats pykdtree."""
    fitted = LocalOutlierFactor(k, algorithm="brute", n_jobs=-1).fit(points)
    return np.argsort(fitted.negative_outlier_factor_)[:top]


def timed(function, *arguments, runs=5):
    function(*arguments)
    seconds = []
    for _ in range(runs):
        began = time.perf_counter()
        result = function(*arguments)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds), result


def tables():
    print(
        "| Data | Best rival | Its seconds | `top_lof` | Speed-up | Target |\n" + "|---" * 6 + "|"
    )
    for shape, count, dimensions in [
        (mixture, 100_000, 3),
        (mixture, 1_000_000, 3),
        (mixture, 100_000, 5),
        (mixture, 100_000, 10),
        (two_blobs, 20_000, 10),
        (two_blobs, 20_000, 20),
    ]:
        points, rivals = shape(count, dimensions), {"pykdtree": by_pykdtree}
        rivals |= {"scikit-learn": by_scikit_learn} if count <= 20_000 else {}
        ours, (rows, _) = timed(top_lof, points, 30, 10)
        results = {name: timed(rival, points, 10, runs=3) for name, rival in rivals.items()}
        assert all(np.array_equal(rows, theirs) for _, theirs in results.values())
        best, name = min((seconds, name) for name, (seconds, _) in results.items())
        label = f"{shape.__name__} {count:,} x {dimensions}"
        print(
            f"| {label} | {name} | {best:.3f} | {ours:.3f} | {best / ours:.1f}x | 2x |", flush=True
        )


def windows(size=100_000, k=20):
    print("\n| Slide | Rebuild, ms | `LofWindow`, ms | Speed-up | Target |\n|---|---|---|---|---|")
    points = mixture(4 * size, 3)
    for slide, target in [(100, 1), (1000, 10), (5000, 3), (25_000, 1), (size, 1)]:
        window = LofWindow(k, 30, size)
        for part in (points[:size], points[size : size + slide]):
            window.extend(part)
            window.top()
        ends = range(size + 2 * slide, len(points) + 1, slide)[:150]
        began = time.perf_counter()
        for end in ends:
            window.extend(points[end - slide : end])
            numbers, _ = window.top()
        ours = (time.perf_counter() - began) / len(ends)
        theirs, rows = timed(by_pykdtree, points[end - size : end], k)
        assert np.array_equal(numbers, rows + end - size)
        figures = f"{theirs * 1e3:.0f} | {ours * 1e3:.1f} | {theirs / ours:.1f}x | {target}x"
        print(f"| {slide / size:.1%} | {figures} |", flush=True)


def pruning():
    print(
        "\n| n | d | k | top | Leaves pruned | `top_lof`, ms | Unpruned, ms |\n" + "|---" * 7 + "|"
    )
    usual = {"count": 10_000, "dimensions": 10, "k": 10, "top": 30}
    sweeps = {"count": [5000, 20_000], "dimensions": [2, 5, 20], "k": [5, 40], "top": [10, 100]}
    for change in [{}, *({name: value} for name in sweeps for value in sweeps[name])]:
        count, dimensions, k, top = (usual | change).values()
        points, window = two_blobs(count, dimensions), LofWindow(k, top, count)
        window.extend(points)
        window.top()
        pruned, (rows, _) = timed(top_lof, points, top, k, runs=9)
        whole, scores = timed(lof_scores, points, k, runs=9)
        assert np.array_equal(rows, np.argsort(-scores)[:top])
        figures = f"{window.pruned:.0%} | {pruned * 1e3:.1f} | {whole * 1e3:.1f}"
        print(f"| {count:,} | {dimensions} | {k} | {top} | {figures} |", flush=True)


def areas(data: Path):
    """The paper's four tables: each one's features, label column, and which labels are outliers."""
    print("\n| Table | ROC AUC | ELKI's |\n|---|---|---|")
    for name, features, label, is_outlier, published in [
        ("wdbc", slice(2, None), 1, lambda text: text == "M", 0.5217),
        ("glass", slice(1, -1), -1, lambda text: text == "6", 0.8038),
        ("ecoli", slice(1, -1), -1, lambda text: text in ("omL", "imL", "imS"), 0.8471),
        ("abalone", slice(1, -1), -1, lambda text: text in ("1", "5", "14", "29"), 0.5399),
    ]:
        lines = (data / "tables" / f"{name}.data").read_text().splitlines()
        rows = [line.replace(",", " ").split() for line in lines if line.strip()]
        points = np.array([row[features] for row in rows], float)
        scores = lof_scores((points - points.min(axis=0)) / np.ptp(points, axis=0), 10, "textbook")
        area = roc_auc_score([is_outlier(row[label]) for row in rows], scores)
        print(f"| {name} | {area:.4f} | {published} |")


def all_rows(data: Path, scratch: Path):
    tables()
    windows()
    pruning()
    areas(data)
