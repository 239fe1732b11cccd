"""Counts of records by outcome and of alerts, and the summary of a run."""

from collections import Counter
from typing import Any

import msgspec
from msgspec import Struct


class Counts(Struct):
    """`accepted`, `rejected`, `duplicate` and `filtered` add up to `read`."""

    read: int = 0
    accepted: int = 0
    rejected: int = 0
    duplicate: int = 0
    filtered: int = 0
    alerts: int = 0
    by_detector: dict[str, int] = {}  # these add up to `alerts`

    def as_json(self) -> bytes:
        """As `--summary` writes it, with a key such as `lof_alerts` for each detector."""
        keys = msgspec.to_builtins(self)
        keys |= {f"{name}_alerts": count for name, count in keys.pop("by_detector").items()}
        return msgspec.json.encode(keys) + b"\n"


class Totals(Counts):
    suppressed: int = 0  # these are not among `alerts`
    audits: int = 0
    audit_mismatches: int = 0  # these are among `audits`

    def __add__(self, other: Totals) -> Totals:
        by_detector = Counter(self.by_detector)
        by_detector.update(other.by_detector)
        numbers = (name for name in Totals.__struct_fields__ if name != "by_detector")
        sums = {name: getattr(self, name) + getattr(other, name) for name in numbers}
        return Totals(**sums, by_detector=dict(by_detector))


class LabelCounts(Struct):
    """The first three and those that wait for their time, less `put_back`, are all that came."""

    matched: int = 0
    unmatched: int = 0  # when their time came, no record had their id
    rejected: int = 0
    matched_later: int = 0  # among the unmatched: their record came after all
    put_back: int = 0  # among the unmatched: a wrong date had made them due, so they wait again
    confirmed: int = 0  # times that a record has become fraud


class LabelSummary(Struct):
    """The first four add up to all that were read."""

    matched: int
    unmatched: int
    rejected: int
    waiting: int  # known only after the last record
    fits: int
    notes: list[str]


class GroupSummary(Struct):
    accepted: int
    alerts: int
    radius: float | None
    scales: dict[str, float]


class Summary(Totals, kw_only=True):
    late: int
    ahead: int
    unjudged: int
    clock_returns: int
    mends: int  # changes of unit
    window_capped: bool
    radius: float | None
    scales: dict[str, float]
    groups: dict[str, GroupSummary] | None
    labels: LabelSummary | None = None  # if any were fed
    quality: Any = None  # given labels
