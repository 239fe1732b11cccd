"""The JSON API: alerts out, and verdicts in."""

from collections.abc import Mapping
from concurrent.futures import CancelledError
from functools import partial
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Meta, Struct
from werkzeug.exceptions import Conflict, ServiceUnavailable

from streamdet.core.errors import ConfigError, quote, suggest
from streamdet.core.events import alert_in
from streamdet.core.labels import Labels
from streamdet.daemon.http.query import FILTERS, Query, opaque
from streamdet.daemon.http.review import Review
from streamdet.daemon.status import Status
from streamdet.sources.labels import verdict_of

_USUAL_LIMIT, _MAX_LIMIT, _MAX_LABELS = 100, 1000, 10_000
_PARAMETERS = (*FILTERS, "limit", "cursor")
_COMMIT_SECONDS = 10


class Verdict(Struct, forbid_unknown_fields=True):
    id: Annotated[str, Meta(max_length=2000)] | int
    verdict: str | int | bool
    sequence: int | None = None  # of the record that is meant, if no other with its id will do


def alerts(review: Review, given: Mapping[str, str]) -> dict[str, Any]:
    if unknown := sorted(given.keys() - _PARAMETERS):
        raise ConfigError(
            f"there is no filter {quote(unknown[0])}; {suggest(unknown[0], _PARAMETERS)}"
        )
    limit = given.get("limit") or str(_USUAL_LIMIT)
    if not (limit.isdecimal() and len(limit) < 9 and 1 <= int(limit) <= _MAX_LIMIT):
        raise ConfigError(f"limit must be a number from 1 to {_MAX_LIMIT:,}")
    listed, following = review.listed(query := Query(given), int(limit), per_record=False)
    found = [
        msgspec.to_builtins(alert_in(event))
        | {
            "state": state,
            "sequence": subject.sequence,
            "record_key": opaque(subject.record_key),
            "entity_key": opaque(subject.entity_key) if subject.entity_key else None,
        }
        for event, subject, state in (each.hit for each in listed)
    ]
    return {"alerts": found, "total": review.count(query), "next": following and str(following)}


def label(review: Review, status: Status, body: bytes) -> dict[str, int]:
    """Commit all the verdicts, or none if one cannot be read."""
    try:
        given = msgspec.json.decode(
            body, type=Annotated[list[Verdict], Meta(max_length=_MAX_LABELS)]
        )
    except ValueError, RecursionError:
        example = '[{"id": "t1043", "verdict": "fraud"}]'
        raise ConfigError(f"send up to {_MAX_LABELS:,} labels as JSON, such as {example}") from None
    ids = [str(each.id).strip() for each in given]
    verdicts = [verdict_of(str(each.verdict).strip()) for each in given]
    for each, record_id, verdict in zip(given, ids, verdicts, strict=True):
        if verdict is None:
            raise ConfigError(f"{quote(each.verdict)} is no verdict; write fraud, honest or open")
        if not record_id:
            raise ConfigError("a label's id cannot be blank")
    if not given:
        return {"labels": 0, "matched": 0}
    if not review.folders:
        raise ServiceUnavailable("no record has been read yet; nothing was saved, so try again")
    labels, by_folder = Labels(pa.array(ids, pa.string()), np.array(verdicts, np.int64)), {}
    for folder in review.folders:
        keys = [folder.keys_for("record", each) for each in ids]
        if shared := next((i for i, own in zip(ids, keys, strict=True) if len(own) > 2), None):
            raise ConfigError(f"several records are shown as {quote(shared)}; send a record_key")
        by_folder[folder.engine.scope] = labels._replace(keys=np.array([own[0] for own in keys]))
    meant = {row: each.sequence for row, each in enumerate(given) if each.sequence is not None}
    answer = status.ask(partial(status.partitions.label, by_folder, meant), writes=True)
    try:
        answer.exception(_COMMIT_SECONDS)
    except TimeoutError:
        answer.cancel()  # unless the commit has begun
    try:
        matched = answer.result()
    except CancelledError:
        raise ServiceUnavailable("the daemon is busy; nothing was saved, so try again") from None
    if matched is None:
        raise Conflict("it is older than labels.horizon, or a newer record has the same id")
    return {"labels": len(given), "matched": matched}
