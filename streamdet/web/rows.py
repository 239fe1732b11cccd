"""A record as people see it, on the live page and in reports: one row, with all its reasons."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from streamdet.alerts.text import number
from streamdet.core.events import Alert, Suppressed, alert_in

_DETECTORS = {"distance": "far from the rest", "lof": "odd for its kind", "either": "all together"}


def detector_name(name: str) -> str:
    """In plain words."""
    return _DETECTORS.get(name, name)


def score_text(score: float | None) -> str:
    if score is None:
        return ""
    return f"{score:.2f}" if score < 100 else f"{score:,.0f}" if score < 1e6 else f"{score:.1e}"


class Reason(NamedTuple):
    detector: str
    summary: str
    held_back: str = ""  # why it was suppressed

    @property
    def text(self) -> str:
        return f"{self.summary} (held back: {self.held_back})" if self.held_back else self.summary


class Row(Struct):
    record_id: str
    time: str | None
    amount: float | None
    entity: str
    fields: dict[str, str | None]  # the others that are kept
    group: str | None
    reasons: Sequence[Reason] = ()
    score: float | None = None
    verdict: str = "open"
    entity_mark: str = ""  # tells it from another entity that is masked alike
    record_key: str = ""  # for addresses, as are the next three
    entity_key: str = ""
    link: str = ""
    sequence: int = 0
    is_too_old: bool = False  # for a verdict

    @property
    def at(self) -> str:
        """Tells it in an address from other records with its id."""
        return str(self.sequence)

    @property
    def address(self) -> str:
        return self.link or f"record?id={self.record_key}&at={self.at}"

    def slots(self) -> tuple[str, list[tuple[str, str]], dict[str, str]]:
        """The verdict, the reasons and the other texts, as a report's script fills them in."""
        texts = {
            "score": score_text(self.score),
            "title": self.title,
            "entity": " #".join(filter(None, [self.entity, self.entity_mark])),
            "fields": self.details,
            "when": self.when,
            "verdict": "" if self.verdict == "open" else self.verdict,
        }
        return self.verdict, [(detector_name(r.detector), r.text) for r in self.reasons], texts

    @property
    def title(self) -> str:
        return self.record_id if self.amount is None else number(self.amount)

    @property
    def details(self) -> str:
        return " · ".join(dict.fromkeys(filter(None, [*self.fields.values(), self.group])))

    @property
    def when(self) -> str:
        """Its time, after its id unless that is the row's title."""
        record_id = "" if self.amount is None else self.record_id
        return " · ".join(filter(None, [record_id, (self.time or "")[:19].replace("T", " ")]))

    @property
    def is_alerted(self) -> bool:
        return any(not reason.held_back for reason in self.reasons)


def row_of(events: Sequence[Alert | Suppressed], entity: str | None) -> Row:
    """The row of the record that these alerts are about."""
    alerts, first = list(map(alert_in, events)), alert_in(events[0])
    fields = {name: value for name, value in first.record.items() if name != entity}
    reasons = [
        Reason(alert.detector, alert.summary, event.reason if isinstance(event, Suppressed) else "")
        for event, alert in zip(events, alerts, strict=True)
    ]
    lead = f"{reasons[0].summary.partition('; ')[0]}; "  # which others may begin with too
    reasons[1:] = [r._replace(summary=r.summary.removeprefix(lead)) for r in reasons[1:]]
    raised = [event for event in events if isinstance(event, Alert)]
    shown = first.record.get(entity or "") or ""
    score = max(alert.score for alert in raised or alerts)
    return Row(
        first.record_id, first.time, first.amount, shown, fields, first.group, reasons, score
    )
