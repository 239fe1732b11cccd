"""Checks the live grid against a batch algorithm, on a copy of the window in pages."""

import logging
from contextlib import closing

import numpy as np

from streamdet.alerts.text import iso_time
from streamdet.core.arrays import Floats, Ints
from streamdet.core.errors import StreamdetError
from streamdet.core.events import Audit, Notice
from streamdet.detectors.base import Job, Outcome
from streamdet.distance.cell_grid import colour_totals
from streamdet.storage.paged_table import SpilledTable, page_rows_for
from streamdet.storage.record_log import PAGE_ROWS
lazy from streamdet.distance.batch.choice import find_on_disk

_MAX_LISTED = 100


def audit(claimed: Ints, needed: int, job: Job, folder: str | None) -> Outcome:
    """`claimed` are the live grid's outliers at the job's slide, for M = `needed`."""
    context, slide = job.context, job.slide
    config, radius = context.config, context.calibration.radius
    assert config.audit
    assert radius
    # From the records, so that points that the grid has spoilt are caught too.
    points, memory = context.points(slide.start, slide.end), config.audit.memory_bytes
    # A confirmed fraud is nobody's neighbour, so it is left out and measured by itself.
    frauds = context.frauds_in(slide.start, slide.end)
    numbers = np.delete(np.arange(slide.start, slide.end), frauds - slide.start)
    points, of_frauds = points[numbers - slide.start], points[frauds - slide.start]
    if not len(points):
        return Outcome()
    page_rows = min(page_rows_for(memory, points.shape[1]), PAGE_ROWS)
    try:
        with closing(SpilledTable(points.shape[1], page_rows, folder)) as table:
            table.append(points)
            table.seal()
            scanned = find_on_disk(table, radius, needed, memory)
    except (StreamdetError, OSError) as error:  # detection matters more than its audit
        return Outcome(notices=[Notice(logging.ERROR, f"the window could not be audited: {error}")])
    is_lonely = [_neighbours(point, points, radius) < needed for point in of_frauds]
    true = np.union1d(numbers[scanned.outliers.rows], frauds[np.array(is_lonely, np.bool_)])
    missed, spurious = np.setdiff1d(true, claimed), np.setdiff1d(claimed, true)
    cells = slide.event.cells if slide.event else None
    miscoloured = _miscoloured(cells, points, radius, needed) if cells else 0
    disagreements = len(missed) + len(spurious) + miscoloured
    verdict = "the live grid agrees"
    if disagreements:
        verdict = (
            f"the live grid missed {len(missed):,}, had {len(spurious):,} too many and was "
            f"off by {miscoloured:,} in its colours, so it is rebuilt"
        )
    event = Audit(
        time=iso_time(slide.stream_time) if config.fields.time else None,
        records=slide.arrivals,
        size=slide.end - slide.start,
        algorithm=scanned.algorithm,
        pages=table.pages,
        passes=round(table.passes, 3),
        outliers=len(true),
        disagreements=disagreements,
        missed=context.ids(missed[:_MAX_LISTED]),
        spurious=context.ids(spurious[:_MAX_LISTED]),
        summary=f"an audit by {scanned.algorithm} found {len(true):,} outliers among "
        f"{slide.end - slide.start:,} records; {verdict}",
    )
    if not disagreements:
        return Outcome(events=[event])
    text = f"{event.summary}. Recent alerts may be wrong; please report this"
    return Outcome(events=[event], notices=[Notice(logging.ERROR, text)], is_corrupt=True)


def _miscoloured(cells: dict[str, int], points: Floats, radius: float, needed: int) -> int:
    totals = colour_totals(points, radius, needed)
    return sum(abs(count - cells[colour]) for colour, count in totals.items())


def _neighbours(point: Floats, others: Floats, radius: float) -> int:
    squares = np.zeros(len(others))
    with np.errstate(over="ignore"):
        for column, value in zip(others.T, point, strict=True):
            squares += (column - value) ** 2
    return int(np.count_nonzero(squares <= radius * radius))
