"""Notices that the amounts have changed their unit, and works out the scales for the new one."""

import math

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamdet.alerts.text import iso_time, number
from streamdet.config.schema import Config
from streamdet.core.arrays import Floats
from streamdet.core.events import Drift
from streamdet.core.records import RecentRecords, Records
from streamdet.detectors.base import Context
from streamdet.features.calibration import Calibration
from streamdet.features.extractor import Extractor
from streamdet.features.history import History
from streamdet.features.keys import entity_keys
from streamdet.features.scaling import amount_percentiles, median, spread
from streamdet.features.spec import Part

BLOCK = 1000  # amounts are measured in blocks of so many records, counted from record 0
_MEDIAN_MOVED, _OTHERS_MOVED, _MAX_DISAGREEMENT = 3, 2, 10
_MIN_KNOWN = 10  # entities
# A new unit may come with all new cards. It must then last, and have the old one's shape.
_BLOCKS_ON_NEW_CARDS, _MAX_DISAGREEMENT_ON_NEW_CARDS = 5, 1.5
_SMALLEST, _LARGEST = 1e-300, 1e300


class Run(Struct, frozen=True):
    """Blocks that have moved, one after the other. The integers are record numbers."""

    start: int = 0
    end: int = 0
    turned_at: int = 0  # from where they all moved the same way
    is_up: bool = False
    had_known: bool = False  # whether the block before had enough entities that were seen before


def next_check(context: Context, records: Records) -> int | None:
    """The end of the first block that these arrivals complete, and that may have moved."""
    config, calibration, recent = context.config, context.calibration, context.recent
    start, end = records.first // BLOCK * BLOCK, records.end // BLOCK * BLOCK
    if start == end or not calibration.percentiles or not config.mends:
        return None
    field, sizes = str(calibration.amount), np.zeros(end - start)
    sizes[records.first - start :] = records.batch.numbers(field)[: end - records.first]
    if start < records.first:
        earlier = recent.between(start, records.first)
        sizes[earlier.first - start : earlier.end - start] = earlier.batch.numbers(field)
    blocks, learnt = np.abs(sizes, out=sizes).reshape(-1, BLOCK), calibration.percentiles[1]
    # A median lies beyond a limit only if half of the values do, and counting is quick.
    nonzero = np.count_nonzero(blocks > 0, axis=1)
    above = np.count_nonzero(blocks >= learnt * (_MEDIAN_MOVED - 0.01), axis=1)
    below = nonzero - np.count_nonzero(blocks > learnt / (_MEDIAN_MOVED - 0.01), axis=1)
    moved = np.flatnonzero((2 * np.maximum(above, below) >= nonzero) & (nonzero > 0))
    return start + (int(moved[0]) + 1) * BLOCK if len(moved) else None


def check(context: Context, history: History, run: Run) -> tuple[Run, float | None]:
    """Measure the block that has just ended. Return the run, and the factor if a mend is due."""
    calibration, end = context.calibration, context.recent.end
    block = context.recent.between(start := end - BLOCK, end)
    percentiles = amount_percentiles(block.batch.numbers(str(calibration.amount)))
    if len(block) < BLOCK or not percentiles:
        return run, None
    factors = [
        _within_limits(a / b) for a, b in zip(percentiles, calibration.percentiles, strict=True)
    ]
    is_up = factors[1] > 1
    if not _has_moved(percentiles[1], calibration.percentiles[1], _MEDIAN_MOVED, is_up):
        return run, None
    if run.end != start or not run.end:
        before = (
            context.recent.between(start - BLOCK, start) if context.recent.first < start else block
        )
        had_known = len(_known_amounts(context, history, before, start)) >= _MIN_KNOWN
        return Run(start, end, start, is_up, had_known), None
    if is_up != run.is_up:
        return replace(run, end=end, turned_at=start, is_up=is_up), None
    run, disagreement = replace(run, end=end), max(factors) / min(factors)
    pairs = zip(percentiles, calibration.percentiles, strict=True)
    is_due = disagreement <= _MAX_DISAGREEMENT and all(
        _has_moved(*pair, _OTHERS_MOVED, is_up) for pair in pairs
    )
    if is_due and run.had_known:  # a flood from new cards leaves the amounts of known ones alone
        known = _known_amounts(context, history, block, run.start)
        if len(known) >= _MIN_KNOWN:
            is_due = _has_moved(median(known), calibration.percentiles[1], _OTHERS_MOVED, is_up)
        else:
            is_due = (
                end - run.turned_at >= _BLOCKS_ON_NEW_CARDS * BLOCK
                and disagreement <= _MAX_DISAGREEMENT_ON_NEW_CARDS
                and len(_known_amounts(context, history, block, start)) >= _MIN_KNOWN
            )
    return run, factors[1] if is_due else None


