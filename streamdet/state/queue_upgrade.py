"""Puts the alerts of a format 1 journal in the queue, which takes the config and the secret."""

from collections import defaultdict

import msgspec
import numpy as np
import pyarrow as pa

from streamdet.alerts.subjects import Subject, subjects_in
from streamdet.config.schema import Config
from streamdet.core.events import Alert, Suppressed, alert_in
from streamdet.features.keys import hash_texts
from streamdet.sources.times import read_times
from streamdet.state.alert_queue import AlertQueue, Queued
from streamdet.state.group_store import records_of
from streamdet.state.stored_records import from_pages
from streamdet.storage.database import Database
from streamdet.storage.journal import Journal

type _Place = tuple[object, tuple[str | int, ...]]  # a record's time and source


def queue_old_alerts(database: Database, config: Config, secret: bytes) -> None:
    """Call it inside a transaction. It does nothing unless an upgrade has left the task."""
    if not database.load_one("journal", "unqueued"):
        return
    entries = Journal(database).alerts()
    events = {n: msgspec.json.decode(e.body, type=Alert | Suppressed) for n, e in entries.items()}
    alerts = [alert_in(event) for event in events.values()]
    texts = [(a.record_id, a.record.get(config.fields.entity or ""), a.time) for a in alerts]
    ids, entities, times = (pa.array([each[n] for each in texts], pa.string()) for n in range(3))
    shown = zip(
        read_times(times, "iso8601").tolist(),
        *(hash_texts(each, secret)[:, 0].tolist() for each in (ids, entities)),
        strict=True,
    )
    known, queued = _retained_subjects(database, config, secret, alerts), []
    for (number, event), alert, (time, *keys) in zip(events.items(), alerts, shown, strict=True):
        time = time if alert.time else entries[number].stream_time
        # A record that has left the pages has only its masked texts, and comes before all others.
        place = alert.time and time, tuple(alert.source.values())
        subject = known.setdefault(place, Subject(number - 2**63, time, *keys))
        queued.append(Queued(number, event, subject, time))
    AlertQueue(database, config, secret).add(queued, {})
    database.save("journal", {"unqueued": None})


def _retained_subjects(
    database: Database, config: Config, secret: bytes, alerts: list[Alert]
) -> dict[_Place, Subject]:
    positions, subjects = defaultdict[str, list[int]](list), dict[_Place, Subject]()
    for alert in alerts:
        positions[alert.group or ""].append(int([*alert.source.values()][-1]))
    for group, wanted in positions.items():
        for page in records_of(database, group).read(strict=False):
            rows = np.flatnonzero(np.isin(page[1]["position"].to_numpy(), wanted))
            if len(rows) and (records := from_pages([page], config, secret)):
                batch = records.batch.take(rows)
                places = (batch.columns[name].to_pylist() for name in ("origin", "position"))
                own = zip(subjects_in(config, batch, secret), *places, strict=True)
                for subject, origin, position in own:
                    source = batch.origins[origin].describe(position)
                    subjects[subject.time, tuple(source.values())] = subject
    return subjects
