"""The queue's indexes and counts against a plain list."""

import random
import tomllib
from contextlib import closing

import pytest
from support.product import DEFAULT_CONFIG

from streamdet.alerts.subjects import Subject
from streamdet.config.load import parse_config
from streamdet.core.events import Alert, Suppressed
from streamdet.state.alert_queue import AlertQueue, Queued
from streamdet.state.alert_search import AlertSearch, Search
from streamdet.state.folders import open_folder

HOUR = 3600 * 10**6
STATES, DETECTORS = ["open", "honest", "fraud"], ["distance", "lof", "rule", "model"]


def some_time(rng):
    return rng.choice([1, HOUR, 24 * HOUR]) * rng.randrange(-80, 200) + rng.choice(
        [0, 0, HOUR // 3]
    )


def fill(rng, queue):
    """Alerts that come late, verdicts before and after them, and expiry. Return what is left."""
    records = [(some_time(rng), rng.choice(["", "a"]), rng.randrange(1, 9)) for _ in range(300)]
    pairs = rng.sample([(n, name) for n in range(300) for name in DETECTORS], 600)
    alerts, verdicts = {}, {}
    for first in range(0, 600, 20):
        changed, new = {rng.randrange(300): rng.randrange(3) for _ in range(9)}, []
        verdicts |= changed
        for number, (sequence, name) in enumerate(pairs[first : first + 20], first + 1):
            (time, group, entity), score = records[sequence], float(rng.randrange(9))
            alert = Alert("", name, str(sequence), None, score, "", {}, {}, {}, "", group=group)
            event = Suppressed("muted", alert) if rng.random() < 0.1 else alert
            new.append(Queued(number, event, Subject(sequence, time, sequence + 1, entity), time))
            alerts[number] = new[-1], alert
            changed |= {sequence: verdicts[sequence]} if sequence in verdicts else {}
        queue.add(new, changed)
    queue.drop(400, 100)
    kept = {n: each for n, each in alerts.items() if n > 400 or each[0].subject.sequence >= 100}
    return list(kept.values()), verdicts


def wanted(alerts, verdicts, search):
    places, best = [], {}
    for (number, event, subject, time), alert in sorted(
        alerts, key=lambda a: (-a[1].score, a[0].number)
    ):
        state = STATES[verdicts.get(subject.sequence, 0)] if event is alert else "suppressed"
        leads = best.setdefault((subject.sequence, event is alert), number) == number
        if (
            (state == search.state or (not search.state and event is alert))
            and search.detector in (None, alert.detector)
            and search.group in (None, alert.group)
            and (search.entities is None or subject.entity_key in search.entities)
            and search.start <= time < search.end
            and (leads or search.detector or not search.per_record)
        ):
            places.append((alert.score,) * search.by_score + (time, subject.sequence, number))
    return sorted(places, reverse=True)


@pytest.mark.parametrize("seed", range(3))
def test_any_search_gives_what_a_scan_of_all_alerts_gives(tmp_path, seed):
    rng, config = random.Random(seed), parse_config(tomllib.loads(DEFAULT_CONFIG))
    with closing(open_folder(tmp_path)) as database:
        with database.transaction():
            alerts, verdicts = fill(rng, AlertQueue(database, config, bytes(16)))
        found, total = AlertSearch(database), 0
        for _ in range(150):
            options = {
                "entities": [1, 5],
                "group": rng.choice(["", "a"]),
                "detector": rng.choice(DETECTORS),
                "state": rng.choice([*STATES, "suppressed"]),
                "start": some_time(rng),
                "end": some_time(rng),
                "by_score": True,
                "per_record": True,
            }
            search = Search(**{key: value for key, value in options.items() if rng.random() < 0.4})
            places = []
            while page := found.places(search, places[-1] if places else None, 17):
                places += page
            assert places == wanted(alerts, verdicts, search)
            assert found.count(search) == len(places)
            total += len(places)
        assert total > 5000