def _has_moved(now: float, learnt: float, times: float, is_up: bool) -> bool:
    return now >= learnt * times if is_up else now <= learnt / times


def _known_amounts(context: Context, history: History, block: Records, moved_at: int) -> Floats:
    """An amount for each of a block's entities that was seen well before record `moved_at`.

    A flood may have begun in the block before that record's, and may use a card many times.
    """
    if not (entity := context.config.fields.entity):
        return np.empty(0)
    keys = entity_keys(block.batch, (Part(entity),))
    sizes = abs(block.batch.numbers(str(context.calibration.amount)))
    limits = np.minimum(np.arange(block.first, block.end), max(moved_at - BLOCK, BLOCK))
    rows = np.flatnonzero((history.first_records(keys) < limits) & (sizes > 0))
    return sizes[rows[np.unique(keys[rows, 0], return_index=True)[1]]]


def mended(config: Config, calibration: Calibration, factor: float, since: int) -> Calibration:
    """The calibration for amounts that are `factor` times what they were."""
    means, typical = list(calibration.starting_means), list(calibration.typical)
    spreads, scales = list(calibration.spreads), list(calibration.scales)
    changed = dict(calibration.mended)
    for column, (name, feature) in enumerate(config.features.items()):
        if feature.number != calibration.amount:
            continue
        means[column] = _within_limits(means[column] * factor)
        if feature.ratio_to:
            continue
        if feature.log:  # a logarithm is shifted, and keeps its spread
            size = math.expm1(min(abs(typical[column]), 700))
            typical[column] = math.copysign(
                math.log1p(_within_limits(size * factor)), typical[column]
            )
            continue
        typical[column] = typical[column] and _within_limits(typical[column] * factor)
        spreads[column] = _within_limits(spreads[column] * factor)
        if feature.compare:
            before = changed[name][0] if name in changed else scales[column]
            scales[column] = _within_limits(scales[column] * factor)
            changed[name] = before, scales[column]
    percentiles = tuple(_within_limits(each * factor) for each in calibration.percentiles)
    return replace(
        calibration,
        starting_means=tuple(means),
        typical=tuple(typical),
        spreads=tuple(spreads),
        scales=tuple(scales),
        percentiles=percentiles,
        since=since,
        factor=factor,
        unit=_within_limits(calibration.unit * factor),
        mended=changed,
    )


def _within_limits(value: float) -> float:
    return math.copysign(min(max(abs(value), _SMALLEST), _LARGEST), value)


def recomputed(extractor: Extractor, calibration: Calibration, block: Records) -> Records:
    """A mend's block, with the features that a history which begins with it gives."""
    # The folder's clock is stored as it was, even if stream time goes back later.
    again = Records(block.first, block.batch, block.batch.clock(), block.values)
    values = extractor.add(again, calibration.starting_means).values
    return Records(block.first, block.batch, block.stream_times, values)


def as_judged(context: Context, records: Records) -> Context:
    """The context with stored records, from its mend's block on, which is recomputed."""
    config, calibration, secret = context.config, context.calibration, context.secret
    since, parts = calibration.since, [records]
    if since - BLOCK < records.first < since:  # the block's start is no longer retained
        parts = [records.between(since, records.end)]
    elif records.first < since:
        extractor = Extractor(config.group_plan, secret)
        parts = [recomputed(extractor, calibration, records.between(since - BLOCK, since))]
        parts += [records.between(since, records.end)] if records.end > since else []
    recent = RecentRecords(parts[0].first)
    for part in parts:
        recent.append(part)
    return context._replace(recent=recent)


def mend_event(config: Config, old: Calibration, factor: float, block: Records) -> Drift:
    own = [
        (n, name, f)
        for n, (name, f) in enumerate(config.features.items())
        if f.number == old.amount
    ]
    column, name, _ = min(own, key=lambda each: each[2].kind != "value")
    values, usual = block.values[:, column], old.percentiles[1]
    summary = (
        f"{old.amount} seems to have changed its unit: its median is {number(usual * factor)}, "
        f"against {number(usual)} before, so its scale was multiplied by {factor:.4g}. The limits "
        "of rules and filters stay as they are"
    )
    time = iso_time(int(block.stream_times[-1])) if config.fields.time else None
    learnt = old.typical[column], old.spreads[column]
    return Drift(time, name, median(values), spread(values), *learnt, summary, factor)
