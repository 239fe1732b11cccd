"""The daemon's health as the page tells it: each thing that can go wrong, with the reason."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from streamdet.daemon.status import Status
from streamdet.pipeline.drift import DRIFTED
from streamdet.pipeline.stats import stage_of
lazy from streamdet.pipeline.learning_stats import notes_on

_SLOW_SECONDS = 10
_MAX_REJECTED_SHARE, _MIN_REJECTED = 0.1, 5


class Check(NamedTuple):
    name: str
    state: Literal["healthy", "notice", "failing"]
    text: str


def _check(name: str, trouble: str | None, otherwise: str) -> Check:
    return Check(name, "failing", trouble) if trouble else Check(name, "healthy", otherwise)


def checks_of(status: Status) -> Iterator[Check]:
    """The first says what the daemon is doing."""
    config, counts, groups = status.partitions.config, status.counts, status.groups.values()
    stage = stage_of(groups, config.window).replace("judging", "checking payments")
    silence = status.silent_seconds
    stuck = (
        [f"it has not got to the next batch for {silence:,.0f} s"]
        if silence and silence > _SLOW_SECONDS
        else []
    )
    if faults := [*stuck, *status.deaths]:
        yield Check("Daemon", "failing", "; ".join(faults))
    else:
        if not config.coordinates:  # rules alone wait for no warm-up
            stage = "checking payments"
        is_judging = not config.coordinates or any(group.judging for group in groups)
        is_ready = silence is not None and is_judging
        yield Check(
            "Daemon",
            "healthy" if is_ready else "notice",
            stage if silence is not None else "starting",
        )
    unread = f"{status.source.lag:,} {'records' if config.source.topic else 'bytes'} unread"
    if status.backlog_full:
        yield Check("Source", "failing", f"reading has paused for a sink's backlog, with {unread}")
    else:
        yield _check("Source", "; ".join(list(status.source.problems.values())), unread)
    if lost := status.source.lost:
        yield Check("Source", "notice", f"{lost:,} records were deleted before they were read")
    read, rejected, reason = status.recent_rejects
    are_many = rejected >= _MIN_REJECTED and rejected > _MAX_REJECTED_SHARE * read
    trouble = (
        are_many
        and f"{rejected / read:.0%} of the last {read:,} were rejected; the latest, as {reason}"
    )
    yield _check("Rows", trouble or None, f"{counts.rejected:,} of {counts.read:,} rejected")
    yield from _sink_checks(status)
    if stats := status.learning:
        matched = sum(each.counts.matched + each.counts.matched_later for each in stats)
        known = f"{matched:,} matched; {sum(each.frauds for each in stats):,} frauds are known"
        yield _check("Labels", "; ".join(status.label_problems), known)
        yield from (Check("Learning", "notice", note) for note in notes_on(stats))
    if config.audit:
        outcome = f"{counts.audits:,} run, {counts.audit_mismatches:,} disagreed"
        last = status.partitions.last_audit
        yield _check("Audits", last.summary if last and last.disagreements else None, outcome)
    if status.reload_fault:
        yield Check("Config", "failing", f"the old one is still in use, as {status.reload_fault}")
    drifted = {name for each in groups for name, factor in each.drift.items() if factor > DRIFTED}
    moved = f"{', '.join(sorted(drifted))} no longer looks as it did when it was learnt"
    yield _check("Drift", f"{moved}; see `streamdet relearn`" if drifted else None, "none")


def _sink_checks(status: Status) -> Iterator[Check]:
    workers = [worker for partition in status.partitions for worker in partition.sink_workers]
    for name, sink in status.sinks.items():
        waiting = f"{sink.backlog:,} events waiting"
        waiting += f", {sink.set_aside:,} set aside" if sink.set_aside else ""
        reasons = (worker.problem for worker in workers if worker.name == name)
        trouble = sink.trouble and f"{next(filter(None, reasons), sink.trouble)}; {waiting}"
        yield _check(f"Sink {name}", trouble, waiting)
