"""A group's progress, in plain values that another thread can read."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from streamdet.config import tables
from streamdet.core.events import Window
from streamdet.pipeline.group import Group


class GroupStats(NamedTuple):
    accepted: int
    alerts: int
    late: int
    mends: int
    stream_time: float  # in seconds
    entities: int
    waiting: int
    warmup_target: int
    judging: bool
    size: int
    drift: Mapping[str, float]
    slide: Window | None
    figures: Mapping[str, float]  # the detectors' own

    @property
    def warmup(self) -> float:
        return 1 if self.judging else self.accepted / self.warmup_target


def stats_of(group: Group) -> GroupStats:
    window = group.window
    start, end = (window.range.start, window.range.end) if window else (0, 0)
    return GroupStats(
        accepted=group.arrived,
        alerts=group.alerts,
        late=group.clock.late,
        mends=group.mends,
        stream_time=(group.clock.now or 0) / 1e6,
        entities=len(group.extractor.history),
        waiting=group.arrived - end,
        warmup_target=group.warmup.target,
        judging=window is not None,
        size=end - start,
        drift=dict(window.drift.factors) if window else {},
        slide=window.last_event if window else None,
        figures=window.figures() if window else {},
    )


def stage_of(groups: Collection[GroupStats], window: tables.Window) -> str:
    warming = [group for group in groups if not group.judging]
    if len(groups) > 1:
        return f"judging in {len(groups) - len(warming):,} of {len(groups):,} groups"
    if groups and not warming:
        return "judging"
    held, target = (warming[0].accepted, warming[0].warmup_target) if warming else (0, 0)
    return f"warming up ({held:,} of {target or window.warmup_records:,} records)"
