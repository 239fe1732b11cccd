"""Accounts for every record."""

from typing import Any

from msgspec import Struct


class Counts(Struct):
    """`accepted`, `rejected`, `duplicate` and `filtered` add up to `read`."""

    read: int = 0
    accepted: int = 0
    rejected: int = 0
    duplicate: int = 0
    filtered: int = 0
    alerts: int = 0
    lof_alerts: int = 0  # these are among `alerts`


class Totals(Counts):
    suppressed: int = 0  # these are not among `alerts`
    audits: int = 0
    audit_mismatches: int = 0  # these are among `audits`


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
    window_capped: bool
    radius: float | None
    scales: dict[str, float]
    groups: dict[str, GroupSummary] | None
    quality: Any = None  # given labels
