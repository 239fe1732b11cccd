"""An event as the body that Slack or Alertmanager takes."""

import hashlib
import html
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import msgspec

from streamdet.core.events import place_of

# Slack's limits are twice these, in case it counts a rare character as two.
_MAX_HEADER, _MAX_SECTION, _MAX_FIELD = 75, 1500, 1000
_FIELDS_PER_SECTION, _MAX_FIELDS = 10, 40
_FIRES_FOR = timedelta(hours=1)  # longer than a usual `group_interval`, which might else skip it


class Message(NamedTuple):
    """An event in words."""

    title: str
    text: str
    facts: dict[str, str]


def message_of(event: Mapping[str, Any]) -> Message:
    match kind := event["type"]:
        case "alert":
            title = f"{event.get('rule') or event['detector']} alert"
            return Message(title, event["summary"], _facts_of(event))
        case "suppressed":
            title, text, facts = message_of(event["alert"])
            return Message(f"suppressed {title}", f"{text} ({event['reason']})", facts)
        case "storm":
            lines = [f"{each['record_id']}: {each['summary']}" for each in event.get("alerts", [])]
            text = f"{event['count']:,} more alerts were past max_rate. The highest scores:"
            facts = {"from": event["first_time"], "until": event["last_time"]}
            return Message("alert storm", "\n".join([text, *lines]), _texts(facts))
        case "reject" | "dead_letter":
            return Message("rejected record", event["reason"], {"at": place_of(event["source"])})
        case "label":
            text = f"{event['record_id']} was labelled {event['verdict']}"
        case "window":
            text = f"{event['outliers']:,} outliers among {event['size']:,} records"
        case _:
            text = event["summary"]
    return Message(kind, text, _texts({key: event.get(key) for key in ("time", "group")}))


def _facts_of(alert: Mapping[str, Any]) -> dict[str, str]:
    facts = {"record": alert["record_id"], "score": f"{alert['score']:.3g}"}
    facts |= _texts({key: alert.get(key) for key in ("time", "amount", "group")})
    return facts | {key: text for key, text in _texts(alert["record"]).items() if key not in facts}


def _texts(values: Mapping[str, object]) -> dict[str, str]:
    return {key: str(value) for key, value in values.items() if value not in (None, "")}


def for_slack(event: Mapping[str, Any]) -> object:
    """All of it is plain text, so no record can mention anyone, or bring a link or markup."""

    def plain(text: str, limit: int) -> dict[str, object]:
        return {"type": "plain_text", "text": _escaped(text, limit), "emoji": False}

    title, text, facts = message_of(event)
    fields = [plain(f"{name}: {fact}", _MAX_FIELD) for name, fact in facts.items()][:_MAX_FIELDS]
    blocks: list[object] = [
        {"type": "header", "text": plain(title, _MAX_HEADER)},
        {"type": "section", "text": plain(text or title, _MAX_SECTION)},
    ]
    for start in range(0, len(fields), _FIELDS_PER_SECTION):
        blocks.append({"type": "section", "fields": fields[start : start + _FIELDS_PER_SECTION]})
    notification = _escaped(f"{title}: {text}", _MAX_SECTION)
    inert = dict.fromkeys(["mrkdwn", "unfurl_links", "unfurl_media"], False)
    return {"text": notification, "blocks": blocks, **inert}


def _escaped(text: str, limit: int) -> str:
    escaped = html.escape(text, quote=False)
    if len(escaped) <= limit:
        return escaped
    return re.sub(r"&[a-z]*$", "", escaped[: limit - 1]) + "…"


def for_alertmanager(event: Mapping[str, Any]) -> object:
    """Alertmanager merges alerts with equal labels, so a repeat is dropped, and no other."""
    (title, text, facts), alert = message_of(event), event.get("alert", event)
    record = _texts(alert.get("record", {}))
    labels = {f"record_{re.sub('[^A-Za-z0-9]', '_', key)}": each for key, each in record.items()}
    labels |= _texts({key: alert.get(key) for key in ("detector", "rule", "group", "record_id")})
    labels["alertname"] = f"Streamdet{event['type'].title().replace('_', '')}"
    labels["event"] = alert.get("id") or hashlib.sha256(msgspec.json.encode(event)).hexdigest()[:16]
    description = "\n".join([title, *(f"{name}: {fact}" for name, fact in facts.items())])
    now = datetime.now(UTC)  # a record's own time may be long past
    annotations = {"summary": text, "description": description}
    return [
        {"labels": labels, "annotations": annotations, "startsAt": now, "endsAt": now + _FIRES_FOR}
    ]


_FORMATS: dict[str, Callable[[Mapping[str, Any]], object]] = {
    "slack": for_slack,
    "alertmanager": for_alertmanager,
}


def formatted(body: bytes, form: str) -> bytes:
    """`body` is the event's JSON."""
    return (
        body if form == "json" else msgspec.json.encode(_FORMATS[form](msgspec.json.decode(body)))
    )
