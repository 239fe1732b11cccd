"""How a group stands, in plain values that another thread can read."""

from collections.abc import Collection
from typing import NamedTuple

from streamdet.config import schema as config
from streamdet.core.events import Ranked, Window
from streamdet.pipeline.group import Group


class GroupStats(NamedTuple):
    accepted: int
    alerts: int
    late: int
    stream_time: float
    entities: int
    waiting: int
    warmup_target: int
    judging: bool = False
    size: int = 0
    drift: tuple[float, ...] = ()
    slide: Window | None = None
    top: tuple[Ranked, ...] = ()
    lof_pruned: float = 0

    @property
    def warmup(self) -> float:
        return 1 if self.judging else self.accepted / self.warmup_target


def stats_of(group: Group) -> GroupStats:
    standing = GroupStats(
        accepted=group.arrived,
        alerts=group.alerts,
        late=group.clock.late,
        stream_time=(group.clock.now or 0) / 1e6,
        entities=len(group.extractor.history),
        waiting=group.arrived,
        warmup_target=group.warmup.target,
    )
    if not (judging := group.judging):
        return standing
    return standing._replace(
        judging=True,
        waiting=group.arrived - judging.extent.end,
        size=judging.extent.end - judging.extent.start,
        drift=tuple(judging.drift.factors.values()),
        slide=judging.survey.last,
        top=tuple(judging.lof.top) if judging.lof else (),
        lof_pruned=judging.lof.pruned if judging.lof else 0,
    )


def stage_of(groups: Collection[GroupStats], window: config.Window) -> str:
    warming = [group for group in groups if not group.judging]
    if len(groups) > 1:
        return f"judging in {len(groups) - len(warming):,} of {len(groups):,} groups"
    if groups and not warming:
        return "judging"
    held, target = (warming[0].accepted, warming[0].warmup_target) if warming else (0, 0)
    return f"warming up ({held:,} of {target or window.warmup_records:,} records)"
