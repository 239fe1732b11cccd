"""Accounts for every record."""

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
