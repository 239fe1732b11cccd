"""Sends requests to brokers over kafka-python's connections, and never waits for any one of them.

Its consumer is not used: that makes an object per message, and fails or waits as a whole when one
partition does. This file has all that is used of its network layer, which may change in a release.
"""

import selectors
import ssl
import time
from collections.abc import Generator
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from kafka import KafkaConsumer
from kafka.errors import KafkaConnectionError, KafkaTimeoutError
from kafka.future import Future
from kafka.net import (
    KafkaConnection,
    KafkaSSLTransport,
    KafkaTCPTransport,
    NetworkSelector,
    create_connection,
)
from kafka.protocol.broker_version_data import BrokerVersionData

from streamdet.core.errors import ConfigError
from streamdet.core.kafka import Connection

_DEFAULTS = {"fetch_max_wait_ms": 100, "fetch_max_bytes": 16 << 20}
_READ_BYTES, _TLS_RECORD_BYTES = 1 << 20, 16 << 10
_TURNS_TO_WRITE = 3  # of the event loop, until a request is on the wire


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class Request(NamedTuple):
    """One that has been sent."""

    address: Address
    sent_at: float
    future: Future

    @property
    def is_done(self) -> bool:
        return bool(self.future.is_done)

    @property
    def fault(self) -> Exception | None:
        fault: Exception | None = self.future.exception
        return fault

    @property
    def reply(self) -> Any:
        return self.future.value

    def outcome(self) -> Generator[None, None, Any]:
        """Yield until the reply is there, and then return it or raise the fault."""
        while not self.is_done:
            yield
        if self.fault:
            raise KafkaConnectionError(self.fault)
        return self.reply


class _LargeReads:
    """kafka-python reads 4 kB at a time, and after each read its thread may wait for the GIL."""

    _sock: Any

    @cached_property
    def _buffer(self) -> memoryview:
        return np.empty(_READ_BYTES, np.uint8).data

    def _sock_recv(self) -> tuple[memoryview, Exception | None]:
        size = 0
        try:
            # Half of a TLS record would not make the socket readable again.
            while size < _READ_BYTES - _TLS_RECORD_BYTES:
                if not (count := self._sock.recv_into(self._buffer[size:])):
                    raise ConnectionError("the broker closed the connection")
                size += count
        except BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError:
            pass
        except OSError as error:
            if not size:  # or else it comes again, after what was read
                return self._buffer[:0], KafkaConnectionError(error)
        return self._buffer[:size], None


class _PlainTransport(_LargeReads, KafkaTCPTransport):  # type: ignore[misc]
    pass


class _TlsTransport(_LargeReads, KafkaSSLTransport):  # type: ignore[misc]
    pass


class Client:
    """Owns the connections and their event loop, which runs only inside `wait`."""

    def __init__(self, connection: Connection) -> None:
        self.settings = KafkaConsumer.DEFAULT_CONFIG | _DEFAULTS | connection.client_options()
        largest = self.settings["fetch_max_bytes"] + self.settings["max_partition_fetch_bytes"]
        self.settings["receive_message_max_bytes"] += largest
        if self.settings["fetch_max_wait_ms"] >= self.settings["request_timeout_ms"]:
            raise ConfigError("client.request_timeout_ms must be above fetch_max_wait_ms")
        self._selector = selectors.DefaultSelector()
        self._loop = NetworkSelector(selector=lambda: self._selector, slow_task_threshold_secs=0)
        self._connections: dict[tuple[Address, str], KafkaConnection] = {}
        self._answered, self._has_unsent = Future(), False

    def send(self, address: Address, purpose: str, request: Any) -> Request:
        """Each purpose has its own connection, since a broker answers a connection in order."""
        connection, now = self._connections.get((address, purpose)), time.monotonic()
        idle = (
            now - connection.transport.last_activity if connection and connection.transport else 0
        )
        if connection and idle * 1000 > self.settings["connections_max_idle_ms"]:
            connection.close()  # a load balancer may have dropped it without a word
        if not connection or connection.closed:
            connection = self._connections[address, purpose] = self._open(address)
        self._has_unsent = True
        return Request(address, now, connection.send_request(request).add_both(self._wake))

    def is_throttled(self, address: Address, purpose: str) -> bool:
        connection = self._connections.get((address, purpose))
        return bool(connection and connection.paused and not connection.closed)

    def wait(self, seconds: float) -> None:
        """Send and receive, until a request is done or the time has passed."""
        for _ in range(_TURNS_TO_WRITE if self._has_unsent else 0):
            self._loop.poll(0)
        self._loop.poll(seconds * 1000, self._answered)
        self._answered, self._has_unsent = Future(), False

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close(KafkaConnectionError("closed"))
        connecting: list[Any] = [key.fileobj for key in (self._selector.get_map() or {}).values()]
        self._loop.close()
        for socket in connecting:
            socket.close()

    def _wake(self, outcome: object) -> None:
        if not self._answered.is_done:
            self._answered.success(None)

    def _open(self, address: Address) -> KafkaConnection:
        version = self.settings["api_version"]
        connection = KafkaConnection(
            self._loop, str(address), version and BrokerVersionData(version), **self.settings
        )
        deadline = time.monotonic() + self.settings["request_timeout_ms"] / 1000
        task = self._loop.call_soon(partial(self._connect, connection, address, deadline))

        def give_up() -> None:  # a TLS handshake has no timeout of its own
            if connection.initializing and not connection.transport:
                self._loop.cancel(task)
                connection.close(KafkaTimeoutError("the broker does not answer"))

        self._loop.call_at(deadline, give_up)
        return connection

    async def _connect(self, connection: KafkaConnection, address: Address, until: float) -> None:
        if connection.closed:
            return
        settings, transport = self.settings, None
        kind = _TlsTransport if "SSL" in settings["security_protocol"] else _PlainTransport
        tls = settings if kind is _TlsTransport else {}
        try:
            socket = await create_connection(
                self._loop, *address, settings["socket_options"], settings["proxy_url"], until
            )
            transport = kind(self._loop, socket, address.host, **tls)
            await transport.handshake()
            connection.connection_made(transport)
            transport = None
            _spare_copies(connection.parser)
            await connection.initialize(until)
        except Exception as error:  # it becomes the fault of the requests that wait
            connection.close(error)
        finally:
            if transport:
                transport.close()


def _spare_copies(parser: Any) -> None:
    """kafka-python copies a reply twice before it decodes it, which is slow for a fetch."""
    process = parser._process_response

    def process_in_place(reply: Any) -> Any:
        def read(size: int | None = None) -> Any:
            return memoryview(reply)[reply.tell() :] if size is None else reply.read(size)

        return process(SimpleNamespace(read=read, seek=reply.seek, tell=reply.tell))

    parser._process_response = process_in_place
