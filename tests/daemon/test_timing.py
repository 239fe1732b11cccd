"""What the daemon does as time passes, on a clock that the test moves."""

import json
import threading
from contextlib import closing
from queue import Queue

import pytest
from support.product import alerted, as_batch, config_with, payments

from streamdet.daemon.clock import Clock
from streamdet.daemon.partitions import Partitions
from streamdet.daemon.status import Status
from streamdet.sinks.file import FileSink
from streamdet.sources.live import Polled

BURST = payments(1000) + [(payments(1001)[-1][0], "x", 9000.0)] * 10


class FakeClock(Clock):
    """A sink worker that waits on it stands still until the test lets that time pass."""

    def __init__(self):
        self.seconds, self._asked, self._granted = 0.0, Queue(), threading.Semaphore(0)

    def monotonic(self):
        return self.seconds

    def wait(self, seconds, event=None):
        self._asked.put(seconds)
        self._granted.acquire()

    def next_wait(self):
        return self._asked.get(timeout=60)

    def skip(self, seconds):
        """Let time pass, and return how long the worker asks to wait next."""
        self.seconds += seconds
        self._granted.release()
        return self.next_wait()

    def close(self):
        self._granted.release(10**6)


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def start(tmp_path, clock):
    """Gives a status, once the alerts of `BURST` are in the journal and the worker has waited."""

    def with_sink(**sink):
        config = config_with(window={"warmup": 1000}, state={"dir": str(tmp_path)}, sink=[sink])
        made.append(partitions := Partitions(config, clock))
        partitions.commit(Polled(None, {}))
        clock.next_wait()
        partitions.commit(Polled(as_batch(BURST), {}))
        (status := Status(partitions)).publish()
        return status

    made = []
    yield with_sink
    with closing(made[0]):
        clock.close()


def test_a_failing_sink_waits_twice_as_long_each_time_up_to_half_a_minute(start, clock, web):
    web.reply = lambda path, body: (503, {}, b"")
    status = start(type="webhook", url=web.url)
    assert [clock.skip(1) for _ in range(11)] == [0.1 * 2**n for n in range(9)] + [30, 30]
    assert status.problems() == ["the sink webhook-1 is failing"]
    web.reply = lambda path, body: (429, {"Retry-After": "77"}, b"")
    assert clock.skip(1) == 77
    web.reply = lambda path, body: (200, {}, b"")
    clock.skip(1)
    assert (alerted(web.accepted())[-10:], status.problems()) == (list(range(1000, 1010)), [])


def test_a_storm_is_told_once_the_stream_has_been_silent_for_a_period(start, clock, tmp_path):
    def last_event_after(seconds):
        clock.skip(seconds)
        return json.loads((tmp_path / "out").read_text().splitlines()[-1])

    start(type="file", path=str(tmp_path / "out"), max_rate="2/s")
    assert [last_event_after(seconds)["record_id"] for seconds in (0, 0.9)] == ["1001"] * 2
    assert last_event_after(0.2)["count"] == 8


def test_a_loop_that_is_silent_for_a_minute_fails_liveness(start, clock, tmp_path):
    status = start(type="file", path=str(tmp_path / "out"))
    clock.skip(59)
    assert status.faults() == []
    clock.skip(2)
    assert status.faults() == ["the main loop has been stuck for over 60 s"]
    status.publish()
    assert status.faults() == []


def test_a_send_that_outlasts_its_timeout_fails_readiness(start, clock, tmp_path, monkeypatch):
    def slowly(*arguments):
        for clock.seconds in (6, 8):
            seen.append(status.problems())
        return send(*arguments)

    seen, send = [], FileSink.send
    monkeypatch.setattr(FileSink, "send", slowly)
    status = start(type="file", path=str(tmp_path / "out"), timeout=5)
    clock.skip(0)
    assert seen == [[], ["the sink file-1 is stuck, as its receiver takes nothing"]]
    assert status.problems() == []
