"""Serves /metrics, /healthz and /readyz."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from streamdet.core.errors import StreamdetError
from streamdet.pipeline.config import Http
from streamdet.pipeline.config_ends import listen_address
from streamdet.service.metrics import Metrics
from streamdet.service.status import Status

_MOST_CONNECTIONS = 64

log = logging.getLogger(__name__)


class _Handler(BaseHTTPRequestHandler):
    server: "Server"
    timeout = 10

    def do_GET(self) -> None:
        status, path = self.server.status, self.path.partition("?")[0]
        if path == "/metrics":
            self._reply(200, generate_latest(self.server.registry), "; version=0.0.4")
        elif path in ("/healthz", "/readyz"):
            wrong = status.faults() if path == "/healthz" else status.problems()
            self._reply(503 if wrong else 200, "\n".join([*(wrong or [status.stage]), ""]).encode())
        else:
            self._reply(404, b"try /metrics, /healthz or /readyz\n")

    def _reply(self, code: int, body: bytes, version: str = "") -> None:
        self.send_response(code)
        self.send_header("Content-Type", f"text/plain{version}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = _MOST_CONNECTIONS

    def __init__(self, address: tuple[str, int], status: Status) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        try:
            super().__init__(address, _Handler)
        except OSError as error:
            raise StreamdetError(
                f"cannot listen on {address[0]}:{address[1]}: {error.strerror}; change http.listen"
            ) from None
        self.status, self.registry = status, CollectorRegistry()
        self.registry.register(Metrics(status))
        ProcessCollector(registry=self.registry)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return threading.active_count() < 2 * _MOST_CONNECTIONS

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("a request failed", exc_info=True)


@contextmanager
def serving(settings: Http, status: Status) -> Iterator[None]:
    if not (address := listen_address(settings.listen)):
        yield
        return
    with Server(address, status) as server:
        threading.Thread(target=server.serve_forever, args=[0.1], name="http", daemon=True).start()
        log.info("listening on %s:%d", *server.server_address[:2])
        try:
            yield
        finally:
            server.shutdown()
