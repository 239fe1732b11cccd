"""SIGKILLs the daemon at seeded moments. Run as a script, it does so 50 times per source."""

import random
import signal
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

from support.brokers import Noida
from support.daemons import FILES, Daemon, messages, traffic

RECORDS_PER_KILL = 2500


def survive_kills(folder, broker, kills, seed=0):
    """The events of a run that was killed, and those of one that was not."""
    rng, count = random.Random(seed), (kills + 1) * RECORDS_PER_KILL
    records = traffic(count)
    records[2000:] = [(time, card, amount * 100) for time, card, amount in records[2000:]]  # mended
    values = messages(records)
    values[500::1000] = [b"garbage"] * len(values[500::1000])
    killed, unbroken = Daemon(folder / "killed"), Daemon(folder / "unbroken")
    topic = broker and broker.topic(2)
    producer = broker and broker.producer()

    def send(chunk):
        if broker:
            for value in chunk:
                producer.produce(topic, value, partition=1)
            producer.flush(30)
        else:
            for daemon in (killed, unbroken):
                daemon.append("a.jsonl", b"".join(value + b"\n" for value in chunk))

    def trickle(chunk):
        for start in range(0, len(chunk), 25):
            send(chunk[start : start + 25])
            time.sleep(0.003)

    try:
        for daemon in (killed, unbroken):
            daemon.configure(broker.config(topic) if broker else FILES)
        for first in range(0, count - RECORDS_PER_KILL, RECORDS_PER_KILL):
            killed.start()
            feeder = threading.Thread(
                target=trickle, args=[values[first : first + RECORDS_PER_KILL]]
            )
            if first and rng.random() < 0.2:  # while it starts up
                feeder.start()
                time.sleep(rng.uniform(0.2, 0.9))
            else:
                killed.until_read(first)
                killed.until_ready()
                feeder.start()
                target = first + rng.randrange(RECORDS_PER_KILL if first else 900)
                killed.until(lambda target=target: killed.read() > target)
                time.sleep(rng.uniform(0, 0.01))
            killed.stop(signal.SIGKILL)
            feeder.join()
        send(values[-RECORDS_PER_KILL:])
        return [daemon.start().until_read(count).events() for daemon in (killed, unbroken)]
    finally:
        for daemon in (killed, unbroken):
            daemon.stop(signal.SIGKILL)


if __name__ == "__main__":
    kills = int(sys.argv[1]) if len(sys.argv) > 1 else 50
    with tempfile.TemporaryDirectory() as scratch, closing(Noida(Path(scratch, "broker"))) as noida:
        for name, broker in [("files", None), ("kafka", noida)]:
            events, expected = survive_kills(Path(scratch, name), broker, kills)
            assert events == expected
            print(f"{name}: {kills} kills, and the same {len(events):,} events as an unbroken run")
