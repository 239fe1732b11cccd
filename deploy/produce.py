"""Sends the demo's made-up payments to a topic, keyed by card, over and over."""

import argparse
import itertools
import json
import time
from datetime import datetime, timedelta

from kafka import KafkaProducer

from streamdet.sources.traffic import card_traffic

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("bootstrap_servers")
parser.add_argument("topic")
parser.add_argument("--rate", type=float, default=200, help="records a second")
parser.add_argument("--count", type=int, help="stop after so many")
arguments = parser.parse_args()


def payments():
    """The same two weeks, each time two weeks later."""
    traffic = card_traffic(0).drop_columns(["fraud", "fraud_kind"]).to_pylist()
    for lap in itertools.count():
        for payment in traffic:
            moment = datetime.fromisoformat(payment["time"]) + timedelta(weeks=2 * lap)
            yield payment | {"id": f"{payment['id']}-{lap}", "time": moment.isoformat()}


producer = KafkaProducer(bootstrap_servers=arguments.bootstrap_servers, linger_ms=20)
began = time.monotonic()
for number, payment in enumerate(itertools.islice(payments(), arguments.count)):
    time.sleep(max(0, began + number / arguments.rate - time.monotonic()))
    producer.send(arguments.topic, json.dumps(payment).encode(), payment["card"].encode())
producer.close()
