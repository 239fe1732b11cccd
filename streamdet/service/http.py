"""Serves the live page, /metrics, /healthz and /readyz."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

import msgspec
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from streamdet.core.errors import StreamdetError
from streamdet.pipeline.config import Http
from streamdet.pipeline.config_ends import is_loopback, listen_address
from streamdet.service.access import has_token, names_loopback
from streamdet.service.metrics import Metrics
from streamdet.service.status import Status

if TYPE_CHECKING:
    from streamdet.service.live_page import LivePage

_MOST_CONNECTIONS = 64
_PRIVATE = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}

log = logging.getLogger(__name__)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10

    def do_GET(self) -> None:
        status, (path, _, query) = self.server.status, self.path.partition("?")
        if path == "/metrics":
            self._reply(200, generate_latest(self.server.registry), "text/plain; version=0.0.4")
        elif path in ("/healthz", "/readyz"):
            wrong = status.faults() if path == "/healthz" else status.problems()
            self._reply(503 if wrong else 200, "\n".join([*(wrong or [status.stage]), ""]).encode())
        elif path in ("/", "/parts") and self.server.settings.page:
            self._reply_with_page(path, dict(parse_qsl(query, keep_blank_values=True)))
        else:
            self._reply(404, b"try /, /metrics, /healthz or /readyz\n")

    def _reply_with_page(self, path: str, asked: dict[str, str]) -> None:
        server = self.server
        token = server.settings.token
        if server.on_loopback and not names_loopback(self.headers.get("Host", "")):
            self._reply(403, b"ask for this page as localhost or 127.0.0.1\n")
        elif token and not has_token(self.headers.get("Authorization", ""), token):
            self._reply(401, b"give http.token as the password, with any user name\n")
        elif path == "/":
            self._reply(200, server.page.html().encode(), "text/html")
        else:
            self._reply(200, msgspec.json.encode(server.page.view(asked)), "application/json")

    def _reply(self, code: int, body: bytes, kind: str = "text/plain") -> None:
        self.send_response(code)
        headers = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        if code == 401:
            headers["WWW-Authenticate"] = 'Basic realm="streamdet", charset="UTF-8"'
        for name, value in (headers | _PRIVATE).items():
            self.send_header(name, value)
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
        self.settings, self.on_loopback = status.lanes.config.http, is_loopback(address[0])
        self._handlers = threading.Semaphore(_MOST_CONNECTIONS)
        self.status, self.registry = status, CollectorRegistry()
        self.registry.register(Metrics(status))
        ProcessCollector(registry=self.registry)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._handlers.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._handlers.release()

    @cached_property
    def page(self) -> LivePage:
        from streamdet.service.live_page import LivePage  # a daemon that nobody watches is spared

        return LivePage(self.status)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("a request failed", exc_info=True)


@contextmanager
def serving(settings: Http, status: Status) -> Iterator[None]:
    if not (address := listen_address(settings.listen)):
        yield
        return
    with Server(address, status) as server:
        threading.Thread(target=server.serve_forever, args=[0.1], name="http", daemon=True).start()
        log.info("listening on http://%s:%d", *server.server_address[:2])
        try:
            yield
        finally:
            server.shutdown()
