"""Runs the daemon as a process, and watches it from outside."""

import json
import signal
import subprocess
import threading
import urllib.error
import urllib.request
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

from prometheus_client.parser import text_string_to_metric_families

from support.brokers import free_port, wait_for
from support.processes import Forked
from support.product import DEFAULT_CONFIG, STREAMDET, iso, payments, strict_json

SETTINGS = DEFAULT_CONFIG.replace("length = 10000", "warmup = 1000\nlength = 1500").replace(
    "slide = 1000", "slide = 250"
)
FILES = '[source]\npaths = ["in/*.csv", "in/*.jsonl", "in/*.gz", "in/*.parquet"]\n'
FILE_SINK = (
    '[[sink]]\ntype = "file"\npath = "out.jsonl"\nevents = ["alert", "reject", "window", "drift"]\n'
)


def traffic(count, seed=0, **options):
    """Every 97th record is a fraud, each unlike the others."""
    return [
        (time, card, round(2000 * 1.1 ** (number // 97 % 80), 2) if number % 97 == 96 else amount)
        for number, (time, card, amount) in enumerate(payments(count, seed, **options))
    ]


def messages(records, first=0):
    return [
        json.dumps(
            {
                "id": str(number),
                "time": iso(time),
                "card": card,
                "merchant": "shop",
                "amount": amount,
            }
        ).encode()
        for number, (time, card, amount) in enumerate(records, first)
    ]


def alerts_in(events, *, without=("source",)):
    alerts = [event for event in events if event["type"] == "alert"]
    return [{key: value for key, value in alert.items() if key not in without} for alert in alerts]


class Daemon:
    def __init__(self, folder, forked=False):
        self.forked = forked
        self.folder, self.port, self.process = folder, free_port(), None
        (folder / "in").mkdir(parents=True, exist_ok=True)
        self.configure()

    def configure(self, source=FILES, sinks=FILE_SINK, settings=SETTINGS):
        http = f'[http]\nlisten = "127.0.0.1:{self.port}"\n'
        (self.folder / "c.toml").write_text("\n".join([settings, source, sinks, http]))

    def start(self, launcher=STREAMDET, **options):
        if self.forked and launcher is STREAMDET and not options:
            outputs = self.folder / "stdout", self.folder / "log"
            for path in outputs:
                path.touch()
            self.process = Forked(["run", "-c", "c.toml"], self.folder, *outputs)
            return self
        with (self.folder / "log").open("ab") as log, (self.folder / "stdout").open("ab") as stdout:
            arguments = [*launcher, "run", "-c", "c.toml"]
            self.process = subprocess.Popen(
                arguments, cwd=self.folder, stdout=stdout, stderr=log, **options
            )
        return self

    def stop(self, how=signal.SIGTERM):
        if self.process:
            self.process.send_signal(how)
            return self.process.wait(60)
        return None

    def reload(self):
        reloads = self.log().count(" config")
        self.process.send_signal(signal.SIGHUP)
        self.until(lambda: self.log().count(" config") > reloads)

    def append(self, name, data):
        with (self.folder / "in" / name).open("ab") as file:
            file.write(data.encode() if isinstance(data, str) else data)

    def get(self, path):
        assert self.process.poll() is None, self.log()
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=30) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as reply:
            with reply:
                return reply.code, reply.read().decode()
        except OSError:
            return None, ""

    def ask(self, path, body=None, **headers):
        """The status, the headers and the text of an answer. With a body it is a POST."""
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            data = json.dumps(body) if isinstance(body, list | dict) else body
            named = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request("GET" if body is None else "POST", path, data, named)
            reply = connection.getresponse()
            return reply.status, reply.headers, reply.read().decode()

    def alerts(self, **filters):
        """All that the API gives, page by page."""
        self.until(lambda: self.ask("/api/alerts?limit=1")[0] != 503)  # while it starts
        found, cursor = [], ""
        while cursor is not None:
            answer = json.loads(
                self.ask(f"/api/alerts?{urlencode({**filters, 'cursor': cursor})}")[2]
            )
            found, cursor = found + answer["alerts"], answer["next"]
        assert answer["total"] == len(found)
        return found

    def metrics(self):
        """By name without the prefix, followed by any label's value."""
        return {
            ":".join(
                [sample.name.removeprefix("streamdet_"), *sample.labels.values()]
            ): sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
        }

    def read(self):
        return sum(
            value for name, value in self.metrics().items() if name.startswith("records_total")
        )

    def until(self, condition):
        try:
            return wait_for(condition)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.log()}") from None

    def until_read(self, count):
        """Wait until exactly `count` records have been read, and the file sink has their events."""
        self.until(lambda: self.read() >= count)
        self.until(lambda: not self.metrics().get("sink_backlog_events:file-1"))
        assert self.read() == count
        return self

    def until_ready(self, ready=True):
        self.until(lambda: self.get("/readyz")[0] == (200 if ready else 503))
        return self

    def events(self, name="out.jsonl"):
        path = self.folder / name
        return list(map(strict_json, path.read_text().splitlines())) if path.exists() else []

    def log(self):
        return (self.folder / "log").read_text()


class WebServer(ThreadingHTTPServer):
    """Answers with `reply(path, body)`: a status, headers and a body. It keeps what it was sent."""

    def __init__(self):
        self.requests, self.reply = [], lambda path, body: (200, {}, b"")

        class Handler(BaseHTTPRequestHandler):
            def do_GET(handler):
                body = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
                status, headers, answer = self.reply(handler.path, body)
                self.requests.append((status, handler.headers, body))
                handler.send_response(status)
                for name, value in {**headers, "Content-Length": len(answer)}.items():
                    handler.send_header(name, value)
                handler.end_headers()
                handler.wfile.write(answer)

            do_POST = do_GET

            def log_message(handler, *arguments):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def accepted(self):
        return [json.loads(body) for status, _, body in self.requests if status == 200]
