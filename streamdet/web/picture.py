"""A window or a table as a picture: its cells in their colours, on two of its features.

Places are percentages of the width and height. The axes are linear near the middle of the data and
logarithmic beyond, so that one huge outlier does not squeeze all else into a corner.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamdet.core.arrays import Floats
from streamdet.distance.cell_grid import CellGrid, GridFull
from streamdet.distance.colours import COLOURS
from streamdet.distance.lattice import MAX_INDEX
from streamdet.web.ticks import Tick, round_ticks

_MAX_CELLS = 4000
_COARSE_BINS = 70
_MAX_MARKS = 1000
_ROOM_FOR_CELLS = 64 << 20
_LINEAR_RADII = 2  # how far from the middle an axis stays about linear
_MARGIN = 3
_FARTHEST = 1e150


class Measure(NamedTuple):
    """A feature. A point's coordinate, times `scale` and plus `origin`, is its value."""

    name: str
    scale: float = 1.0
    origin: float = 0.0


class Picture(NamedTuple):
    names: list[str]
    ticks: list[list[Tick]]
    cells: dict[str, str]  # an SVG path for each colour
    totals: dict[str, int]
    marks: dict[str, list[tuple[float, float]]]
    labels: dict[str, Sequence[str]]  # for each mark, what it stands for


class _Axis:
    def __init__(self, middle: float, unit: float, extremes: Floats) -> None:
        self._middle, self._unit = middle, unit
        self._low, self._high = self._bend(np.array([extremes.min(), extremes.max()])).tolist()

    def place(self, values: Floats) -> Floats:
        shares = (self._bend(values) - self._low) / ((self._high - self._low) or 1)
        places: Floats = _MARGIN + shares * (100 - 2 * _MARGIN)
        return places

    def ticks(self, measure: Measure) -> list[Tick]:
        ends = np.sinh([self._low, self._high]) * self._unit + self._middle
        low, high = np.clip(ends * measure.scale + measure.origin, -1e300, 1e300).tolist()
        return round_ticks(low, high, lambda v: self.place((v - measure.origin) / measure.scale))

    def _bend(self, values: Floats) -> Floats:
        return np.arcsinh(np.clip((values - self._middle) / self._unit, -_FARTHEST, _FARTHEST))


@np.errstate(over="ignore")
def draw(
    pages: Iterable[Floats],
    measures: Sequence[Measure],
    radius: float,
    needed: int | None,
    marks: dict[str, Floats],
    labels: Mapping[str, Sequence[str]] = frozendict(),
) -> Picture | None:
    """Points have a column for each of the one or two `measures`. Without M, cells are grey."""
    grid = CellGrid(radius, len(measures), _ROOM_FOR_CELLS)
    shift: Floats | None = None
    try:
        for points in pages:
            if shift is None and len(points):  # a cell's index is bounded, so far data is moved in
                middle = np.median(points[:_MAX_MARKS] / 2, axis=0) * 2
                shift = np.where(abs(middle) > grid.side * MAX_INDEX / 16, middle, 0)
            grid.add(
                np.ascontiguousarray(
                    points - shift if shift is not None and shift.any() else points
                )
            )
    except GridFull:
        return None
    if shift is None or not grid.side:
        return None
    grid.colour(needed or 0)
    indices, counts, colours = grid.cells()
    lows = indices.astype(np.float64) * grid.side + shift
    highs = lows + grid.side
    marks = {kind: points[-_MAX_MARKS:] for kind, points in marks.items()}
    everything = np.concatenate([lows, highs, *marks.values()])
    axes = [
        _Axis(float(lows[counts.argmax(), axis]), _LINEAR_RADII * radius, everything[:, axis])
        for axis in range(len(measures))
    ]

    def placed(points: Floats, height: Floats | float) -> Floats:
        across = axes[0].place(points[:, 0])
        up = axes[1].place(points[:, 1]) if len(axes) > 1 else np.broadcast_to(height, len(points))
        return np.column_stack([across, 100 - up])

    boxes = np.hstack([placed(lows, _MARGIN), placed(highs, 100 - _MARGIN)])
    if len(boxes) > _MAX_CELLS:  # the fullest in each bin stands for it
        step, by_count = 100 / _COARSE_BINS, np.argsort(-counts, kind="stable")
        bins = np.floor((boxes[by_count, :2] + boxes[by_count, 2:]) / 2 / step)
        _, firsts = np.unique(bins @ [1, 1000], return_index=True)
        corners = bins[firsts] * step
        boxes, colours = np.hstack([corners, corners + step]), colours[by_count[firsts]]
    names = COLOURS if needed else ("occupied",) * len(COLOURS)
    return Picture(
        [measure.name for measure in measures],
        [axis.ticks(measure) for axis, measure in zip(axes, measures, strict=True)],
        {names[colour]: _path(boxes[colours == colour]) for colour in np.unique(colours).tolist()},
        grid.totals() if needed else {},
        {
            # With one feature, marks rise in their order, so that they do not hide each other.
            kind: list(
                map(tuple, placed(points, np.linspace(10, 90, len(points))).round(2).tolist())
            )
            for kind, points in marks.items()
        },
        {kind: labels.get(kind, [""] * len(marks[kind]))[-_MAX_MARKS:] for kind in marks},
    )


def _path(boxes: Floats) -> str:
    return "".join(f"M{a:.2f} {b:.2f}H{c:.2f}V{d:.2f}H{a:.2f}z" for a, b, c, d in boxes.tolist())
