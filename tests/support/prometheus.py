"""A real Prometheus on loopback, which scrapes one daemon."""

import json
import subprocess
import urllib.request
from contextlib import contextmanager
from urllib.parse import quote

from support.brokers import free_port, wait_for


@contextmanager
def scraping(daemon):
    """Yields a function that gives the values of a query."""
    address = f"127.0.0.1:{free_port()}"
    targets = [{"targets": [f"127.0.0.1:{daemon.port}"]}]
    job = {"job_name": "streamdet", "scrape_interval": "200ms", "static_configs": targets}
    (daemon.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))

    def query(expression):
        with urllib.request.urlopen(
            f"http://{address}/api/v1/query?query={quote(expression)}"
        ) as reply:
            return [float(series["value"][1]) for series in json.load(reply)["data"]["result"]]

    def has_scraped():
        try:
            return query("up")
        except OSError as error:
            getattr(error, "close", lambda: None)()
            return False

    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    arguments = ["prometheus", *options, f"--web.listen-address={address}"]
    with subprocess.Popen(arguments, cwd=daemon.folder, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(has_scraped)
            yield query
        finally:
            process.kill()
