"""Serves the daemon's routes with waitress, which lets no slow client hold a thread."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from waitress import wasyncore
from waitress.server import create_server

from streamdet.config.endpoints import listen_address
from streamdet.config.tables import Http
from streamdet.core.errors import StreamdetError
from streamdet.daemon.http.review_routes import THREADS
from streamdet.daemon.http.routes import create_app
from streamdet.daemon.open_files import http_connection_limit
from streamdet.daemon.status import Status

_MAX_BODY_BYTES = 1 << 20
_IDLE_SECONDS = 10

log = logging.getLogger(__name__)


def listen(address: tuple[str, int]) -> socket.socket:
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    try:
        return socket.create_server(address, family=family, dualstack_ipv6=address[0] == "::")
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise StreamdetError(
            f"cannot listen on {address[0]}:{address[1]}: {cause}; change http.listen"
        ) from None


@contextmanager
def serving(settings: Http, status: Status) -> Iterator[None]:
    if not (address := listen_address(settings.listen)):
        yield
        return
    logging.getLogger("waitress").setLevel(logging.CRITICAL)  # it would log what clients send
    channels: dict[int, Any] = {}
    listener = listen(address)
    server: Any = create_server(
        create_app(settings, status, address[0]),
        channels,
        sockets=[listener],
        threads=THREADS + 2,  # so that the probes always find one
        connection_limit=http_connection_limit(),
        channel_timeout=_IDLE_SECONDS,
        cleanup_interval=1,
        max_request_body_size=_MAX_BODY_BYTES,
        asyncore_use_poll=True,
        ident="streamdet",
    )
    thread = threading.Thread(target=server.run, name="streamdet http", daemon=True)
    thread.start()
    log.info("listening on http://%s:%d", *listener.getsockname()[:2])
    try:
        yield
    finally:
        server.trigger.pull_trigger(lambda: wasyncore.close_all(channels))
        thread.join(1)
        server.task_dispatcher.shutdown(timeout=0)
