"""Batches in, events out, with every record accounted for."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import astuple, replace

from streamdet.alerts.masking import Masker
from streamdet.config.schema import Config
from streamdet.core.arrays import Ints
from streamdet.core.batch import Batch, Rejected
from streamdet.core.errors import quote
from streamdet.core.events import Alert, Audit, Emitted, Reject, Suppressed, rejects_of
from streamdet.features.keys import NO_SECRET, with_keys
from streamdet.pipeline.admission import Admission
from streamdet.pipeline.counts import GroupSummary, Summary, Totals
from streamdet.pipeline.group import Group
from streamdet.pipeline.stats import stage_of, stats_of

_MAX_GROUP_NAME = 200

log = logging.getLogger(__name__)


class Pipeline:
    def __init__(
        self,
        config: Config,
        kinds: Collection[str],
        secret: bytes = NO_SECRET,
        *,
        deferred: bool = False,
    ) -> None:
        """Raises at least these `kinds` of event. If `deferred`, someone else does the chores."""
        self.config, self.kinds, self._secret, self._deferred = config, kinds, secret, deferred
        self.admission, self.masker = Admission(config), Masker(config)
        self._keyed_fields = config.keyed_fields
        self.groups: dict[str, Group] = {}  # without `window.by`, one named ""
        self.touched: set[str] = set()  # the groups that have changed; for a checkpoint to clear
        self.on_group: Callable[[Group], None] = lambda group: None  # is told of each new one
        self.counts = Totals()
        self.first_reject: Reject | None = None
        self.last_audit: Audit | None = None
        self.rejects_in_a_row = 0
        self._told_full = False
        self._now = 0  # the stream time of the group that had the last record

    @property
    def status(self) -> str:
        return stage_of(list(map(stats_of, self.groups.values())), self.config.window)

    def group(self, name: str) -> Group:
        if name not in self.groups:
            self.groups[name] = Group(self.config, self.kinds, name, self._secret, self._deferred)
            self.on_group(self.groups[name])
        return self.groups[name]

    def process(self, batch: Batch) -> list[Emitted]:
        """The events of a batch, in the order that its records would cause them one by one."""
        self.counts.read += len(batch) + len(batch.rejected)
        rejected, placed, now = list(batch.rejected), [], self._now
        turned_away: list[int] = []
        mingled = bool(rejected) or self.config.window.grouped
        batch, admitted = self._take_in(batch, self.counts)
        for name, rows in self._by_group(batch, admitted):
            if not self._has_room_for(name):
                rejected += self._turned_away(batch, name, rows)
                turned_away += rows.tolist()
                continue
            group = self.group(name)
            first, self.counts.accepted = group.arrived, self.counts.accepted + len(rows)
            emitted = self.settle(group, group.process(_part(batch, rows)))
            placed += _by_row(emitted, rows, first) if mingled else emitted
            self._now = group.clock.now or 0
        self._count_run_of_rejects(len(batch), rejected, turned_away)
        if rejected:
            rejected.sort(key=attrgetter("before_row"))
            rejects = rejects_of(Batch(batch.columns, batch.origins, rejected))
            self.first_reject = self.first_reject or rejects[0]
            self.counts.rejected += len(rejects)
            pairs = zip(rejected, rejects, strict=True)
            placed[:0] = [Emitted(row.before_row, now, reject) for row, reject in pairs]
        return sorted(placed, key=attrgetter("order")) if mingled else placed

    def prime(self, batches: Iterable[Batch]) -> None:
        """Take in history, which raises no events and is not counted."""
        for batch in batches:
            batch, admitted = self._take_in(batch, Totals())
            for name, rows in self._by_group(batch, admitted):
                if self._has_room_for(name):
                    self.group(name).prime(_part(batch, rows))
                    self.touched.add(name)
        for group in self.groups.values():
            group.end_priming()
        self.touched.update(self.groups)

    def finish(self) -> list[Emitted]:
        """The events that the end of the input causes."""
        groups = (self.groups[name] for name in sorted(self.groups))
        return [each for group in groups for each in self.settle(group, group.finish())]

    def settle(self, group: Group, emitted: list[Emitted]) -> list[Emitted]:
        """A group's events as they go out: with its name, muted or cooled down, and counted."""
        self.touched.add(group.name)
        counts, noise, with_default_formats = self.counts, group.noise, []
        grouped, holds_back = self.config.window.grouped, self.config.holds_back
        for each in emitted:
            event = each.event
            if grouped:
                each = each._replace(event=(event := replace(event, group=group.name)))
            if isinstance(event, Alert):
                why = holds_back and noise.reason_against(
                    event.detector, each.stream_time, each.entity, event.record
                )
                if why:
                    each = each._replace(event=Suppressed(why, event))
                    counts.suppressed += 1
                else:
                    if self.config.sinks:
                        each = each._replace(resolution=group.clock.resolution_at(each.stream_time))
                    group.alerts += 1
                    counts.alerts += 1
                    counts.lof_alerts += event.detector == "lof"
            elif isinstance(event, Audit):
                self.last_audit = event
                counts.audits += 1
                counts.audit_mismatches += bool(event.disagreements)
            with_default_formats.append(each)
        return with_default_formats

    def summary(self) -> Summary:
        groups = self.groups.values()
        judgings = [group.judging for group in groups if group.judging]
        each = {name: self.groups[name].summary() for name in sorted(self.groups)}
        only = next(iter(each.values())) if len(each) == 1 else GroupSummary(0, 0, None, {})
        return Summary(
            *astuple(self.counts),
            late=sum(group.clock.late for group in groups),
            ahead=sum(group.clock.ahead for group in groups),
            unjudged=sum(judging.distance.unjudged for judging in judgings if judging.distance),
            clock_returns=sum(group.clock_returns for group in groups),
            window_capped=any(judging.capped for judging in judgings),
            radius=only.radius,
            scales=only.scales,
            groups=each if self.config.window.grouped else None,
        )

    def _take_in(self, batch: Batch, counts: Totals) -> tuple[Batch, Ints]:
        """The batch with keys and masks, and its rows to judge. No card number gets past this."""
        batch = with_keys(batch, self._keyed_fields, self._secret)
        return self.masker.mask(batch), self.admission.admit(batch, counts)

    def _by_group(self, batch: Batch, rows: Ints) -> Iterator[tuple[str, Ints]]:
        """Groups come in the order of their first rows."""
        if len(rows) and self.config.window.scope == "partition":
            for partition, own in _runs(pa.array(batch.partitions()[rows]), rows):
                for value, part in self._by_value(batch, own):
                    yield f"{partition}/{value}" if self.config.window.by else str(partition), part
        elif len(rows):
            yield from self._by_value(batch, rows)

    def _by_value(self, batch: Batch, rows: Ints) -> Iterable[tuple[str, Ints]]:
        if not (by := self.config.window.by):
            return [("", rows)]
        names = pc.utf8_trim_whitespace(batch.texts(by).take(rows).fill_null(""))
        return _runs(pc.utf8_slice_codeunits(names, 0, _MAX_GROUP_NAME), rows)

    def _count_run_of_rejects(
        self, rows: int, rejected: list[Rejected], turned_away: list[int]
    ) -> None:
        refused = set(turned_away)
        last_valid = next((row for row in reversed(range(rows)) if row not in refused), -1)
        run = sum(row.before_row > last_valid for row in rejected)
        self.rejects_in_a_row = run + self.rejects_in_a_row * (last_valid < 0)

    def _has_room_for(self, name: str) -> bool:
        return name in self.groups or len(self.groups) < self.config.window.max_groups

    def _turned_away(self, batch: Batch, name: str, rows: Ints) -> list[Rejected]:
        window = self.config.window
        reason = f"the group {quote(name)} is past the limit of {window.max_groups:,} groups"
        if not self._told_full:
            self._told_full = True
            log.error("%s, so its records are rejected; raise window.max_groups", reason)
        origins, positions = (batch.columns[key].to_numpy()[rows] for key in ("origin", "position"))
        places = zip(origins.tolist(), positions.tolist(), rows.tolist(), strict=True)
        return [
            Rejected(origin, position, f"{reason} (window.max_groups)", row)
            for origin, position, row in places
        ]


def _runs(values: pa.Array, rows: Ints) -> Iterable[tuple[Any, Ints]]:
    coded = values.dictionary_encode()
    codes = coded.indices.to_numpy()
    order = np.argsort(codes.astype(np.min_scalar_type(len(coded.dictionary))), kind="stable")
    runs = np.split(rows[order], np.bincount(codes).cumsum()[:-1])
    return zip(coded.dictionary.to_pylist(), runs, strict=True)


def _by_row(emitted: list[Emitted], rows: Ints, first: int) -> list[Emitted]:
    """With rows of the batch in place of the group's record numbers, which begin at `first`."""
    row_of = rows.take([each.order - first for each in emitted], mode="clip").tolist()
    return [Emitted(row, *each[1:]) for row, each in zip(row_of, emitted, strict=True)]


def _part(batch: Batch, rows: Ints) -> Batch:
    return Batch(batch.columns, batch.origins) if len(rows) == len(batch) else batch.take(rows)
